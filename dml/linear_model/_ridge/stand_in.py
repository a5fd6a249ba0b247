"""Wide ridge on a small matrix that gives the same fit, for when the dual form would lose its digits.

    X = [rest, dominant],  rest = U S V',  so  X b = [U S, dominant] c  for  b = [V c1, c2]

`U` and `S` come from the products among the rows. `b` and `c` have the same length, so any penalty and any
weighting of the rows can be solved on the stand-in, by QR and with every column in its own units. Then
`V c1 = rest' U inv(S) c1` takes the usual pass over combinations of rows.
"""

import numpy as np

from dml.linear_model._ridge.systems import FactorSystem
from dml.linear_model._shared.column_scores import Centred, centred
from dml.linear_model._shared.dominant_columns import DominantColumns
from dml.linear_model._shared.stored_precision import RESOLVED, Noise, StoredPrecision
from dml.numerics.arrays import EPS64, Array
from dml.solvers.precision import CrossProduct, Precision

# The square matrices, as wide as the stand-in, that solving on it holds.
SQUARES_HELD = 10


def row_noise(product: CrossProduct, apart: DominantColumns) -> tuple[float, float]:
    """The relative rounding of stored values, and the squared error that the columns' means add to a row."""
    side, moments = apart.rest, product.moments
    stored, squares = StoredPrecision.of(side.matrix), side.standardising.squares(moments)
    common = stored.noise(moments.mean * side.standardising.centre, squares, moments.weight).common
    return stored.eps, float(np.minimum(common**2, RESOLVED**2) @ squares / side.size)


class StandIn:
    """`values` has a row for each row that has a weight."""

    def __init__(self, product: CrossProduct, apart: DominantColumns, dominant: Array) -> None:
        self._product, self._apart, size = product, apart, len(dominant)
        self._centre = apart.rest.standardising.centre
        if product.precision is Precision.TSQR:
            _, singular, rows = np.linalg.svd(product.values, full_matrices=False)
            self._floor = EPS64 * max(size, 32) * singular[0]
        else:
            squares, vectors = np.linalg.eigh(product.values)
            singular, rows = np.sqrt(np.maximum(squares[::-1], 0)), vectors.T[::-1]
            self._floor = np.sqrt(product.rounding) * singular[0]
        self._singular = singular * (singular > self._floor)
        self.values = np.hstack([rows.T * self._singular, dominant])
        eps, of_means = row_noise(product, apart)
        self._resolved = singular**2 > eps**2 * (rows**2 @ product.raw_squares) + of_means

    def system(self, weights: Array, targets: Centred, unpenalised: bool) -> tuple[FactorSystem, Array]:
        """For the rows with a weight, on which `targets` are centred; and the means of the columns."""
        count, kept = len(self._singular), np.flatnonzero(weights)
        values, means, squares = centred(self.values[kept].T, weights[kept], self._centre)
        if unpenalised:
            values[np.flatnonzero(~self._resolved)] = 0.0
        stored = StoredPrecision.of(self._apart.rest.matrix)
        own, common = stored.noise(means[count:], squares[count:], weights.sum(), self._apart.columns)
        # A singular vector is only as exact as the longest of them.
        inexact = 32 * EPS64 * self._singular[0] / np.where(self._singular > 0, self._singular, np.inf)
        noise = Noise(np.append(inexact, own), np.append(np.zeros(count), common))
        factor = np.linalg.qr(np.vstack([values, targets.values]).T, mode="r")
        return FactorSystem(factor, len(values), noise), means

    def dual_coef(self, coef: Array) -> Array:
        """`U inv(S) c1`, for `coef` with a first axis over the stand-in's columns."""
        squares = np.where(self._singular > 0, self._singular**2, np.inf)
        dual_coef = np.tensordot(self.values[:, : len(squares)] / squares, coef[: len(squares)], 1)
        return dual_coef - self._centre * dual_coef.mean(axis=0)

    def error(self, penalty: float) -> float:
        """What the rounding of `U S` does to a fit with that penalty and weights of at most one."""
        singular = self._singular[: len(self.values) - self._centre]
        if self._product.precision is Precision.TSQR:
            singular = singular[(singular > 0) & (self._resolved[: len(singular)] | (penalty > 0))]
        if not singular.any():
            return 0.0
        least = singular[-1] ** 2 + penalty
        return self._product.magnified(singular[0] ** 2 / least if least else np.inf)
