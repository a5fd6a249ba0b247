"""Leading eigenpairs of a Gram or of a triangular factor, with bounds on their errors."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dml.numerics.arrays import EPS64, Array
from dml.numerics.krylov import PROBES, BlockKrylov

# Shares of the largest eigenvalue that float64 rounding leaves of a zero: in a Gram, and in its factor.
_ZERO_IN_GRAM, _ZERO_IN_FACTOR = 1e-13, 1e-26
# A direction with less than this share of the smallest column's variance has none to speak of.
_ZERO_BESIDE_COLUMNS = 1e-6
# Columns whose lengths differ by this factor lose digits in an ordinary SVD.
_GRADED = 1e6
# The order of a Gram whose full decomposition is worth avoiding, and the steps to try instead.
_LARGE, _FEWEST_STEPS, _MOST_STEPS = 900, 6, 12


class Spectrum(NamedTuple):
    """Eigenvalues in falling order, eigenvectors as columns, and absolute bounds on the values' errors."""

    values: Array
    vectors: Array
    errors: Array
    # An error up to this is what rounding leaves of a value that is zero.
    negligible: float = 0.0

    def leading(self, count: int) -> "Spectrum":
        return Spectrum(self.values[:count], self.vectors[:, :count], self.errors[:count], self.negligible)

    def of_columns(self, squares: Array, rank: int) -> "Spectrum":
        """The same, given each column's sum of squares and that the values past `rank` are exactly zero."""
        live = np.arange(len(self.values)) < rank
        # Judged by the largest value alone, one huge column would excuse any error in all the others.
        negligible = np.clip(
            _ZERO_BESIDE_COLUMNS * squares[squares > 0].min(initial=np.inf),
            _ZERO_IN_FACTOR * self.values[0],
            _ZERO_IN_GRAM * self.values[0],
        )
        return Spectrum(self.values * live, self.vectors, np.where(live, self.errors, 0.0), float(negligible))

    def relative_error(self, tol: float | None = None) -> float:
        """The largest relative error. With `tol`, values that miss it only by rounding do not count."""
        counted = self.errors > 0
        if tol is not None:
            counted &= (self.errors <= tol * self.values) | (self.errors > self.negligible)
        with np.errstate(divide="ignore"):
            return float(np.max(self.errors[counted] / self.values[counted], initial=0.0))


def leading_eigenpairs(gram: Array, count: int) -> tuple[Array, Array]:
    size = len(gram)
    # SciPy can skip the unwanted pairs, but its BLAS threads compete with NumPy's for about 0.1 s.
    if size < _LARGE or count > size // 5:
        values, vectors = np.linalg.eigh(gram)
    else:
        values, vectors = scipy.linalg.eigh(
            gram, subset_by_index=(size - count, size - 1), check_finite=False
        )
    return np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count]


def gram_spectrum(
    gram: Array, count: int, raw_squares: Array, rounding: float, guess: Array | None = None
) -> Spectrum:
    """See `gram_rounding` for `raw_squares` and `rounding`. `guess` spans roughly the wanted vectors."""
    if guess is None:
        found = _iterated_pairs(gram, count, rounding) or leading_eigenpairs(gram, count)
        values, vectors, errors = *found, np.zeros(count)
    else:
        krylov = BlockKrylov(count, len(gram), guess.shape[1] + PROBES, 8, guess, 0)
        for _ in range(12):
            krylov.absorb(gram @ krylov.block)
            if (krylov.errors <= 1e-8 * krylov.values).all():
                break
        values, vectors, errors = krylov.values, krylov.vectors(), krylov.errors
    errors = errors + rounding * (raw_squares @ np.square(vectors) + values) + 16 * EPS64 * values[0]
    return Spectrum(values, vectors, errors)


def _iterated_pairs(gram: Array, count: int, rounding: float) -> tuple[Array, Array] | None:
    """A few pairs of a large Gram, as exact as its rounding allows; None if a decomposition is quicker."""
    width = 2 * count + 2 * PROBES
    steps = min(len(gram) // (3 * width), _MOST_STEPS)
    if len(gram) < _LARGE or steps < _FEWEST_STEPS:
        return None
    krylov = BlockKrylov(count, len(gram), width, steps, None, 0)
    for step in range(steps):
        krylov.absorb((krylov.block.T @ gram).T)
        values = krylov.values
        if (krylov.errors <= 1e-12 * values).all():
            vectors = krylov.vectors()
            residuals = np.linalg.norm((gram @ vectors - vectors * values) / (values[0] or 1.0), axis=0)
            if (residuals * values[0] <= rounding / 32 * values + 16 * EPS64 * values[0]).all():
                return values, vectors
        # The errors of a flat spectrum fall too slowly.
        elif step >= 2 and (krylov.errors > 10.0 ** (-12 * (step - 1) / steps) * values).any():
            break
    return None


def factor_spectrum(factor: Array, count: int) -> Spectrum:
    """The spectrum of `factor.T @ factor`. Singular values, not their squares, carry the rounding."""
    missing_rows = max(count - len(factor), 0)
    factor = np.pad(factor, ((0, missing_rows), (0, 0)))
    _, singular, rows = np.linalg.svd(factor, full_matrices=False)
    singular, vectors, scale = singular[:count], rows[:count].T, singular[0]
    lengths = np.linalg.norm(factor, axis=0)
    if scale > _GRADED * max(singular[-1], lengths[lengths > 0].min(initial=scale)):
        singular, vectors = _jacobi_pairs(factor, count)
        # Both QR and Jacobi's method disturb each column only in proportion to its own length.
        scale = np.minimum(scale, lengths @ np.abs(vectors))
    error = 32 * EPS64 * scale
    return Spectrum(singular**2, vectors, error * (2 * singular + error))


def _jacobi_pairs(factor: Array, count: int) -> tuple[Array, Array]:
    """Leading singular values and right vectors, as exact as if all columns had the same length."""
    tall = np.pad(factor, ((0, max(factor.shape[1] - len(factor), 0)), (0, 0)))
    singular, _, vectors, work, _, failure = scipy.linalg.lapack.dgejsv(tall, joba=0, jobu=3, jobr=0, jobt=0)
    if failure:
        raise np.linalg.LinAlgError("Jacobi's SVD did not converge")
    return singular[:count] * (work[0] / work[1]), vectors[:, :count]


def component_signs(components: Array) -> Array:
    """For each row, the sign that makes its largest entry positive, as in scikit-learn."""
    return np.where(components.max(axis=1) >= -components.min(axis=1), 1.0, -1.0)
