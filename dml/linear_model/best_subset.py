"""Least squares on the best subset of the columns."""

from typing import Any

import numpy as np

from dml.base.estimator import Fitted
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.linear_model._greedy.evidence import step_counts
from dml.linear_model._greedy.path import Stop
from dml.linear_model._greedy.subsets import best_subsets, path_through
from dml.linear_model._greedy.tall import factored
from dml.linear_model._shared.regression_moments import RegressionSide
from dml.linear_model.selecting import SelectingRegressor, column_names
from dml.numerics.arrays import Array
from dml.solvers.precision import Precision

MOST_COLUMNS = 40


class BestSubsetRegression(SelectingRegressor):
    """The columns of least residual among all subsets, found exactly by branch and bound.

    It takes one pass over any number of rows, and at most 40 columns.

    Parameters
    ----------
    n_features_to_select : int or None
        How many columns to keep; with a `criterion` other than "auto", the most.
    criterion : {"auto", "aic", "bic", "ebic"}
        As in `OrthogonalMatchingPursuit`.
    fit_intercept : bool

    Attributes
    ----------
    selected_, selected_names_ : ndarray of shape (n_selected,)
        In the order of the columns.
    coef_ : ndarray of shape (n_features,)
    intercept_ : float
    residual_ : float
        The weighted residual sum of squares.
    subsets_ : list of int ndarray, or None
        The best subset of each size from 0. None if that would take more than a few seconds: the search
        then settles only the subset that it selects.
    residual_path_ : ndarray of shape (len(subsets_),), or None
    criterion_ : str or None
    criterion_path_ : ndarray of shape (len(subsets_),), or None
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if `X` has names
    report_ : dml.Report
    """

    subsets_: list[Array] | None
    residual_path_: Any

    def __init__(
        self, n_features_to_select: int | None = None, *, criterion: str = "auto", fit_intercept: bool = True
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.criterion = criterion
        self.fit_intercept = fit_intercept

    def _subset_stop(self, X: Matrix, sample: Sample) -> Stop:
        if X.shape[1] > MOST_COLUMNS:
            raise ValueError(
                f"BestSubsetRegression searches at most {MOST_COLUMNS} columns, but X has {X.shape[1]:,}; "
                "narrow them first, or use StepwiseRegression or OrthogonalMatchingPursuit"
            )
        return self._stop(X, sample, self.n_features_to_select, "n_features_to_select", self.criterion)

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        stop, side = self._subset_stop(X, sample), RegressionSide.of(X, y, sample, self.fit_intercept)
        factor, origin, dependence, solver, error = yield from factored(side)
        found, rule = best_subsets(factor, dependence, stop), stop.criterion
        paths = [path_through(factor, subset, origin) for subset in found.columns]
        counts = yield from step_counts(X, y, sample, rule, paths[1:])
        size, values = found.chosen, None
        if rule is not None:
            last = None if counts is None else np.array([each[-1] for each in counts])
            values = rule.values(found.rss, np.arange(len(paths)), last)
            size = min(size, int(np.argmin(values)))
        self.selected_, coef = found.columns[size], np.zeros(X.shape[1])
        if 0 < size < found.chosen and not found.all_exact:
            self.selected_ = best_subsets(factor, dependence, Stop(size, size)).columns[-1]
        self._warn_if_short(stop, size)
        self.subsets_, self.residual_path_ = (found.columns, found.rss) if found.all_exact else (None, None)
        self.criterion_ = None if rule is None else rule.name
        self.criterion_path_ = values if found.all_exact else None
        path = path_through(factor, self.selected_, origin)
        self.residual_ = float(path.last_rss)
        self.selected_names_ = column_names(X, self.selected_)
        coef[self.selected_] = path.coefficients()[:, -1]
        self._set_coefficients(coef, origin, X, y)
        return self._fitted(solver, error)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        self._subset_stop(X, ALL_ROWS)
        return RegressionSide.of(X, self._planned_targets(X, None), ALL_ROWS).plan(
            precision=Precision.FLOAT64
        )
