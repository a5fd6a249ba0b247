"""Each row's prediction by the model that was not trained on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from sklearn.base import is_classifier

from dml.base.delegation import innermost
from dml.base.folds import Folds, Split
from dml.base.parameters import check_choice
from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.lockstep.admission import catching, within_memory
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.rows.long_vectors import first_row, is_long, shared_scratch
from dml.engine.sample import ALL_ROWS, Sample, weights_in
from dml.engine.solver import Solver
from dml.metrics.held_out import RESPONSES, HeldOut, Response, response_view
from dml.model_selection.evaluation import describe, fit_any, fresh, in_fold
from dml.numerics.arrays import Array, Values, as_dense
from dml.reductions.written_rows import WriteRows, lasting
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector, taken, values_at
from dml.storage.scratch.vectors import VectorWriter

Result = TypeVar("Result")


def out_of_fold(
    estimator: Any,
    X: Matrix,
    y: Any,
    folds: Folds,
    meter: Meter,
    method: str = "predict",
    options: Mapping[str, Any] | None = None,
    fit_weights: Sample = ALL_ROWS,
    *,
    lazy: bool = False,
) -> Solver[Any]:
    """What `method` gives for every row of `X`, in one pass more than the fits take.

    The result is an array or, if it is long and may be `lazy`, a `RowVector` in scratch space.
    `y` is as `targets_for` gives it. Each row of `folds.everything` must be held out once; other rows get
    zeros. Columns for classes are those of `y.classes`, also where a fold lacks one.
    """
    check_choice(method, "method", RESPONSES)
    if not hasattr(fresh(estimator), method):
        raise TypeError(f"{describe(estimator)} has no {method}")
    _require_partition(folds, X)
    limit = Budget.of(X.source).shared_limit
    whole: list[Any] = []

    def fit(split: Split) -> Solver[_FoldPredictions]:
        fitted, _ = yield from fit_any(
            fresh(estimator), X, y, split.train * fit_weights, meter, options or {}
        )
        return _FoldPredictions.of(
            *innermost(fitted.last, fitted.X), method, HeldOut(X, y, split.test, limit)
        )

    def collect(split: Split) -> Solver[None]:
        fold = yield from fit(split)
        values = fold.convert((yield from fold.held.reduce(fold.view, Collect())))
        if not whole:
            shape = X.shape[0], *values.shape[1:]
            Budget(limit, 1).require(
                int(np.prod(shape) * values.itemsize), "Holding a prediction for every row"
            )
            whole.append(np.zeros(shape, values.dtype))
        whole[0][np.asarray(fold.held.rows)] = values

    def guarded(number: int, solver: Solver[Result]) -> Solver[Result]:
        try:
            return (yield from catching(solver))
        except Exception as error:
            raise in_fold(error, number, describe(estimator), X) from error

    def for_each(function: Any, items: Any) -> Solver[list[Any]]:
        return within_memory((guarded(n, function(item)) for n, item in enumerate(items)), limit // 2)

    if lazy and is_long(X) and shared_scratch(X) is not None:
        fitted = yield from for_each(fit, folds)
        parts = yield from for_each(_FoldPredictions.written, fitted)
        shape, arguments = (X.shape[0], *parts[0].shape[1:]), (parts, [fold.held.rows for fold in fitted])
        whole.append((yield from lasting(DerivedVector(shape, parts[0].dtype, _interleaved, arguments), X)))
    else:
        yield from for_each(collect, folds)
    return taken(y.classes, whole[0]) if method == "predict" and is_classifier(fresh(estimator)) else whole[0]


@dataclass(frozen=True, eq=False)
class _Convert:
    """To the values of the result, in which labels are positions in `classes`."""

    response: Response
    # A classifier's own classes, and all of them.
    known: Array | None = None
    classes: Array | None = None

    def __call__(self, values: Values) -> Array:
        values, method = as_dense(self.response(values)), self.response.method
        if self.known is None or self.classes is None or method == "transform":
            return values
        if method == "predict":
            return np.searchsorted(self.classes, self.known).astype(np.int32)[values]
        return _with_all_classes(values, self.known, self.classes, method)


@dataclass(frozen=True, eq=False)
class _FoldPredictions:
    view: Matrix
    convert: _Convert
    held: HeldOut

    @staticmethod
    def of(model: Any, X: Matrix, method: str, held: HeldOut) -> "_FoldPredictions":
        view = response_view(model, X, method)
        classes = (model.classes_, held.y.classes) if is_classifier(model) else ()
        return _FoldPredictions(view, _Convert(Response.of(model, view, method), *classes), held)

    def written(self) -> Solver[RowVector]:
        folder = shared_scratch(self.held.X)
        assert folder is not None
        writer, none = VectorWriter(folder), self.convert(np.zeros((0, self.view.shape[1]), self.view.dtype))
        written = yield from self.held.reduce(self.view, WriteRows(writer, self.convert))
        return writer.vector(written, (len(self.held.rows), *none.shape[1:]), none.dtype)


def _interleaved(rows: slice, parts: Sequence[RowVector], numbers: Sequence[RowValues]) -> Array:
    values = np.zeros((rows.stop - rows.start, *parts[0].shape[1:]), parts[0].dtype)
    for part, own in zip(parts, numbers, strict=True):
        first, last = np.searchsorted(own, (rows.start, rows.stop)).tolist()  # type: ignore[arg-type]
        values[own[first:last] - rows.start] = part[first:last]
    return values


def _require_partition(folds: Folds, X: Matrix) -> None:
    tests = [split.test for split in folds]
    wrong = DerivedVector(X.shape[:1], np.dtype(bool), _not_held_out_once, (tests, folds.everything))
    row, count = first_row(X, values_at, wrong if is_long(X) else wrong[:])
    if count:
        times = _times(slice(row, row + 1), tests)[0]
        raise ValueError(f"cv must be a partition of the rows, but it holds out row {row:,} {times} times")


def _not_held_out_once(rows: slice, tests: Sequence[Sample], everything: Sample) -> Array:
    return _times(rows, tests) != _times(rows, [everything])


def _times(rows: slice, samples: Sequence[Sample]) -> Array:
    """How many of the samples hold each row."""
    times = np.zeros(rows.stop - rows.start, np.int32)
    for sample in samples:
        times += weights_in(rows, sample) > 0
    return times


def _with_all_classes(values: Array, known: Array, classes: Array, method: str) -> Array:
    if len(known) == len(classes):
        return values
    if values.ndim == 1:
        raise ValueError(f"Its training rows have only the classes {known.tolist()}; use stratified folds")
    absent = 0 if method == "predict_proba" else np.finfo(values.dtype).min
    widened = np.full((len(values), len(classes)), absent, values.dtype)
    widened[:, np.searchsorted(classes, known)] = values
    return widened
