"""Keep columns by a statistic of each one alone."""

import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Tags

from dml.base.alignment import read_vector
from dml.base.estimator import Fitted
from dml.base.parameters import check_number
from dml.base.steps import one_pass, rows_in
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.rows.long_vectors import is_long
from dml.engine.sample import ALL_ROWS, Sample, are_counts
from dml.engine.solver import Solver, ask, reductions_among
from dml.feature_selection._whole_columns import score_whole_columns
from dml.feature_selection.scores import SOLVERS, Scores, f_classif
from dml.feature_selection.selector import Selector
from dml.numerics.arrays import Array, Values
from dml.reductions.observed import ObservedMoments
from dml.storage.row_vectors import DerivedVector


class VarianceThreshold(Selector):
    """Keep the columns whose variance exceeds `threshold`. NaN is left out of the variances.

    `fit` takes one pass over any chunking, in memory proportional to the number of columns.

    Attributes
    ----------
    variances_ : ndarray of shape (n_features,)
    """

    def __init__(self, threshold: float = 0.0) -> None:
        self.threshold = threshold

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return one_pass("moments", X, ObservedMoments())

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        check_number(self.threshold, "threshold")
        self.variances_ = (yield from ask(X, ObservedMoments(sample))).variance
        if not self._mask().any():
            note = " (X contains only one sample)" if X.shape[0] == 1 else ""
            raise ValueError(f"No feature in X meets the variance threshold {self.threshold:g}{note}")
        return Fitted("moments")

    def _mask(self) -> Array:
        return self.variances_ > self.threshold

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class SelectKBest(Selector):
    """Keep the `k` columns with the highest scores. Ties go to the later column, as in scikit-learn.

    Parameters
    ----------
    score_func : callable
        `f_classif`, `f_regression` or `mutual_info_classif`, which give the passes and memory, or a
        `functools.partial` of one. Any other `function(X, y)`, such as scikit-learn's `chi2`, is called on
        panels of whole columns, so it must score each column by itself.
    k : int or "all"

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
    pvalues_ : ndarray of shape (n_features,), or None
    missing_columns_ : int ndarray
        The columns that were missing in every row. They are never kept.
    """

    def __init__(self, score_func: Callable[..., Any] = f_classif, *, k: int | str = 10) -> None:
        self.score_func = score_func
        self.k = k

    def _scoring(self) -> tuple[Callable[[Any, Matrix], Any], Callable[..., Solver[Scores]]]:
        """How to read `y`, and the solver."""
        function, options = self.score_func, {}
        if not callable(function):
            raise TypeError(f"score_func must be callable, not {function!r}")
        if isinstance(function, partial) and not function.args:
            options, function = dict(function.keywords), function.func
        package = (getattr(function, "__module__", None) or "").partition(".")[0]
        if package in ("dml", "sklearn") and function.__name__ in SOLVERS:
            read_targets, solve = SOLVERS[function.__name__]
            return read_targets, partial(
                solve, **{key: options[key] for key in options.keys() - {"copy", "n_jobs"}}
            )
        return _plain_targets, partial(_by_panels, self.score_func)

    def _targets(self, y: Any, X: Matrix) -> Any:
        return self._scoring()[0](y, X)

    def _solver_name(self) -> str:
        return getattr(getattr(self.score_func, "func", self.score_func), "__name__", "whole columns")

    def _plan(self, X: Matrix, y: Any) -> Plan:
        if y is None:
            y = DerivedVector(X.shape[:1], np.dtype(np.int8), _alternating, ())
            y = y if is_long(X) else y[:]
        targets = self._targets(y, X)
        with closing(self._scoring()[1](X, targets, ALL_ROWS)) as solver:
            requests = reductions_among(next(solver))
        plan = one_pass(self._solver_name(), X, requests[0].reduction)
        return Plan(
            plan.solver, plan.passes, plan.memory + 2 * (len(requests) - 1) * requests[0].work.result_bytes
        )

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        if self.k != "all":
            check_number(self.k, "k", integer=True)
            if int(self.k) > X.shape[1]:
                message = (
                    f"k={self.k} is greater than n_features={X.shape[1]}. All the features will be returned."
                )
                warnings.warn(message, UserWarning, stacklevel=2)
        self.scores_, self.pvalues_, missing = yield from self._scoring()[1](X, y, sample)
        if missing.all():
            raise ValueError("Every column of X is missing in every row")
        self.missing_columns_ = np.flatnonzero(missing)
        return Fitted(self._solver_name())

    def _mask(self) -> Array:
        order = np.argsort(np.where(np.isnan(self.scores_), -np.inf, self.scores_), kind="stable")
        mask = np.zeros(len(order), bool)
        # Models of release 0.1 lack the attribute.
        order = order[~np.isin(order, getattr(self, "missing_columns_", []))]
        mask[order[::-1][: None if self.k == "all" else int(self.k)]] = True
        return mask

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = callable(self.score_func) and self._scoring()[0] is not _plain_targets
        return tags


def _alternating(rows: slice) -> Array:
    return np.arange(rows.start, rows.stop) % 2


def _plain_targets(y: Any, X: Matrix) -> Array | None:
    if isinstance(y, Labels):
        return np.asarray(y)
    return None if y is None else read_vector(y, "y", X)


def _by_panels(function: Callable[..., Any], X: Matrix, y: Array | None, sample: Sample) -> Solver[Scores]:
    statistic = _PanelScores(function, None if y is None else y[rows_in(X, sample)])
    found, missing = yield from score_whole_columns(X, statistic, 2, sample)
    scores, p_values = found.T.copy()
    return Scores(scores, None if np.isnan(p_values).all() else p_values, missing)


@dataclass(frozen=True, eq=False)
class _PanelScores:
    function: Callable[..., Any]
    y: Array | None

    def __call__(self, values: Values, weights: Array | None, first_column: int) -> Array:
        if weights is not None and not are_counts(weights):
            raise ValueError("This score_func takes only whole row weights")
        rows = np.arange(values.shape[0]).repeat(1 if weights is None else weights.astype(np.intp))
        found = self.function(values[rows], None if self.y is None else self.y[rows])
        return np.column_stack(
            found if isinstance(found, tuple | list) else (found, np.full(len(found), np.nan))
        )
