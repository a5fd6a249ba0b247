"""Polynomial kernel ridge regression as a polynomial in the standardised columns.

    minimise over b:  sum_i w_i (y_i - m(x_i) @ b)**2 + alpha * |P b|**2

`m(x)` holds the monomials of `(x - mean) / deviation`, and `P` expands those into the kernel's own features,
which are weighted monomials of `x`. So it is the exact model, for columns so far from the origin or so unlike
in size that kernel values cannot express it. It takes one pass for the means and one for a QR factor, and
memory that is quadratic in the number of monomials.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np
import scipy.linalg
import scipy.special

from dml._kernels.growth import require
from dml._kernels.kernel_functions import KernelFunction
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.engine.view import Form, Reach, Transform
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide, from_moments
from dml.numerics.arrays import EPS64, FLOAT64, Array, as_dense
from dml.reductions.moments import ColumnMoments
from dml.solvers.precision import Precision
from dml.storage.block import Block

_MOST_MONOMIALS = 2000
# Matrices of monomials by monomials that the solver holds.
_MATRICES = 12
_CELLS_AT_ONCE = 2**15
# What rounding may do to the predictions, as a share of the target's deviation.
_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Monomials(Transform):
    """Those of `(X - centre) / scales` up to `degree`; or with `coef`, the polynomials that it holds."""

    centre: Array
    scales: Array
    degree: int
    coef: Array | None = None
    dtype: np.dtype = FLOAT64

    reach = Reach.ROWS

    def factors(self) -> Array:
        """The columns that each monomial multiplies. One past the last stands for a factor of one."""
        return np.array(list(combinations_with_replacement(range(len(self.centre) + 1), self.degree)))

    def apply(self, block: Block) -> Block:
        if self.coef is not None:
            block.require_finite()
        rows, factors = block.by_rows(), self.factors()
        out = np.empty(
            (block.shape[0], len(factors) if self.coef is None else self.coef.shape[1]), self.dtype
        )
        step = max(_CELLS_AT_ONCE // factors.size, 1)
        for top in range(0, len(out), step):
            standard = (as_dense(rows[top : top + step]) - self.centre) / self.scales
            # Rows without a weight may hold anything.
            with np.errstate(invalid="ignore"):
                values = np.column_stack([standard, np.ones(len(standard))])[:, factors].prod(axis=2)
            out[top : top + step] = values if self.coef is None else values @ self.coef
        return block.holding(out, column_start=0)

    def form(self, form: Form) -> Form:
        width = comb(form.shape[1] + self.degree, self.degree) if self.coef is None else self.coef.shape[1]
        return Form((form.shape[0], width), self.dtype)

    @property
    def held_bytes(self) -> int:
        return 24 * _CELLS_AT_ONCE


def monomial_bytes(kernel: KernelFunction, width: int) -> int:
    """The memory to solve in; or zero, if the kernel is not a polynomial with few enough terms."""
    options = dict(kernel.options)
    # Without a constant, a shift of the columns would add terms that the kernel lacks.
    if not kernel.polynomial or not min(options.values()) > 0 or options["degree"] > _MOST_MONOMIALS:
        return 0
    count = comb(width + int(options["degree"]), width)
    return 8 * _MATRICES * count**2 if count <= _MOST_MONOMIALS else 0


def on_monomials(
    kernel: KernelFunction, X: Matrix, y: Array, sample: Sample, alphas: Array
) -> Solver[Monomials | None]:
    """The model; or None, if it has too many terms or rounding would spoil this too."""
    if not (needed := monomial_bytes(kernel, X.shape[1])):
        return None
    require(needed, "A polynomial of columns that are not centred and scaled")
    columns = yield from ask(X, ColumnMoments(sample))
    scales = np.where(columns.squares > 0, np.sqrt(columns.squares / columns.weight), 1.0)
    monomials = Monomials(columns.mean.astype(FLOAT64), scales, int(dict(kernel.options)["degree"]))
    if not np.isfinite(expansion := _expansion(kernel, monomials)).all():
        return None

    def solve(moments: RegressionMoments) -> tuple[Array | None, bool]:
        return _checked_solution(moments, expansion, alphas), True

    side = RegressionSide.of(X.then(monomials), y, sample, centre=False)
    coef, _ = yield from from_moments(side, solve, [Precision.TSQR])
    return None if coef is None else replace(monomials, coef=coef)


def _expansion(kernel: KernelFunction, monomials: Monomials) -> Array:
    """`P`, by the binomial theorem. Each entry is one product, so none loses digits."""
    options, width = dict(kernel.options), len(monomials.centre)
    powers = np.array([np.bincount(each, minlength=width + 1) for each in monomials.factors()])
    orders = scipy.special.factorial(monomials.degree) / scipy.special.factorial(powers).prod(axis=1)
    with np.errstate(all="ignore"):
        sizes = orders * (np.append(np.full(width, options["gamma"]), options["coef0"]) ** powers).prod(
            axis=1
        )
        expansion = np.outer(sizes**-0.5, np.ones(len(sizes)))
        kept, whole = np.indices((monomials.degree + 1,) * 2)
        for centre, scale, power in zip(monomials.centre, monomials.scales, powers.T[:-1], strict=True):
            terms = scipy.special.comb(whole, kept) * (-centre) ** np.maximum(whole - kept, 0) / scale**whole
            expansion *= terms[np.ix_(power, power)]
    return expansion


def _checked_solution(moments: RegressionMoments, expansion: Array, alphas: Array) -> Array | None:
    """It is solved again with the factor's rounding added, which must not move the predictions."""
    factor, count = moments.factor, moments.n_features
    assert factor is not None
    noise = np.random.default_rng(0).normal(size=factor.shape)
    shaken = factor + EPS64 * noise * np.linalg.norm(factor, axis=0)
    try:
        coef, other = (
            _solution(each[:, :count], each[:, count:], expansion, alphas) for each in (factor, shaken)
        )
    except np.linalg.LinAlgError:
        return None
    moved = np.linalg.norm(factor[:, :count] @ coef - shaken[:, :count] @ other, axis=0)
    varying, whole = np.sqrt([moments.product.moments.squares[count:], moments.target_squares])
    return coef if (moved <= _TOLERANCE * varying + EPS64**0.5 * whole).all() else None


def _solution(features: Array, targets: Array, expansion: Array, alphas: Array) -> Array:
    """By QR with pivoting and the large rows first, which keeps the digits of rows of any size."""
    coef, targets = np.empty((len(expansion), len(alphas))), np.pad(targets, ((0, len(expansion)), (0, 0)))
    for alpha in np.unique(alphas):
        system, chosen = np.vstack([features, alpha**0.5 * expansion]), np.flatnonzero(alphas == alpha)
        order = np.argsort(-np.abs(system).max(axis=1))
        q, r, columns = scipy.linalg.qr(system[order], mode="economic", pivoting=True, overwrite_a=True)
        coef[np.ix_(columns, chosen)] = scipy.linalg.solve_triangular(r, q.T @ targets[np.ix_(order, chosen)])
    return coef
