"""A Gram that is exact along a known subspace and sketched across it, at a fraction of the arithmetic.

With `P = I - B B'` for an orthonormal basis `B`, all of `X'X` but `P X'X P` follows from `X'(X B)`. That
last part is replaced by `P Z'Z P`, where `Z` adds the rows, with random signs, into a few buckets. An
eigenvector `u` near the subspace is hardly affected: only `|X P u|**2` is estimated, and for
any data its estimate has a relative standard deviation of at most `sqrt(2 / BUCKETS)`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import svds

from dml.numerics.arrays import Array, Values
from dml.numerics.hashing import random_bits
from dml.numerics.jit import kernel
from dml.numerics.summaries import GramTimes, Summary

BUCKETS = 1024
# Five standard deviations of the sketch's relative error.
_SKETCH_ERROR = 5 * np.sqrt(2 / BUCKETS)


class Sketch(NamedTuple):
    along: Array  # (X'X B)'
    buckets: Array  # Z
    # Single rows with their signs, which are kept exactly.
    rows: tuple[tuple[float, Array], ...] = ()

    def exact_rows(self) -> tuple[Array, Array]:
        signs, rows = zip(*self.rows, strict=True)
        return np.array(signs), np.array(rows)


@dataclass(frozen=True, eq=False)
class SketchedGram(Summary):
    """For dense rows, about the subspace that the columns of `vectors` span."""

    vectors: Array
    seed: int
    buckets: int = BUCKETS

    keeps_rows = True

    def of(self, values: Values, start: int) -> Sketch:
        return self.add(None, values, start)

    def add(self, total: Sketch | None, values: Values, start: int) -> Sketch:
        along = GramTimes(self.vectors).add(None if total is None else total.along, values, start)
        buckets = np.zeros((self.buckets, values.shape[1]), values.dtype) if total is None else total.buckets
        buckets = buckets.astype(np.result_type(buckets, values), copy=False)
        rows = np.arange(start, start + len(values))
        # Neighbouring rows, which are often alike, never share a bucket.
        offsets = (random_bits(self.seed, rows // self.buckets) >> np.uint64(32)).astype(np.int64)
        signs = 1 - 2 * (random_bits(self.seed + 1, rows) & np.uint64(1)).astype(values.dtype)
        _add_to_buckets(np.ascontiguousarray(values), (rows + offsets) % self.buckets, signs, buckets)
        return Sketch(along, buckets, () if total is None else total.rows)

    def add_row(self, total: Sketch, row: Array, sign: float = 1.0) -> Sketch:
        return total._replace(rows=(*total.rows, (sign, row)))

    def combine(self, first: Sketch, second: Sketch) -> Sketch:
        return Sketch(
            super().combine(first.along, second.along),
            first.buckets + second.buckets,
            first.rows + second.rows,
        )

    def nbytes(self, width: int) -> int:
        return width * self.buckets * self.vectors.itemsize + self.swept_bytes(width)

    def swept_bytes(self, width: int) -> int:
        return 8 * self.vectors.size

    def operations(self, width: int, density: float | None) -> float:
        return GramTimes(self.vectors).operations(width, density)

    def product(self, total: Sketch) -> tuple[Array, Array]:
        """What `GramTimes` would give, and rows `Z` whose `Z'Z` is on average at least `X'X`."""
        signs, rows = total.exact_rows()
        along = total.along + (signs[:, None] * (rows @ self.vectors)).T @ rows
        return along, np.concatenate([total.buckets, rows[signs > 0]], dtype=total.buckets.dtype)

    def gram(self, total: Sketch, multipliers: Array) -> tuple[Array, Array, Array]:
        """For `X * multipliers`: the estimate of its Gram, the basis `B`, and `Z P` for `sketch_errors`."""
        basis, triangle = np.linalg.qr(self.vectors / np.where(multipliers, multipliers, np.inf)[:, None])
        along = np.linalg.solve(triangle.T, total.along * multipliers)
        across = total.buckets * multipliers
        across -= (across @ basis) @ basis.T
        half = basis @ (along - 0.5 * (along @ basis) @ basis.T)
        signs, rows = total.exact_rows()
        rows = rows * multipliers
        return across.T @ across + half + half.T + (signs * rows.T) @ rows, basis, across


@kernel
def _add_to_buckets(values: Array, targets: Array, signs: Array, buckets: Array) -> None:
    for i in range(len(values)):
        bucket, sign = buckets[targets[i]], signs[i]
        for j in range(values.shape[1]):
            bucket[j] += sign * values[i, j]


def sketch_errors(values: Array, vectors: Array, across: Array) -> Array:
    """Bounds on the errors of the leading eigenvalues of a sketched Gram, to second order."""
    if not across.any():
        return np.zeros(len(values))
    outside = np.square(across @ vectors).sum(axis=0)
    (largest,) = svds(across, 1, tol=0.1, return_singular_vectors=False, rng=0)
    gaps = values - largest**2 / (1 - _SKETCH_ERROR)
    if gaps.min() <= 0:
        return np.full(len(values), np.inf)
    return (
        outside
        * (_SKETCH_ERROR + 2 * np.einsum("ij,ij->", across, across) / BUCKETS / gaps)
        / (1 - _SKETCH_ERROR)
    )


def width_for(values: Array, tail_squares: float, count: int, rows: int, tol: float) -> int | None:
    """The smallest subspace, in steps of 16, that should bring `count` eigenvalues well within `tol`.

    `values` are the leading eigenvalues of the Gram of `rows` rows, and `tail_squares` the sum of the
    squares of the rest. An eigenvector of so many rows tilts toward direction `j` by a squared angle of
    `values[i] * values[j] / (rows * (values[i] - values[j])**2)`.
    """
    for width in range(16 * (count // 16 + 1), len(values), 16):
        outside = (tail_squares + np.square(values[width:]).sum()) / rows
        gap = values[count - 1] - values[width]
        if gap > values[width] and _SKETCH_ERROR * outside <= 0.45 * tol * gap**2:
            return width
    return None
