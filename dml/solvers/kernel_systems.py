"""The coefficients of kernel ridge regression: exact, or within the span of landmarks."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import scipy.linalg

from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.numerics.definite import cholesky, solve_factored
from dml.numerics.kernel_functions import KernelFunction
from dml.numerics.ridge_systems import GramSystem
from dml.solvers.held_out_moments import trusted_errors, with_held_out
from dml.solvers.landmark_basis import LandmarkBasis, RawValues
from dml.solvers.precision import Precision
from dml.solvers.regression_moments import RegressionMoments, RegressionSide, from_moments

_GOOD_CONDITION = 1e8
# What rounding may add to the sum of squared residuals, as a share of it.
_TOLERANCE = 1e-5


class DualSystem:
    """`(K + alpha / weights) @ coef = y`, for many penalties."""

    def __init__(self, kernel: KernelFunction, rows: Values, y: Array, weights: Array | None) -> None:
        self._roots = np.ones((len(y), 1)) if weights is None else np.sqrt(weights)[:, None]
        self._matrix, self._right = kernel(rows, rows), self._roots * y
        if weights is not None:
            self._matrix *= self._roots
            self._matrix *= self._roots.T
        self._diagonal = np.maximum(np.abs(np.diag(self._matrix)), np.finfo(FLOAT64).tiny)
        self._system: GramSystem | None = None

    def solve(self, alphas: Array, reuse: bool) -> Array:
        """One penalty for each target. `reuse` keeps factors, and is for definite kernels only."""
        coef = np.empty(self._right.shape)
        for alpha in np.unique(alphas).tolist():
            system = self._system or GramSystem(self._matrix, self._right, self._diagonal, _GOOD_CONDITION)
            self._system = system if reuse else None
            values, condition = system.solve(alpha)
            if not condition < 1 / np.finfo(FLOAT64).eps:
                shifted = self._matrix.copy()
                shifted.flat[:: len(shifted) + 1] += alpha
                cutoff = len(shifted) * np.finfo(FLOAT64).eps
                values = scipy.linalg.lstsq(shifted.T, self._right, cutoff, overwrite_a=True)[0]
            coef[:, alphas == alpha] = values[:, alphas == alpha]
        return self._roots * coef


def from_raw_values(
    basis: LandmarkBasis, X: Matrix, y: Array, sample: Sample, alphas: Array, held_out: Sequence[Sample]
) -> Solver[tuple[Array, list[Array | None]] | None]:
    """Solve `(K'K + alpha * basis.matrix()) @ coef = K'y`; or None, if rounding would spoil that.

    Also gives the squared errors on `held_out`, as `Regressor._fitting_with_errors` does.
    """
    weights = sample.weights(slice(0, X.shape[0]))
    density = (X.shape[0] if weights is None else float(weights.sum())) / basis.rows.shape[0]
    for raw in basis.raw_values(X, centred=False):
        # A direction may be lost if the penalty would take it away. Float32 must suit all penalties.
        negligible = alphas.min() / density if raw.precision is Precision.FLOAT64 else 0.0
        if basis.least_value < 0 or raw.resolution > max(basis.least_value, negligible):
            continue
        side = RegressionSide.of(raw.view, y, sample, centre=False)
        solver = from_moments(side, partial(_solve, basis, raw, alphas), [raw.precision])
        (coef, _), moments = yield from with_held_out(solver, raw.view, y, held_out)
        if coef is not None:
            errors = (trusted_errors(each, coef[:, None], np.zeros((1, len(alphas)))) for each in moments)
            return coef, [None if each is None else each[0] for each in errors]
    return None


def _solve(
    basis: LandmarkBasis, raw: RawValues, alphas: Array, moments: RegressionMoments
) -> tuple[Array | None, bool]:
    # A ridge as large as the rounding keeps the system definite, and its effect measures that of rounding.
    jitter = raw.rounding * moments.energy[: moments.n_features]
    coef = np.empty(moments.cross.shape)
    for alpha in np.unique(alphas).tolist():
        targets = alphas == alpha
        factor = cholesky(moments.gram + alpha * basis.matrix(), jitter)
        if factor is None:
            return None, False
        cross = moments.cross[:, targets]
        first = solve_factored(factor, cross)
        pull = jitter[:, None] * first
        correction = solve_factored(factor, pull)
        residuals = moments.target_squares[targets] - np.sum(
            first * (2 * cross - moments.gram @ first), axis=0
        )
        if not (np.sum(pull * correction, axis=0) <= _TOLERANCE * residuals).all():
            return None, False
        coef[:, targets] = first + correction
    return coef, True
