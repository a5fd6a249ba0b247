"""Orthogonal matching pursuit, with the number of columns chosen by cross-validation."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from dml.base.estimator import Fitted
from dml.base.folds import make_folds
from dml.base.parameters import check_flag, check_number
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.requests.many_fits import on_samples, plan_together
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.linear_model._greedy.path import Rule, Stop
from dml.linear_model._greedy.plan import GreedyPlan
from dml.linear_model._greedy.problem import GreedyProblem
from dml.linear_model._greedy.tall import select_tall
from dml.linear_model.selecting import SelectingRegressor, reported, sparse_size
from dml.numerics.arrays import Array


class OrthogonalMatchingPursuitCV(SelectingRegressor):
    """`OrthogonalMatchingPursuit` with the size that has the least held-out squared error.

    Every fold selects its own columns from its training rows. The folds and the final fit share each pass:
    tall data takes one in all, with `O(n_folds * n_features**2)` memory. Wide data takes as many as its
    slowest fold, with `O(n_folds * n_samples * max_iter)` memory.

    Parameters
    ----------
    max_iter : int or None
        The most columns to try. None means a tenth of them and at least 5, but on wide data no more than
        `n_samples / log(n_features)`.
    cv : int, splitter, iterable of splits or None
        As in scikit-learn; None means 5 folds.
    fit_intercept : bool

    Attributes
    ----------
    n_nonzero_coefs_ : int
        The size chosen.
    mse_path_ : ndarray of shape (n_sizes, n_folds)
        The CV curve: row `i` has the held-out mean squared errors with `i + 1` columns. A fold whose
        pursuit ends early repeats its last error.

    The other attributes are those of `OrthogonalMatchingPursuit`.
    """

    def __init__(self, *, max_iter: int | None = None, cv: Any = None, fit_intercept: bool = True) -> None:
        self.max_iter = max_iter
        self.cv = cv
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features) and `y`. `groups` go to the splitter."""
        return self._fit(X, y, sample_weight, groups=groups)

    def _problems(self, X: Matrix, y: Array, sample: Sample, groups: Any = None) -> list[GreedyProblem]:
        """One for each fold, then the final fit."""
        check_flag(self.fit_intercept, "fit_intercept")
        (count, _), width = observations(X, sample), X.shape[1]
        if self.max_iter is not None:
            check_number(self.max_iter, "max_iter", least=1, integer=True)
        usual = width // 10 if count > width else min(width // 10, sparse_size(count, width))
        size = min(self.max_iter or max(usual, 5), *X.shape)
        folds = make_folds(self.cv, X, y, sample, groups)
        stop = Stop(size, size)
        final = GreedyProblem(
            X, y, folds.everything, self.fit_intercept, Rule.ORTHOGONAL, stop, exact_order=False
        )
        return [*(replace(final, sample=train, held_out=test) for train, test in folds), final]

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        problems = self._problems(X, y, sample, options.get("groups"))
        *folds, final = yield from GreedyPlan.of(problems).solve(problems)
        curves: list[Any] = [fold.held_out_errors for fold in folds]
        sizes = np.arange(1, max(*map(len, curves), 2))
        self.mse_path_ = np.column_stack([curve.take(sizes, mode="clip") for curve in curves])
        size = int(sizes[np.argmin(self.mse_path_.mean(axis=1))])
        stop = Stop(size, size)
        if final.sure_steps < size:
            again = replace(problems[-1], stop=stop, exact_order=True)
            final = yield from select_tall(again, allow_float32=False)
        yield from self._set_paths([final.path.first(size)], stop, X, y, sample)
        self.n_nonzero_coefs_ = len(self.selected_)
        return self._fitted(*reported([final]))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        problems = self._problems(X, self._planned_targets(X, y), ALL_ROWS)
        plan = GreedyPlan.of(problems).summary
        samples = [rows for one in problems for rows in (one.sample, one.held_out) if rows is not None]
        return plan_together(plan.solver, [on_samples(plan, samples)])
