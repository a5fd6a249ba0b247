"""Leading eigenpairs of a Gram or of a triangular factor, with bounds on their errors."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dml.numerics.arrays import EPS64, Array
from dml.numerics.krylov import PROBES, BlockKrylov

# An error below this share of the largest eigenvalue is float64 rounding, which no route can remove.
_ROUNDING_OF_LARGEST = 1e-13
# The order of a Gram whose full decomposition is worth avoiding, and the steps to try instead.
_LARGE, _FEWEST_STEPS, _MOST_STEPS = 900, 6, 12


class Spectrum(NamedTuple):
    """Eigenvalues in falling order, eigenvectors as columns, and absolute bounds on the values' errors."""

    values: Array
    vectors: Array
    errors: Array

    def leading(self, count: int) -> "Spectrum":
        return Spectrum(self.values[:count], self.vectors[:, :count], self.errors[:count])

    def of_rank(self, rank: int) -> "Spectrum":
        """The same, given that the values past `rank` are exactly zero."""
        live = np.arange(len(self.values)) < rank
        return Spectrum(self.values * live, self.vectors, np.where(live, self.errors, 0.0))

    def relative_error(self, tol: float | None = None) -> float:
        """The largest relative error. With `tol`, values that miss it only by rounding do not count."""
        counted = self.errors > 0
        if tol is not None:
            counted &= (self.errors <= tol * self.values) | (
                self.errors > _ROUNDING_OF_LARGEST * self.values[0]
            )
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
    _, singular, rows = np.linalg.svd(np.pad(factor, ((0, missing_rows), (0, 0))), full_matrices=False)
    singular, error = singular[:count], 32 * EPS64 * singular[0]
    return Spectrum(singular**2, rows[:count].T, error * (2 * singular + error))


def component_signs(components: Array) -> Array:
    """For each row, the sign that makes its largest entry positive, as in scikit-learn."""
    return np.where(components.max(axis=1) >= -components.min(axis=1), 1.0, -1.0)
