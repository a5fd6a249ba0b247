"""The coefficients of kernel ridge regression: exact, or within the span of landmarks.

    minimise over c:  sum_i w_i (y_i - K[i] @ c)**2 + alpha * c' L c

`K` holds the kernel values of the rows against the `m` landmarks, `L` those among the landmarks, and `w` the
rows' weights. If every row is a landmark then `K = L`, and `DualSystem` solves `(K + alpha / w) c = y` in
memory, after the one pass that gathers the rows.

Otherwise this is the Nystrom, or subset-of-regressors, approximation. A second pass sums `K'WK` and `K'Wy`,
for the normal equations `(K'WK + alpha L) c = K'Wy`. Those square the condition number, so `_from_raw_values`
gives up where rounding would show, and `on_landmarks` fits `Ridge` to whitened kernel values instead. An
attempt that is found wanting after its pass costs one more. Memory is `O(m**2)` in every case.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.landmark_basis import LandmarkBasis, RawValues, forced_values
from dml._kernels.landmarks import total_weight
from dml._kernels.rounding import RoundingError, require_resolved
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.linear_model._ridge.systems import GramSystem
from dml.linear_model._shared.held_out_moments import trusted_errors, with_held_out
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide, from_moments
from dml.linear_model.ridge import Ridge
from dml.numerics.arrays import EPS64, FLOAT32, FLOAT64, Array, Values
from dml.numerics.definite import cholesky, solve_factored
from dml.solvers.precision import Precision

# A condition number below this is harmless in float64, and is not worth a closer estimate.
_GOOD_CONDITION = 1e8
# What float32 may do to an exact fit's predictions, as a share of the residuals.
_FLOAT32_ERROR = 1e-4
# What rounding may add to the sum of squared residuals, as a share of it.
_TOLERANCE = 1e-5
# What rounding may do to a polynomial's predictions, as a share of the target's deviation.
_POLYNOMIAL_ERROR = 1e-3
# An attempt usually meets that tolerance if the least eigenvalue is this many times `RawValues.resolution`.
_MARGINS = {Precision.FLOAT32: 2.5, Precision.FLOAT64: 0.01}


class DualSystem:
    """`(K + alpha / weights) @ coef = y`, for many penalties."""

    def __init__(self, kernel: KernelFunction, rows: Values, y: Array, weights: Array | None) -> None:
        self._kernel, self._rows, self._weighted = kernel, rows, weights is not None
        self._roots = np.ones((len(y), 1)) if weights is None else np.sqrt(weights)[:, None]
        self._right = self._roots * y
        self._system: GramSystem | None = None

    def solve(self, alphas: Array, reuse: bool) -> Array:
        """One penalty for each target. `reuse` keeps factors, and is for definite kernels only."""
        coef = np.empty(self._right.shape)
        for alpha in np.unique(alphas).tolist():
            values = self._in_float32(alpha)
            values = self._in_float64(alpha, reuse) if values is None else values
            coef[:, alphas == alpha] = values[:, alphas == alpha]
        return self._roots * coef

    def _matrix_in(self, dtype: np.dtype) -> Array:
        matrix = self._kernel(self._rows, self._rows, dtype)
        if self._weighted:
            matrix *= self._roots
            matrix *= self._roots.T
        return matrix

    @cached_property
    def _matrix(self) -> Array:
        return self._matrix_in(FLOAT64)

    def _in_float32(self, alpha: float) -> Array | None:
        """None unless the penalty is so much larger than float32 rounding that it hides it."""
        rounding = float(np.finfo(FLOAT32).eps) * len(self._roots) ** 0.5 * self._roots.max() ** 2
        if not self._kernel.worth_float32(self._rows):
            return None
        safe = 1e-20 < rounding < _FLOAT32_ERROR * alpha < 1e20
        log = log_taken if safe else log_rejected
        log("KernelRidge", "float32", f"rounding of {rounding:.2g}, against alpha={alpha:g}")
        if not safe:
            return None
        matrix = self._matrix_in(FLOAT32)
        matrix.flat[:: len(matrix) + 1] += alpha
        # Targets are scaled to at most one, so that they neither overflow nor underflow in float32.
        scales = np.maximum(np.abs(self._right).max(axis=0), np.finfo(FLOAT64).tiny)
        _, values, failed = lapack.sposv(matrix.T, self._right / scales, lower=True, overwrite_a=True)
        return None if failed else values * scales

    def _in_float64(self, alpha: float, reuse: bool) -> Array:
        diagonal = np.maximum(np.abs(np.diag(self._matrix)), np.finfo(FLOAT64).tiny)
        system = self._system or GramSystem(self._matrix, self._right, diagonal, _GOOD_CONDITION)
        self._system = system if reuse else None
        values, condition = system.solve(alpha)
        if condition < 1 / EPS64 and self._holds(values, alpha):
            return values
        del system
        self._system = None
        require_resolved(self._kernel, self._rows, alpha / np.square(self._roots).sum(), len(diagonal))
        shifted = self._matrix.copy()
        shifted.flat[:: len(shifted) + 1] += alpha
        return scipy.linalg.lstsq(shifted.T, self._right, len(shifted) * EPS64, overwrite_a=True)[0]

    def _holds(self, values: Array, alpha: float) -> bool:
        """Whether a polynomial's large values, times the coefficients, still add up to the targets."""
        if not self._kernel.polynomial:
            return True
        unit = self._roots / np.linalg.norm(self._roots)
        missed, varying, whole = np.linalg.norm(
            [
                self._right - self._matrix @ values - alpha * values,
                self._right - unit @ (unit.T @ self._right),
                self._right,
            ],
            axis=1,
        )
        return bool((missed <= _POLYNOMIAL_ERROR * varying + EPS64**0.5 * whole).all())


def on_landmarks(
    basis: LandmarkBasis, X: Matrix, y: Array, sample: Sample, alphas: Array, held_out: Sequence[Sample] = ()
) -> Solver[tuple[Array, Sequence[Array | None]]]:
    """The coefficients, and the squared errors on `held_out` as `Regressor._fitting_with_errors` has them."""
    if basis.kernel.polynomial:
        require_resolved(basis.kernel, basis.rows, alphas.min() / total_weight(X, sample), basis.roundings)
    if found := (yield from _from_raw_values(basis, X, y, sample, alphas, held_out)):
        return found
    log_taken("KernelRidge", "whitened kernel values", f"{basis.whitening.shape[1]:,} directions")
    ridge = Ridge(alphas, fit_intercept=False)
    errors = yield from ridge._fitting_with_errors(basis.features(X), y, sample, Meter(), held_out)
    # A far row that is no landmark shows only here.
    if basis.kernel.polynomial and (ridge.report_.error_estimate or 0) > 10 * _POLYNOMIAL_ERROR:
        raise RoundingError("a far row")
    return basis.whitening @ np.atleast_2d(ridge.coef_).T, errors


def _from_raw_values(
    basis: LandmarkBasis, X: Matrix, y: Array, sample: Sample, alphas: Array, held_out: Sequence[Sample]
) -> Solver[tuple[Array, list[Array | None]] | None]:
    """Solve `(K'K + alpha * basis.matrix()) @ coef = K'y`; or None, if rounding would spoil that."""
    values = basis.eigenvalues
    # Where many directions are only rounding, the others are few enough to normalise row by row.
    if values[0] < 0 or np.count_nonzero(values) < 0.9 * len(values):
        reason = f"{np.count_nonzero(values > 0):,} of {len(values):,} eigenvalues are above rounding"
        log_rejected("KernelRidge", "raw kernel values", reason)
        return None
    for raw in basis.raw_values(X, centred=False):
        # The choice does not depend on the penalty, so the candidates of a search share their work.
        least = values[values > 0][0]
        needed = 0 if forced_values() == "raw" else _MARGINS[raw.precision] * raw.resolution
        log = log_rejected if least < needed else log_taken
        reason = f"the least eigenvalue is {least:.2g}, against {needed:.2g} needed"
        log("KernelRidge", f"raw kernel values in {raw.precision}", reason)
        if least < needed:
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
    jitter = raw.rounding * moments.sum_of_squares[: moments.n_features]
    coef = np.empty(moments.cross.shape)
    for alpha in np.unique(alphas).tolist():
        targets = alphas == alpha
        factor = cholesky(moments.gram + alpha * basis.matrix(), jitter)
        if factor is None:
            return None, False
        cross = moments.cross[:, targets]
        first = solve_factored(factor, cross)
        perturbation = jitter[:, None] * first
        correction = solve_factored(factor, perturbation)
        residuals = moments.target_squares[targets] - np.sum(
            first * (2 * cross - moments.gram @ first), axis=0
        )
        if not (np.sum(perturbation * correction, axis=0) <= _TOLERANCE * residuals).all():
            return None, False
        coef[:, targets] = first + correction
    return coef, True
