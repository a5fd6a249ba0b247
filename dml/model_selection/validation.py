"""Cross-validation of one estimator."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from dml.base.estimator import plan_aside, with_rows_of
from dml.base.folds import Folds, make_folds
from dml.base.inputs import as_sample
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.rows.kept_rows import rows_of
from dml.engine.sample import Sample
from dml.io.lazy_vectors import as_dask
from dml.metrics.scoring import named_scorings, targets_for
from dml.model_selection.evaluation import Evaluation, describe
from dml.model_selection.out_of_fold import out_of_fold
from dml.model_selection.search import GridSearchCV
from dml.pipeline.pipeline import adopt
from dml.pipeline.steps import with_samples
from dml.storage.row_vectors import RowVector


class _Problem(NamedTuple):
    X: Matrix
    y: Any
    folds: Folds
    options: dict[str, Any]
    fit_weights: Sample


def _plan(estimator: Any, X: Matrix, folds: int, scoring: Any = None, least_passes: int = 0) -> Plan:
    """That of a search with one candidate."""
    plan = plan_aside(GridSearchCV(estimator, {}, scoring=scoring, cv=folds, refit=False), X)
    return replace(plan, passes=max(plan.passes, least_passes))


def _problem(
    estimator: Any, X: Any, y: Any, groups: Any, cv: Any, params: Mapping[str, Any] | None
) -> _Problem:
    matrix, options = adopt(estimator)._open(X), dict(params or {})
    targets = targets_for(adopt(estimator), y, matrix)
    weights = as_sample(options.pop("sample_weight", None), matrix)
    folds = make_folds(cv, matrix, targets, groups=groups)
    return _Problem(matrix, targets, folds, with_samples(options, matrix), weights)


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    params: Mapping[str, Any] | None = None,
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: Any = np.nan,
) -> dict[str, Any]:
    """Fit and score `estimator` on each fold of `X`, of shape (n_samples, n_features).

    Memory permitting, it takes the passes of the slowest fit and one more to score. A linear regressor's R²,
    MSE and RMSE need no pass of their own. No fold is copied, except for an estimator from another library.

    Parameters
    ----------
    groups : vector of shape (n_samples,), optional
        For splitters that keep groups together.
    scoring : str, callable, list or dict, optional
        As in scikit-learn; by default the estimator's `score`.
    cv : int, splitter or list of (train, test) row numbers, optional
        By default 5 folds, stratified for a classifier.
    params : dict, optional
        For `fit`. A `sample_weight` here does not weight the scores.
    error_score : float or "raise"
        The score of a fold that fails, with a warning. It is an error if all fail.

    Returns
    -------
    dict
        `fit_time`, `score_time` and `test_score` (or `test_NAME` for each scoring), of shape (n_folds,); and
        `train_score`, `estimator` and `indices` if asked for.
    """
    scorings = named_scorings(scoring)
    matrix, targets, folds, options, weights = _problem(estimator, X, y, groups, cv, params)
    meter = Meter()
    evaluation = Evaluation(
        matrix,
        targets,
        folds,
        scorings,
        meter,
        error_score,
        options,
        weights,
        return_train_score,
        return_estimator,
    )
    solver = evaluation.trials([adopt(estimator)], [describe(estimator)])
    job = estimator, targets, folds, options, weights, scoring
    plan = partial(_plan, estimator, matrix, len(folds), scoring)
    (trials,) = drive(solver, matrix, meter, "cross-validation", job, plan)
    results: dict[str, Any] = {
        name: np.array([getattr(trial, name) for trial in trials]) for name in ("fit_time", "score_time")
    }
    if return_estimator:
        results["estimator"] = [trial.estimator for trial in trials]
    if return_indices:
        results["indices"] = {
            part: tuple(rows_of(getattr(split, part), matrix.shape[0]) for split in folds)
            for part in ("train", "test")
        }
    for name in trials[0].scores["test"]:
        for part in trials[0].scores:
            results[f"{part}_{name}"] = np.array([trial.scores[part][name] for trial in trials])
    return results


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    params: Mapping[str, Any] | None = None,
    error_score: Any = np.nan,
) -> Any:
    """The `test_score` of `cross_validate`, of shape (n_folds,)."""
    if list(named_scorings(scoring)) != ["score"]:
        raise ValueError("cross_val_score takes one scoring; use cross_validate for several")
    options = {"groups": groups, "scoring": scoring, "cv": cv, "params": params, "error_score": error_score}
    return cross_validate(estimator, X, y, **options)["test_score"]


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    params: Mapping[str, Any] | None = None,
    method: str = "predict",
) -> Any:
    """What `method` gives for each row, from the model that was not trained on it.

    It takes the passes of the slowest fit and one more. The result has shape (n_samples,) or (n_samples, k),
    and is a Dask array unless `X` is in memory. It is held in memory or, if it is long, in scratch space.
    `cv` must hold out every row once.
    """
    matrix, targets, folds, options, weights = _problem(estimator, X, y, groups, cv, params)
    meter = Meter()
    solver = out_of_fold(estimator, matrix, targets, folds, meter, method, options, weights, lazy=True)
    job = estimator, targets, folds, options, weights, method
    plan = partial(_plan, estimator, matrix, len(folds), least_passes=2)
    values = drive(solver, matrix, meter, "cross-validation", job, plan)
    if not matrix.source.in_memory:
        values = (
            as_dask(values, matrix)
            if isinstance(values, RowVector)
            else da.from_array(values, -1, name=False)
        )
    return with_rows_of(matrix, values)
