"""Ridge and least squares on wide data, in the dual form.

    minimise |y - X b|**2 + l2 * |b|**2,  by  (X X' + l2 I) a = y  and  b = X'a

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept; `l2` is the penalty, and
`a` holds one dual coefficient for each row. This is kernel ridge regression with a linear kernel.

It is the first choice when p is above n and not small (see `_choice`). One pass forms `X X'` and one forms
`X'a`. The first is repeated in float64, and then by QR, if the bound on the rounding error is too large.
Folds of a cross-validation are submatrices of `X X'`, so they need no pass of their own. It holds about six n
x n matrices.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dml.engine.budget import Budget
from dml.engine.drive import estimate
from dml.engine.kept_rows import rows_of
from dml.engine.report import Plan
from dml.engine.sample import Present, Sample
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._ridge.systems import GramSystem, RidgeSystem, SingularSystem
from dml.linear_model._shared.column_scores import centred
from dml.linear_model._shared.regression_moments import TOLERANCES
from dml.linear_model._shared.route import Models, Penalties, Route, solver_name
from dml.linear_model._shared.route_log import LINEAR, log_too_coarse
from dml.numerics.arrays import Array
from dml.numerics.gram import projected_out
from dml.reductions.row_products import StackedRowCombinations
from dml.reductions.standardising import Standardising
from dml.solvers.precision import CrossProduct, Precision, accurately, precisions_to_try
from dml.solvers.sides import RowSide

_GRAMS_HELD = 6


class _Dual(NamedTuple):
    """Each model's coefficients as a combination of rows."""

    # Of shape (n_rows, n_models, n_targets), over the rows of the cross-product.
    dual_coef: Array
    weights: Array
    target_means: Array
    error: float
    system: RidgeSystem
    # Whether another candidate of a search made `system`, and so has already counted its memory.
    borrowed: bool


@dataclass(frozen=True, eq=False)
class _SharedRowGram:
    """`X X'` and its factored systems, shared by all the candidates that are fitted to the same rows."""

    cross: CrossProduct
    # Keyed by `id(y)`. Each entry holds `y` too, so that no other array can be given that id.
    systems: dict[int, tuple[RidgeSystem, Array]] = field(default_factory=dict)

    @staticmethod
    def of(side: RowSide, summed: Any, precision: Precision) -> "_SharedRowGram":
        side.answered(summed)
        if _SharedRowGram not in summed.derived:
            summed.derived[_SharedRowGram] = _SharedRowGram(CrossProduct.of(side, summed, precision))
        return summed.derived[_SharedRowGram]


@dataclass(eq=False)
class WideRidge(Route):
    """`X X'` is formed without weights, so that any fold or weighting of these rows can reuse it."""

    name = "dual_gram"

    _product: _SharedRowGram | None = field(default=None, init=False)

    @cached_property
    def side(self) -> RowSide:
        return RowSide(self.X, Present(self.sample), Standardising(self.centre))

    def plan(self, models: int) -> Plan:
        budget, size, precision = Budget.of(self.X.source), self.side.size, precisions_to_try(self.side)[0]
        solving = _GRAMS_HELD * 8 * size**2
        budget.require(solving, f"Solving from cross-products of {size:,} x {size:,}")
        dual_coef = np.broadcast_to(np.zeros((), precision.dtype), (size, self.target_count + 1))
        copies, memory = estimate(precision.request(self.side), budget)
        last = estimate(Request(self.X, self._combinations(dual_coef), held_bytes=solving // 2), budget)[1]
        return Plan(self.name, 2 + copies, max(solving, memory, last))

    def validation_passes(self, passes: int, folds: int) -> int:
        return passes

    def start(self) -> Solver[None]:
        if self._product is None:
            self._product, _ = yield from accurately(
                self.side, lambda found: (found, True), precisions_to_try(self.side), _SharedRowGram.of
            )

    def fit(self, penalties: Penalties) -> Solver[Models]:
        dual, product = yield from self._accurate_dual(self.sample, penalties)
        size = len(dual.dual_coef)
        # `X X'` was centred on the unweighted means. One more combination of rows gives the difference to the
        # weighted means, which the intercept needs.
        reweighting = (dual.weights / dual.weights.sum() - 1 / size) * self.centre
        dual_coef = np.column_stack([dual.dual_coef.reshape(size, -1), reweighting])
        units = np.maximum(np.abs(dual_coef).max(axis=0), np.finfo(float).tiny)
        combinations = self._combinations((dual_coef / units).astype(product.precision.dtype))
        held = 0 if dual.borrowed else _GRAMS_HELD * 4 * size**2
        found = units[:, None] * (yield from ask(self.X, combinations, held_bytes=held))[0]
        origin = np.concatenate([product.moments.mean * self.centre + found[-1], dual.target_means])
        coef, name = (
            found[:-1].T.reshape(-1, *dual.dual_coef.shape[1:]),
            f"dual_{solver_name(product.precision)}",
        )
        return Models(np.arange(len(coef)), coef, origin, name, dual.error, spectrum=dual.system.spectrum)

    def held_out_errors(self, train: Sample, test: Sample, penalties: Penalties) -> Solver[Array]:
        """Weighted sums of squared errors of shape (n_models, n_targets), for samples of these rows."""
        dual, product = yield from self._accurate_dual(train, penalties)
        fitted = product.values @ dual.dual_coef.reshape(len(dual.dual_coef), -1)
        if product.precision is Precision.TSQR:
            fitted = product.values.T @ fitted
        fitted -= self.centre * np.average(fitted, axis=0, weights=dual.weights)
        errors = fitted.reshape(dual.dual_coef.shape) - (self._y - dual.target_means)[:, None]
        return np.einsum("i,ijk,ijk->jk", self._weights_of(test), errors, errors)

    def _accurate_dual(self, sample: Sample, penalties: Penalties) -> Solver[tuple[_Dual, CrossProduct]]:
        def solve(product: _SharedRowGram) -> tuple[tuple[_Dual, CrossProduct], bool]:
            self._product, dual = product, self._dual(product, sample, penalties)
            return (dual, product.cross), dual.error <= TOLERANCES[product.cross.precision]

        yield from self.start()
        assert self._product is not None
        result, accurate = solve(self._product)
        finer = self._product.cross.precision.finer
        if finer and not accurate:
            precision = self._product.cross.precision
            log_too_coarse(LINEAR, precision, result[0].error, TOLERANCES[precision])
            del result
            self._product = None
            result, _ = yield from accurately(self.side, solve, finer, _SharedRowGram.of)
        return result

    def _dual(self, product: _SharedRowGram, sample: Sample, penalties: Penalties) -> _Dual:
        weights = self._weights_of(sample)
        kept = np.flatnonzero(weights)
        roots, targets = np.sqrt(weights[kept]), centred(self._y[kept].T, weights[kept], self.centre)
        # Centring projects this direction out.
        mean = self.centre * roots / np.linalg.norm(roots)
        systems = product.systems if sample is self.sample else {}
        if not (borrowed := id(self.y) in systems):
            systems[id(self.y)] = _system(product.cross, kept, roots, mean, targets.values.T), self.y
        system, _ = systems[id(self.y)]
        values, condition = system.solve_all(penalties.l2)
        dual_coef = np.zeros((len(weights), *values.shape[1:]))
        dual_coef[kept] = roots[:, None, None] * (
            values - mean[:, None, None] * np.tensordot(mean, values, 1)
        )
        return _Dual(dual_coef, weights, targets.means, product.cross.magnified(condition), system, borrowed)

    def _combinations(self, dual_coef: Array) -> StackedRowCombinations:
        return StackedRowCombinations((dual_coef,), self.side.standardising, self.side.sample)

    @cached_property
    def _rows(self) -> Array:
        return rows_of(self.sample, self.X.shape[0])

    @cached_property
    def _y(self) -> Array:
        return self.y.reshape(len(self.y), -1)[self._rows]

    def _weights_of(self, sample: Sample) -> Array:
        weights = sample.weights(slice(0, self.X.shape[0]))
        return np.ones(len(self._rows)) if weights is None else weights[self._rows]


def _system(product: CrossProduct, kept: Array, roots: Array, mean: Array, right: Array) -> RidgeSystem:
    """For the rows `kept`, multiplied by `roots`, with the direction `mean` projected out."""
    if product.precision is Precision.TSQR:
        factor = product.values[:, kept] * roots
        return SingularSystem(factor - np.outer(factor @ mean, mean), right)
    gram, sum_of_squares = product.values, product.raw_squares[kept] * roots**2
    if len(kept) < len(gram) or (roots != 1).any():
        gram = gram[np.ix_(kept, kept)]
        gram *= roots
        gram *= roots[:, None]
    # Projecting `mean` out would leave the Gram singular. The targets are orthogonal to it, so giving it a
    # typical eigenvalue makes the Gram definite and leaves the solution as it is.
    gram = projected_out(gram, mean, sum_of_squares.mean())
    good = TOLERANCES[product.precision] / product.rounding - 1
    return GramSystem(
        gram, right, np.maximum(sum_of_squares, np.diag(gram)), good, mean if mean.any() else None
    )
