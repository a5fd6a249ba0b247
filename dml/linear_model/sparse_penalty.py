"""What the lasso, the elastic net, the group lasso and their CV forms have in common."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse

from dml.base.folds import Folds
from dml.base.parameters import check_flag, check_number
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import sample_totals
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.linear_model._choice import lasso_routes, ridge_routes
from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.sparse_fit import DescentSettings
from dml.linear_model._lasso.tall import SparseRoute
from dml.linear_model._shared.route import Models, Penalties, Route
from dml.linear_model._validation import Validation
from dml.linear_model.penalised import (
    OnePenalty,
    PenalisedRegressor,
    ValidatedPenalty,
    check_iteration,
    check_numbers,
)
from dml.numerics.arrays import Array


class SparseRegressor(PenalisedRegressor):
    """Minimises `|y - X b|**2 / (2 n) + alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|**2 / 2)`."""

    tol: float
    max_iter: int
    # Parameters of some subclasses, and constants of the others.
    l1_ratio: Any = 1.0
    positive: bool = False

    def _groups(self, width: int) -> ColumnGroups:
        return ColumnGroups.singletons(width)

    def _checked_settings(self, X: Matrix) -> tuple[ColumnGroups, DescentSettings]:
        check_flag(self.positive, "positive")
        settings = DescentSettings(self.positive, *check_iteration(self.tol, self.max_iter))
        return self._groups(X.shape[1]), settings

    def _routes(self, X: Matrix, y: Array, sample: Sample) -> list[Route]:
        return lasso_routes(X, y, sample, self.fit_intercept, *self._checked_settings(X))

    def _set_details(self, models: Models, route: Route) -> None:
        iterations, gaps = models.iterations[0].tolist(), models.gaps[0] / route.weight
        self.n_iter_, self.dual_gap_ = (iterations, gaps) if len(gaps) > 1 else (iterations[0], gaps[0])

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse array of shape (n_targets, n_features)."""
        return scipy.sparse.csr_array(np.atleast_2d(self.coef_))


class OneSparsePenalty(SparseRegressor, OnePenalty):
    alpha: float

    def _routes(self, X: Matrix, y: Array, sample: Sample) -> list[Route]:
        check_number(self.alpha, "alpha")
        check_numbers(self.alpha, "alpha")
        check_number(self.l1_ratio, "l1_ratio", most=1)
        if self.alpha * self.l1_ratio or self.positive:
            return super()._routes(X, y, sample)
        self._checked_settings(X)
        return ridge_routes(X, y, sample, self.fit_intercept, not self.alpha, self.tol, self.max_iter)

    def _penalties(self, route: Route) -> Penalties:
        return net_penalties(np.array([self.alpha]), self.l1_ratio, route)


class ValidatedSparsePenalty(SparseRegressor, ValidatedPenalty):
    alphas: Any
    eps: float

    def _model_count(self) -> int:
        return grid_size(self.alphas, self.eps, check_numbers(self.l1_ratio, "l1_ratio", most=1))

    def _search(self, validation: Validation, route: Route, folds: Folds) -> Solver[Penalties]:
        ratios = check_numbers(self.l1_ratio, "l1_ratio", most=1)
        grids = np.array(
            [alpha_grid(self.alphas, self.eps, ratio, route, any_units=True) for ratio in ratios]
        )
        errors = yield from validation.squared_errors(
            lambda fold: [net_penalties(*path, fold) for path in zip(grids, ratios, strict=True)]
        )
        means = np.moveaxis(errors[..., 0], 0, -1) / sample_totals(route.X, [test for _, test in folds])[1]
        path, step = np.unravel_index(means.mean(axis=2).argmin(), grids.shape)
        self.alpha_, self.l1_ratio_ = float(grids[path, step]), float(ratios[path])
        self.mse_path_ = means if len(ratios) > 1 else means[0]
        self.alphas_ = grids if len(ratios) > 1 and isinstance(self.alphas, Integral) else grids[0]
        return net_penalties(np.array([self.alpha_]), self.l1_ratio_, route)


def net_penalties(alphas: Array, l1_ratio: float, route: Route) -> Penalties:
    totals = route.weight * alphas
    return Penalties(totals * l1_ratio, np.outer(totals * (1 - l1_ratio), np.ones(route.target_count)))


def grid_size(alphas: Any, eps: float, l1_ratios: Array) -> int:
    """Check the parameters of a path, and count its penalties."""
    if not isinstance(alphas, Integral):
        return len(check_numbers(alphas, "alphas"))
    check_number(alphas, "alphas", least=1, integer=True)
    check_number(eps, "eps", strict=True)
    if not l1_ratios.all():
        raise ValueError("With l1_ratio=0 no alpha makes every coefficient zero; pass alphas as a list")
    return int(alphas)


def alpha_grid(alphas: Any, eps: float, l1_ratio: float, route: Route, any_units: bool = False) -> Array:
    """The given penalties, falling; or that many, from the least that leaves no coefficient.

    They fall by the ratio `eps`; with `any_units`, further if some columns dwarf others that matter.
    """
    if not isinstance(alphas, Integral):
        return np.sort(check_numbers(alphas, "alphas"))[::-1]
    assert isinstance(route, SparseRoute)
    largest, ordinary = np.divide(route.penalty_range(), route.weight * l1_ratio)
    if largest == 0:
        return np.full(int(alphas), np.finfo(float).resolution)
    return np.geomspace(largest, eps * (ordinary if any_units else largest), int(alphas))
