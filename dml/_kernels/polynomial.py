"""The polynomial kernel of rows that lie far from the origin, without cancellation.

With `z = (sqrt(gamma) x, sqrt(coef0))` the kernel is `(z . z')**degree`. Far from the origin all the `z`
point almost the same way, so kernel values share their leading digits. Rounding them destroys the small
eigenvalues of their matrix, and a model's large coefficients of both signs then add up mostly rounding.

Write `z = a (e + s)`, where `e` is the landmarks' mean direction and the slope `s` is orthogonal to it. Then

    k(x, x') = u u' (1 + p(s . s')),    u = a**degree,    p(t) = (1 + t)**degree - 1.

The large part `u u'` has rank one and is handled apart. The small part `p` is a polynomial with no constant
term, so its rounding error is relative to itself.
"""

from dataclasses import dataclass
from math import comb

import numpy as np
import scipy.linalg

from dml.numerics.arrays import EPS64, FLOAT64, Array

# The split costs an SVD more than the plain kernel, so it must make the rounding this many times smaller.
_LEAST_GAIN = 16


@dataclass(frozen=True, eq=False)
class SplitPolynomial:
    """The kernel against dense landmarks. `direction` is `e`; `scales` and `slopes` are their `u` and `s`."""

    gamma: float
    coef0: float
    degree: int
    direction: Array
    scales: Array
    slopes: Array

    @staticmethod
    def of(landmarks: Array, gamma: float, coef0: float, degree: int) -> "SplitPolynomial | None":
        """None if the landmarks' directions differ enough for the plain kernel to be about as accurate."""
        with np.errstate(all="ignore"):
            direction = np.append(gamma**0.5 * landmarks.mean(axis=0, dtype=FLOAT64), coef0**0.5)
            direction /= np.linalg.norm(direction)
            scales, slopes = _split(landmarks, gamma, coef0, degree, direction)
            # NaN and overflow fail this test too, and are left for the plain kernel to report.
            gains = _LEAST_GAIN * degree * np.vdot(slopes, slopes) < len(slopes) and scales @ scales < np.inf
        return SplitPolynomial(gamma, coef0, degree, direction, scales, slopes) if gains else None

    def times(self, rows: Array, right: Array) -> Array:
        """`kernel(rows, landmarks) @ right`."""
        with np.errstate(all="ignore"):
            scales, slopes = _split(rows, self.gamma, self.coef0, self.degree, self.direction)
            scaled = self.scales[:, None] * right
            product = self._small_part(slopes) @ scaled
            product += scaled.sum(axis=0)
            product *= scales[:, None]
        return product

    def spectrum(self) -> tuple[Array, Array]:
        """The eigenvalues of the kernel among the landmarks, in rising order, and their eigenvectors."""
        values, vectors = np.linalg.eigh(self._small_part(self.slopes))
        kept = values > 8 * EPS64 * values[-1]
        # The SVD of this square root of the kernel loses half as many digits as decomposing the kernel would.
        root = np.column_stack([np.ones(len(values)), vectors[:, kept] * np.sqrt(values[kept])])
        root *= self.scales[:, None]
        del vectors
        # LAPACK works on the transpose in place.
        singular, transposed = scipy.linalg.svd(root.T, full_matrices=False, overwrite_a=True)[1:]
        # Float64 coefficients cannot express a direction that is smaller than one kernel value's rounding.
        count = np.count_nonzero(singular**2 > EPS64 * singular[0] ** 2 / len(root))
        return singular[:count][::-1] ** 2, transposed[:count][::-1].T

    def _small_part(self, slopes: Array) -> Array:
        """`p(slopes @ self.slopes.T)`, by Horner's rule."""
        products = slopes @ self.slopes.T
        total = products.copy()
        for power in range(self.degree - 1, 0, -1):
            total += comb(self.degree, power)
            total *= products
        return total


def _split(rows: Array, gamma: float, coef0: float, degree: int, direction: Array) -> tuple[Array, Array]:
    """Each row's `u` and `s`. A row that is orthogonal to `direction` has no finite slope."""
    lifted = np.full((len(rows), len(direction)), coef0**0.5)
    np.multiply(rows, gamma**0.5, out=lifted[:, :-1], dtype=FLOAT64)
    lengths = lifted @ direction
    lifted /= lengths[:, None]
    lifted -= direction
    return lengths**degree, lifted
