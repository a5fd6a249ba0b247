"""Orthogonal and plain matching pursuit."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin
from sklearn.exceptions import ConvergenceWarning

from dml.base.estimator import Fitted
from dml.base.parameters import check_number
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.linear_model._greedy.path import GreedyPath, Rule, Stop
from dml.linear_model._greedy.plan import GreedyPlan
from dml.linear_model._greedy.problem import GreedyProblem
from dml.linear_model.selecting import SelectingRegressor, reported
from dml.numerics.arrays import Array

_STEPS_PER_COLUMN = 10
# What a path keeps of each step, at the least.
_STEP_BYTES = 400


class _Pursuit(MultiOutputMixin, SelectingRegressor):
    n_nonzero_coefs: int | None
    tol: float | None
    criterion: str
    _rule: Rule

    def _pursuit_stop(self, X: Matrix, sample: Sample) -> Stop:
        stop = self._stop(X, sample, self.n_nonzero_coefs, "n_nonzero_coefs", self.criterion)
        if self.tol is None:
            return stop
        check_number(self.tol, "tol")
        if self.criterion != "auto":
            raise ValueError(f"Give either tol or criterion={self.criterion!r}, not both")
        return Stop(X.shape[1], X.shape[1], max(self.tol, np.finfo(float).tiny))

    @abstractmethod
    def _check_end(self, path: GreedyPath, stop: Stop) -> None:
        """Warn of a path that did not end as asked."""

    def _problems(self, X: Matrix, y: Array, sample: Sample) -> list[GreedyProblem]:
        problem = GreedyProblem(X, y, sample, self.fit_intercept, self._rule, self._pursuit_stop(X, sample))
        return [replace(problem, target=target) for target in range(y.size // len(y))]

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        problems = self._problems(X, y, sample)
        selections = yield from GreedyPlan.of(problems).solve(problems)
        stop, paths = problems[0].stop, [selection.path for selection in selections]
        for path in paths:
            self._check_end(path, stop)
        yield from self._set_paths(paths, stop, X, y, sample)
        sizes = [len(columns) for columns in ([self.selected_] if y.ndim == 1 else self.selected_)]
        self.n_nonzero_coefs_ = None if self.tol is not None else self.n_nonzero_coefs or max(sizes)
        return self._fitted(*reported(selections))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return GreedyPlan.of(self._problems(X, self._planned_targets(X, y), ALL_ROWS)).summary


class OrthogonalMatchingPursuit(_Pursuit):
    """The columns that explain `y`, in order. Each step adds the best match to the residual, and refits.

    Columns compete centred and at unit length, so their units do not matter. Ties go to the lowest index.
    Tall data takes one pass and `O(n_features**2)` memory. Wide data takes three to five passes for some
    tens of columns, and `O(n_samples * n_selected)` memory.

    Parameters
    ----------
    n_nonzero_coefs : int or None
        How many columns to select; with a `criterion` other than "auto", the most.
    tol : float or None
        Stop once the residual sum of squares is at most this. It overrides `n_nonzero_coefs`.
    criterion : {"auto", "aic", "bic", "ebic"}
        Keep the steps up to the least value. "auto" applies only if no size or `tol` is given: BIC on tall
        data, and on wide data extended BIC within `n_samples / log(n_features)` steps. Unequal weights
        take one more pass over the columns tried, to measure how much chance can gain under them.
    fit_intercept : bool
        If False, nothing is centred.

    Attributes
    ----------
    selected_ : int ndarray of shape (n_selected,)
        In order of entry. For a 2-D `y`, this, the names, the paths and `n_iter_` are lists, one a target.
    selected_names_ : str ndarray of shape (n_selected,)
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        In the original units.
    intercept_ : float or ndarray of shape (n_targets,)
    coef_path_ : ndarray of shape (n_selected, n_iter_ + 1)
        The coefficients of `selected_` after each step, from none.
    residual_path_ : ndarray of shape (n_iter_ + 1,)
        The weighted residual sum of squares after each step, from none.
    criterion_ : str or None
    criterion_path_ : ndarray or None
        The criterion after each step tried, which includes steps that were not kept.
    n_iter_, n_features_in_ : int
    n_nonzero_coefs_ : int, or None if `tol` is given
    feature_names_in_ : ndarray of str, if `X` has names
    report_ : dml.Report
    """

    _rule = Rule.ORTHOGONAL

    def __init__(
        self,
        *,
        n_nonzero_coefs: int | None = None,
        tol: float | None = None,
        criterion: str = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.n_nonzero_coefs = n_nonzero_coefs
        self.tol = tol
        self.criterion = criterion
        self.fit_intercept = fit_intercept

    def _check_end(self, path: GreedyPath, stop: Stop) -> None:
        self._warn_if_short(stop, len(path))


class MatchingPursuit(_Pursuit):
    """Pursuit with no refit: each step moves one coefficient, and a column may be taken again.

    Parameters, attributes, passes and memory are those of `OrthogonalMatchingPursuit`, except as follows.

    Parameters
    ----------
    n_nonzero_coefs : int or None
        The pursuit ends before the step that would bring in one column more than this.
    max_iter : int or None
        The most steps. None allows ten for each column that may be selected, and at least 1,000.

    Attributes
    ----------
    selected_ : int ndarray of shape (n_selected,)
        The distinct columns, in order of first entry.
    n_iter_ : int
        The number of steps.
    """

    _rule = Rule.MATCHING

    def __init__(
        self,
        *,
        n_nonzero_coefs: int | None = None,
        tol: float | None = None,
        criterion: str = "auto",
        max_iter: int | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.n_nonzero_coefs = n_nonzero_coefs
        self.tol = tol
        self.criterion = criterion
        self.max_iter = max_iter
        self.fit_intercept = fit_intercept

    def _pursuit_stop(self, X: Matrix, sample: Sample) -> Stop:
        stop = super()._pursuit_stop(X, sample)
        if self.max_iter is not None:
            check_number(self.max_iter, "max_iter", least=1, integer=True)
            needed = _STEP_BYTES * int(self.max_iter)
            Budget.of(X.source).require(needed, f"A path of max_iter={self.max_iter:,} steps")
        return replace(stop, steps=self.max_iter or max(_STEPS_PER_COLUMN * min(stop.size, X.shape[0]), 1000))

    def _check_end(self, path: GreedyPath, stop: Stop) -> None:
        if len(path) < stop.steps:
            self._warn_if_short(stop, len(path.columns))
        elif path.last_rss > stop.rss > 0 or (self.max_iter is None and len(path.columns) < stop.size):
            warnings.warn(
                f"MatchingPursuit ended after {len(path):,} steps, with {len(path.columns):,} columns and a "
                f"residual sum of squares of {path.last_rss:.6g}; raise max_iter to go on",
                ConvergenceWarning,
                stacklevel=2,
            )
