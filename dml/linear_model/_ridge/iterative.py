"""Ridge and least squares by conjugate gradients on the normal equations (Hestenes and Stiefel, 1952).

    minimise |y - X b|**2 + l2 * |b|**2,  that is,  (X'X + l2 I) b = X'y

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept; `l2` is the penalty. `X'X`
is never formed. Its diagonal is the preconditioner: wholly for penalised tall problems, and otherwise only
for columns that dwarf the rest (see `_preconditioner`).

It is chosen when the direct route's cross-product does not fit in memory. On sparse data it is also tried
first if factoring would cost as much as many steps (see `_choice`). One pass finds `X'y` and the columns'
moments, and each step takes one more. It holds about eight vectors of length p for each penalty and target.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dml.engine.drive import plan_rounds
from dml.engine.log import log_taken
from dml.engine.report import Plan
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._ridge.normal_products import NormalProducts
from dml.linear_model._shared.column_products import ColumnProducts, Products
from dml.linear_model._shared.column_scores import Centred, centred_by_rows
from dml.linear_model._shared.coordinates import StandardisedColumns, standard_columns
from dml.linear_model._shared.route import Models, Penalties, Route
from dml.linear_model._shared.route_log import LINEAR
from dml.linear_model._shared.stored_precision import RESOLVED, StoredPrecision
from dml.numerics.arrays import EPS64, Array
from dml.storage.row_vectors import RowVector

SOLVER = "conjugate_gradient"
EXPECTED_STEPS = 100
# The arrays of one value for each column and model that the iteration holds.
_ARRAYS = 8
# Where the preconditioner must leave most columns alone, it scales those whose squared length is this many
# times the median: with a penalty, and without one, where that moves the least norm by about its inverse.
_LONG, _VERY_LONG = 1e2, 1e8


@dataclass(eq=False)
class IterativeRidge(Route):
    """All penalties and targets advance on the same pass.

    A model is done when its error is provably within `tol` of its length, or its residual has fallen to
    `tol**2`; with no penalty, also when what is left may be only the rounding of stored values.
    """

    name = SOLVER

    tol: float = 1e-4
    max_iter: int = 1000
    # Whether no other route can take over if this one is slow.
    last_resort = True

    _first: Products | None = field(default=None, init=False)

    def plan(self, models: int) -> Plan:
        width = self.X.shape[1]
        directions = np.broadcast_to(0.0, (self.fit_count * models * self.target_count, width))
        request = self._request(
            StandardisedColumns(np.zeros(width), np.ones(width), False), directions, directions.size
        )
        return plan_rounds(SOLVER, request, rounds=1 + min(EXPECTED_STEPS, self.max_iter))

    @cached_property
    def targets(self) -> Centred:
        """Long ones stay lazy, as `ColumnProducts` takes them."""
        if isinstance(self.y, RowVector):
            return centred_by_rows(self.X, self.y, self.sample, self.centre)
        return super().targets

    def start(self) -> Solver[None]:
        if self._first is None:
            self._first = yield from ask(self.X, ColumnProducts(self.targets.values, self.sample))

    def fit(self, penalties: Penalties) -> Solver[Models]:
        yield from self.start()
        assert self._first is not None
        (cross, squares), moments = self._first.about(self.centre), self._first.moments
        standard = standard_columns(moments, self.centre, self.X.form.density is not None)
        centred = replace(standard, multipliers=np.ones(len(squares)), intercept=False)
        l2 = penalties.l2.ravel()
        residual = np.tile(cross, (len(penalties.l2), 1))
        scales = _preconditioner(squares, l2, tall=moments.rows > len(squares))
        # Progress is judged on unit-length columns, so that those in small units count.
        units = 1 / np.maximum(squares, np.finfo(float).tiny) * (squares > 0)
        floor = max(self.tol**2, 1e-14) ** 2 * (residual**2 @ units)
        # Going on below the gradient that rounded values give by chance would fit their rounding.
        noise = StoredPrecision.of(self.X).noise(moments.mean * self.centre, squares, moments.weight)
        blur = (
            min(float(noise.own @ noise.own), RESOLVED**2)
            * moments.squared_weight
            / moments.weight**2
            * (l2 == 0)
        )
        totals = np.tile(self.targets.squares, len(penalties.l2))
        coef, direction = np.zeros(residual.shape), residual * scales
        size, steps = _dots(residual, direction), np.zeros(len(l2), int)
        while True:
            proven = _dots(residual, residual) <= (self.tol * l2) ** 2 * _dots(coef, coef)
            fitted = np.einsum("ijk,jk->ij", coef.reshape(-1, *cross.shape), cross).ravel()
            by_chance = blur * (totals - fitted - _dots(coef, residual))
            live = np.flatnonzero(~proven & (residual**2 @ units > np.maximum(floor, by_chance)))
            if not len(live) or steps.max() >= self.max_iter:
                break
            if self.last_resort and steps.max() == max(self.max_iter // 2, EXPECTED_STEPS):
                # Columns in mixed units are holding it up, and any solution is better than none.
                slow = live[l2[live] == 0]
                scales[slow], direction[slow] = units, residual[slow] * units
                size[slow] = _dots(residual[slow], direction[slow])
            along = direction[live]
            (product,) = yield [self._request(centred, along, coef.size)]
            image = product + l2[live, None] * along
            step = (size[live] / _dots(along, image))[:, None]
            coef[live] += step * along
            residual[live] -= step * image
            preconditioned = residual[live] * scales[live]
            before, size[live] = size[live], _dots(residual[live], preconditioned)
            direction[live] = preconditioned + (size[live] / before)[:, None] * along
            steps[live] += 1
        origin = np.concatenate([moments.mean * self.centre, self.targets.means])
        columns, shape = np.arange(len(squares)), penalties.l2.shape
        error = None
        if l2.all() and coef.any(axis=1).all():
            # The residual is updated, not measured, so it does not show the rounding of the products.
            unseen = 32 * EPS64 * np.sqrt(totals * np.minimum(squares, _LONG * _median(squares)).sum())
            error = float(
                np.max((np.linalg.norm(residual, axis=1) + unseen) / np.linalg.norm(coef, axis=1) / l2)
            )
        counts = np.maximum(steps, 1).reshape(shape)
        return Models(
            columns, coef.T.reshape(-1, *shape), origin, SOLVER, error, counts, converged=not len(live)
        )

    def _request(self, columns: StandardisedColumns, directions: Array, held_values: int) -> Request:
        products = NormalProducts(columns, directions, self.sample)
        return Request(self.X, products, held_bytes=_ARRAYS * 8 * held_values)


@dataclass(eq=False)
class IterationFirst(IterativeRidge):
    """For sparse data whose cross-product fits but is slow to factor: iterate, and fall back on `direct`."""

    last_resort = False

    direct: Route = field(kw_only=True)

    def plan(self, models: int) -> Plan:
        plan, direct = super().plan(models), self._direct().plan(models)
        return replace(plan, memory=max(plan.memory, direct.memory))

    def fit(self, penalties: Penalties) -> Solver[Models]:
        models = yield from super().fit(penalties)
        if models.converged:
            return models
        log_taken(LINEAR, self.direct.name, f"{SOLVER} has not converged in {self.max_iter:,} steps")
        return (yield from self._direct().fit(penalties))

    def _direct(self) -> Route:
        return replace(self.direct, sample=self.sample, fit_count=self.fit_count)


def _preconditioner(squares: Array, l2: Array, tall: bool) -> Array:
    """A multiplier for each model and column.

    Scaling every column would change which solution has least norm if there is no penalty. On wide data it
    would break up the cluster of eigenvalues at `l2`, which one step otherwise resolves.
    """
    least = np.where(l2 > 0, 0.0 if tall else _LONG, _VERY_LONG) * _median(squares)
    return 1 / (np.maximum(squares, least[:, None]) + l2[:, None])


def _median(squares: Array) -> float:
    return float(np.median(squares[squares > 0])) if squares.any() else 1.0


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)
