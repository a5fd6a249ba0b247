"""Ridge and least squares by conjugate gradients on the normal equations (Hestenes and Stiefel, 1952).

    minimise |y - X b|**2 + l2 * |b|**2,  that is,  (X'X + l2 I) b = X'y

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept; `l2` is the penalty. `X'X`
is never formed. Penalised tall problems use its diagonal as a preconditioner.

It is chosen when the direct route's cross-product does not fit in memory. On sparse data it is also tried
first if factoring would cost as much as many steps (see `_choice`). One pass finds `X'y` and the columns'
moments, and each step takes one more. It holds about eight vectors of length p for each penalty and target.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from dml.engine.budget import Budget
from dml.engine.drive import estimate
from dml.engine.log import log_taken
from dml.engine.report import Plan
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._ridge.normal_products import NormalProducts
from dml.linear_model._shared.column_products import ColumnProducts, Products
from dml.linear_model._shared.coordinates import StandardisedColumns, standard_columns
from dml.linear_model._shared.route import Models, Penalties, Route
from dml.linear_model._shared.route_log import LINEAR
from dml.numerics.arrays import Array

SOLVER = "conjugate_gradient"
EXPECTED_STEPS = 100
# The arrays of one value for each column and model that the iteration holds.
_ARRAYS = 8


@dataclass(eq=False)
class IterativeRidge(Route):
    """All penalties and targets advance on the same pass.

    A model is done when its error is provably within `tol` of its length, or its residual has fallen to
    `tol**2`.
    """

    name = SOLVER

    tol: float = 1e-4
    max_iter: int = 1000
    _first: Products | None = field(default=None, init=False)

    def plan(self, models: int) -> Plan:
        width = self.X.shape[1]
        directions = np.broadcast_to(0.0, (self.fit_count * models * self.target_count, width))
        request = self._request(
            StandardisedColumns(np.zeros(width), np.ones(width), False), directions, directions.size
        )
        copies, memory = estimate(request, Budget.of(self.X.source))
        return Plan(SOLVER, copies + 1 + min(EXPECTED_STEPS, self.max_iter), memory)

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
        # Precondition only penalised tall problems. With no penalty it would change which solution has least
        # norm, and on wide data it would break up the cluster of eigenvalues at `l2`, which one step
        # otherwise resolves.
        scaled = (l2 > 0) & (moments.rows > len(squares))
        scales = 1 / np.where(scaled[:, None], squares + l2[:, None], squares.max() or 1.0)
        # Progress is judged on unit-length columns, so that those in small units count.
        units = 1 / np.maximum(squares, np.finfo(float).tiny) * (squares > 0)
        floor = max(self.tol**2, 1e-14) ** 2 * (residual**2 @ units)
        coef, direction = np.zeros(residual.shape), residual * scales
        size, steps = _dots(residual, direction), np.zeros(len(l2), int)
        while True:
            proven = _dots(residual, residual) <= (self.tol * l2) ** 2 * _dots(coef, coef)
            live = np.flatnonzero(~proven & (residual**2 @ units > floor))
            if not len(live) or steps.max() >= self.max_iter:
                break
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
            error = float(np.max(np.sqrt(_dots(residual, residual) / _dots(coef, coef)) / l2))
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


def _dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->i", first, second)
