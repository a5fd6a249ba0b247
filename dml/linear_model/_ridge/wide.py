"""Ridge and least squares on wide data, in the dual form.

    minimise |y - X b|**2 + l2 * |b|**2,  by  (X X' + l2 I) a = y  and  b = X'a

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept; `l2` is the penalty, and
`a` holds one dual coefficient for each row. This is kernel ridge regression with a linear kernel.

It is the first choice when p is above n and not small (see `_choice`). One pass forms `X X'` and one forms
`X'a`. If the bound on the rounding error is too large, the first is repeated in float64, without any dominant
columns, and then by QR; the last two are solved on a `stand_in`. Folds of a cross-validation are submatrices
of `X X'`, so they need no pass of their own. It holds about six n x n matrices, and ten for a stand-in.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from dml.engine.budget import Budget
from dml.engine.drive import estimate, plan_rounds
from dml.engine.report import Plan
from dml.engine.rows.kept_rows import rows_of
from dml.engine.sample import Present, Sample
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._ridge.stand_in import SQUARES_HELD, StandIn, row_noise
from dml.linear_model._ridge.systems import GramSystem, RidgeSystem
from dml.linear_model._shared.column_scores import centred
from dml.linear_model._shared.dominant_columns import DominantColumns
from dml.linear_model._shared.regression_moments import TOLERANCES
from dml.linear_model._shared.route import Models, Penalties, Route, solver_name
from dml.linear_model._shared.route_log import LINEAR, log_too_coarse
from dml.numerics.arrays import EPS64, Array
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
    # The coefficients and the means of a stand-in's columns, which end with the dominant ones.
    coef: Array
    means: Array
    weights: Array
    target_means: Array
    # What rounding does to the coefficients: in the passes, and in solving on a stand-in.
    error: float
    solving_error: float
    system: RidgeSystem
    # Whether another candidate of a search made `system`, and so has already counted its memory.
    borrowed: bool


@dataclass(eq=False)
class _SharedRowGram:
    """`X X'` and its factored systems, shared by all the candidates that are fitted to the same rows."""

    cross: CrossProduct
    # The columns that `cross` leaves out.
    apart: DominantColumns
    stand_in: StandIn | None = None
    # Keyed by `id(y)`, and whether a penalty is zero. Each entry holds `y`, so that its id is not reused.
    systems: dict[tuple[int, bool], tuple[RidgeSystem, Array, Array]] = field(default_factory=dict)

    @staticmethod
    def read(apart: DominantColumns, precision: Precision) -> Solver["_SharedRowGram"]:
        def shared(side: RowSide, summed: Any, precision: Precision) -> _SharedRowGram:
            side.answered(summed)
            if _SharedRowGram not in summed.derived:
                summed.derived[_SharedRowGram] = _SharedRowGram(
                    CrossProduct.of(side, summed, precision), apart
                )
            return summed.derived[_SharedRowGram]

        width = apart.rest.size + len(apart.columns)
        if needs_stand_in := bool(len(apart.columns)) or precision is Precision.TSQR:
            what = f"Solving ill-conditioned rows from a factor of {width:,} x {width:,}"
            Budget.of(apart.rest.matrix.source).require(SQUARES_HELD * 8 * width**2, what)
        reading = accurately(apart.rest, lambda found: (found, True), [precision], shared)
        (product, _), dominant = yield from apart.read_beside(reading)
        if needs_stand_in and product.stand_in is None:
            product.stand_in = StandIn(product.cross, apart, dominant)
        return product

    @cached_property
    def finer(self) -> tuple[DominantColumns, Precision]:
        """What to read if this is too coarse."""
        if self.stand_in is None:
            apart = DominantColumns.of(self.apart.rest, self.cross.moments)
            if len(apart.columns):
                return apart, Precision.FLOAT64
        return self.apart, self.cross.precision.finer[0]

    @cached_property
    def combining_error(self) -> float:
        """The rounding of `X'a` on unit-length columns, for `a` of length one."""
        squares = self.apart.rest.standardising.squares(self.cross.moments)
        return float(np.finfo(self.cross.precision.dtype).eps * scipy.linalg.norm(squares))

    def may_be_rounding(self, condition: float) -> bool:
        """Whether, at that condition, some combination of rows may be only the rounding of stored values."""
        (eps, of_means), longest = row_noise(self.cross, self.apart), self.cross.raw_squares.max()
        return bool(eps**2 * longest + of_means > 0.5 * longest / max(condition, 1.0))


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
        Budget.here().require(solving, f"Solving from cross-products of {size:,} x {size:,}")
        dual_coef = np.broadcast_to(np.zeros((), precision.dtype), (size, self.target_count + 1))
        combinations = _combinations(self.side, dual_coef)
        last = estimate(Request(self.X, combinations, held_bytes=solving // 2), budget)[1]
        plan = plan_rounds(self.name, precision.request(self.side), memory=max(solving, last))
        return replace(plan, passes=plan.passes + 1)

    def validation_passes(self, passes: int, folds: int) -> int:
        return passes

    def start(self) -> Solver[None]:
        if self._product is None:
            none_apart = DominantColumns(np.zeros(0, np.intp), self.side)
            self._product = yield from _SharedRowGram.read(none_apart, precisions_to_try(self.side)[0])

    def fit(self, penalties: Penalties) -> Solver[Models]:
        dual, product = yield from self._accurate_dual(self.sample, penalties)
        size, cross, dominant = len(dual.dual_coef), product.cross, product.apart.columns
        # `X X'` was centred on the unweighted means. One more combination of rows gives the difference to the
        # weighted means, which the intercept needs.
        reweighting = (dual.weights / dual.weights.sum() - 1 / size) * self.centre
        dual_coef = np.column_stack([dual.dual_coef.reshape(size, -1), reweighting])
        units = np.maximum(np.abs(dual_coef).max(axis=0), np.finfo(float).tiny)
        combinations = _combinations(product.apart.rest, (dual_coef / units).astype(cross.precision.dtype))
        held = 0 if dual.borrowed else _GRAMS_HELD * 4 * size**2
        found = units[:, None] * (yield from ask(self.X, combinations, held_bytes=held))[0]
        origin = np.concatenate([cross.moments.mean * self.centre + found[-1], dual.target_means])
        coef, first = found[:-1].T.reshape(-1, *dual.dual_coef.shape[1:]), len(dual.coef) - len(dominant)
        coef[dominant], origin[dominant] = dual.coef[first:], dual.means[first:]
        name, error = f"dual_{solver_name(cross.precision)}", dual.error + dual.solving_error
        return Models(np.arange(len(coef)), coef, origin, name, error, spectrum=dual.system.spectrum)

    def held_out_errors(self, train: Sample, test: Sample, penalties: Penalties) -> Solver[Array]:
        """Weighted sums of squared errors of shape (n_models, n_targets), for samples of these rows."""
        dual, product = yield from self._accurate_dual(train, penalties)
        if product.stand_in is None:
            fitted = np.tensordot(product.cross.values, dual.dual_coef, 1)
            fitted -= self.centre * np.average(fitted, axis=0, weights=dual.weights)
        else:
            fitted = np.tensordot(product.stand_in.values - dual.means, dual.coef, 1)
        errors = fitted - (self._y - dual.target_means)[:, None]
        return np.einsum("i,ijk,ijk->jk", self._weights_of(test), errors, errors)

    def _accurate_dual(self, sample: Sample, penalties: Penalties) -> Solver[tuple[_Dual, _SharedRowGram]]:
        yield from self.start()
        while True:
            assert self._product is not None
            dual, precision = self._dual(self._product, sample, penalties), self._product.cross.precision
            if dual.error <= TOLERANCES[precision] or precision is Precision.TSQR:
                return dual, self._product
            log_too_coarse(LINEAR, precision, dual.error, TOLERANCES[precision])
            finer, self._product = self._product.finer, None
            del dual
            self._product = yield from _SharedRowGram.read(*finer)

    def _dual(self, product: _SharedRowGram, sample: Sample, penalties: Penalties) -> _Dual:
        weights, stand_in = self._weights_of(sample), product.stand_in
        kept, unpenalised = np.flatnonzero(weights), not penalties.l2.all()
        roots, targets = np.sqrt(weights[kept]), centred(self._y[kept].T, weights[kept], self.centre)
        # Centring projects this direction out.
        mean = self.centre * roots / np.linalg.norm(roots)
        systems, key = product.systems if sample is self.sample else {}, (id(self.y), unpenalised)
        if not (borrowed := key in systems):
            if stand_in is None:
                systems[key] = (
                    _system(product.cross, kept, roots, mean, targets.values.T),
                    np.zeros(0),
                    self.y,
                )
            else:
                systems[key] = *stand_in.system(weights, targets, unpenalised), self.y
        system, means, _ = systems[key]
        values, condition = system.solve_all(penalties.l2)
        if stand_in is None:
            dual_coef, coef = np.zeros((len(weights), *values.shape[1:])), values[:0]
            dual_coef[kept] = roots[:, None, None] * (
                values - mean[:, None, None] * np.tensordot(mean, values, 1)
            )
            blurred = unpenalised and product.may_be_rounding(condition)
            error = np.inf if blurred else product.cross.magnified(condition)
        else:
            dual_coef, coef = stand_in.dual_coef(values), values
            error = stand_in.error(penalties.l2.min() / weights.max())
        spreads = np.sqrt(np.where(targets.squares > 0, targets.squares, np.inf) / weights[kept].mean())
        error += product.combining_error * float((np.linalg.norm(dual_coef, axis=0) / spreads).max())
        # No further pass would make the stand-in's own solution more exact.
        solving = 0.0 if stand_in is None else 32 * EPS64 * (1 + condition**0.5)
        return _Dual(dual_coef, coef, means, weights, targets.means, error, solving, system, borrowed)

    @cached_property
    def _rows(self) -> Array:
        return rows_of(self.sample, self.X.shape[0])

    @cached_property
    def _y(self) -> Array:
        return np.asarray(self.y).reshape(len(self.y), -1)[self._rows]

    def _weights_of(self, sample: Sample) -> Array:
        weights = sample.weights(slice(0, self.X.shape[0]))
        return np.ones(len(self._rows)) if weights is None else weights[self._rows]


def _combinations(side: RowSide, dual_coef: Array) -> StackedRowCombinations:
    return StackedRowCombinations((dual_coef,), side.standardising, side.sample)


def _system(product: CrossProduct, kept: Array, roots: Array, mean: Array, right: Array) -> RidgeSystem:
    """For the rows `kept`, multiplied by `roots`, with the direction `mean` projected out."""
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
