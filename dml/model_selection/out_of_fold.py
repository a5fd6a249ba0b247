"""Each row's prediction by the model that was not trained on it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dml.base.delegation import innermost
from dml.base.folds import Folds, Split
from dml.base.parameters import check_choice
from dml.engine.budget import Budget
from dml.engine.lockstep.admission import catching, within_memory
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.metrics.held_out import RESPONSES, HeldOut
from dml.model_selection.evaluation import describe, fit_any, fresh, in_fold
from dml.numerics.arrays import Array, as_dense


def out_of_fold(
    estimator: Any,
    X: Matrix,
    y: Any,
    folds: Folds,
    meter: Meter,
    method: str = "predict",
    options: Mapping[str, Any] | None = None,
    fit_weights: Sample = ALL_ROWS,
) -> Solver[Array]:
    """What `method` gives for every row of `X`, in memory, in one pass more than the fits take.

    `y` is as `targets_for` gives it. Each row of `folds.everything` must be held out once; other rows get
    zeros. Columns for classes are those of `y.classes`, also where a fold lacks one.
    """
    check_choice(method, "method", RESPONSES)
    if not hasattr(fresh(estimator), method):
        raise TypeError(f"{describe(estimator)} has no {method}")
    _require_partition(folds, X.shape[0])
    limit = Budget.of(X.source).limit
    whole: list[Array] = []

    def predict(split: Split) -> Solver[None]:
        fitted, _ = yield from fit_any(
            fresh(estimator), X, y, split.train * fit_weights, meter, options or {}
        )
        model, view = innermost(fitted.last, fitted.X)
        held = HeldOut(X, y, split.test, limit)
        values = as_dense((yield from held.response(model, view, method)))
        dtype = values.dtype
        if is_classifier(model) and method == "predict":
            dtype = y.classes.dtype
        elif is_classifier(model) and method != "transform":
            values = _with_all_classes(values, model.classes_, y.classes, method)
        if not whole:
            shape = X.shape[0], *values.shape[1:]
            Budget(limit, 1).require(
                int(np.prod(shape) * dtype.itemsize), "Holding a prediction for every row"
            )
            whole.append(np.zeros(shape, dtype))
        whole[0][held.rows] = values

    def guarded(number: int, split: Split) -> Solver[None]:
        try:
            yield from catching(predict(split))
        except Exception as error:
            raise in_fold(error, number, describe(estimator), X) from error

    yield from within_memory((guarded(number, split) for number, split in enumerate(folds)), limit // 2)
    return whole[0]


def _require_partition(folds: Folds, length: int) -> None:
    def present(sample: Sample) -> Array:
        weights = sample.weights(slice(0, length))
        return np.ones(length, bool) if weights is None else weights > 0

    times = sum((present(split.test) for split in folds), np.zeros(length, np.int32))
    for row in np.flatnonzero(times != present(folds.everything))[:1]:
        raise ValueError(
            f"cv must be a partition of the rows, but it holds out row {row:,} {times[row]} times"
        )


def _with_all_classes(values: Array, known: Array, classes: Array, method: str) -> Array:
    if len(known) == len(classes):
        return values
    if values.ndim == 1:
        raise ValueError(f"Its training rows have only the classes {known.tolist()}; use stratified folds")
    absent = 0 if method == "predict_proba" else np.finfo(values.dtype).min
    widened = np.full((len(values), len(classes)), absent, values.dtype)
    widened[:, np.searchsorted(classes, known)] = values
    return widened
