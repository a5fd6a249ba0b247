"""Least squares on the best subset of the columns."""

from typing import Any

import numpy as np

from dml.base.estimator import Fitted
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.linear_model.selecting import SelectingRegressor, column_names
from dml.numerics.arrays import Array
from dml.numerics.greedy_path import Stop
from dml.numerics.subsets import best_subsets, path_through
from dml.solvers.greedy_tall import from_factor
from dml.solvers.precision import Precision
from dml.solvers.regression_moments import RegressionSide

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
    subsets_ : list of int ndarray
        The best subset of each size that was searched, from 0.
    residual_path_ : ndarray of shape (len(subsets_),)
        Their weighted residual sums of squares.
    criterion_ : str or None
    criterion_path_ : ndarray of shape (len(subsets_),), or None
    n_features_in_ : int
    feature_names_in_ : ndarray of str, if `X` has names
    report_ : dml.Report
    """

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
        (factor, origin), solver, error = yield from from_factor(side, lambda *found: found)
        self.subsets_, self.residual_path_ = best_subsets(factor, stop.size)
        size, rule = len(self.subsets_) - 1, stop.criterion
        self._warn_if_short(stop, size)
        self.criterion_, self.criterion_path_ = None, None
        if rule is not None:
            values = rule.values(self.residual_path_, np.arange(size + 1))
            self.criterion_, self.criterion_path_, size = rule.name, values, int(np.argmin(values))
        self.selected_, coef = self.subsets_[size], np.zeros(X.shape[1])
        self.selected_names_ = column_names(X, self.selected_)
        coef[self.selected_] = path_through(factor, self.selected_, origin).coefficients()[:, -1]
        self._set_coefficients(coef, origin, X, y)
        return Fitted(solver, error)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        self._subset_stop(X, ALL_ROWS)
        copies, memory = RegressionSide.of(X, np.zeros(X.shape[0]), ALL_ROWS).needs(
            precision=Precision.FLOAT64
        )
        return Plan("gram", 1 + copies, memory)
