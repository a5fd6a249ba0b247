"""The principal axes of a kernel matrix, and the map that places new rows on them.

    maximise trace(V' H K H V) subject to V'V = I

`K` is the kernel among `n` rows, and `H = I - 11'/n` centres it; weights count as repeated rows. Exact kernel
PCA and classical scaling both come down to this. It reads no data and holds `O(n**2)` memory. A few axes of a
large matrix are found by Lanczos iteration (ARPACK), and otherwise by a dense decomposition.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse.linalg

from dml.numerics.arrays import EPS64, FLOAT64, Array
from dml.numerics.costs import EIGH_SECONDS, LANCZOS_SECONDS
from dml.numerics.spectra import component_signs, leading_eigenpairs

# Lanczos beats a full decomposition on a matrix with this many rows, and this many for each pair.
_LANCZOS_ROWS, _LANCZOS_ROWS_PER_PAIR = 200, 25


class KernelAxes(NamedTuple):
    """A row whose kernel values against the fitted rows are `k` lies at `k @ projection + offset`."""

    # In falling order. Those that are negative, or within rounding of zero, are zero, as are their axes.
    values: Array
    # Of shape (n_rows, count), with unit weighted length, and the largest entry of each column positive.
    vectors: Array
    projection: Array
    offset: Array

    @property
    def embedding(self) -> Array:
        """Where the fitted rows lie."""
        return self.vectors * np.sqrt(self.values)


def kernel_axes(
    kernel: Array, count: int, weights: Array | None = None, dtype: np.dtype = FLOAT64
) -> KernelAxes:
    """The `count` greatest eigenpairs of the symmetric `kernel`, double-centred. It may be indefinite.

    The work is done in `dtype`, and overwrites a C-ordered `kernel` of that type. Positive `weights` count as
    repeats of the rows. For classical scaling, pass `-distances**2 / 2`.
    """
    kernel = np.require(kernel, dtype, ["C", "W"])
    size, count = len(kernel), min(count, len(kernel))
    roots = np.ones(size) if weights is None else np.sqrt(weights)
    shares = roots**2 / (roots @ roots)
    means = kernel @ shares.astype(dtype)
    noise = max(8, size**0.5) * EPS64 * (roots @ roots) * np.abs(means).max()
    kernel -= means
    kernel -= (means - shares @ means).astype(dtype)[:, None]
    if weights is not None:
        kernel *= roots
        kernel *= roots[:, None]
    values, vectors = greatest_eigenpairs(kernel, count)
    values = np.where(values > max(noise, 1e-12 * values[0]), values.astype(FLOAT64), 0.0)
    vectors = vectors / roots[:, None]
    vectors *= component_signs(vectors.T)
    scales = np.divide(1.0, np.sqrt(values), out=np.zeros(count), where=values > 0)
    projection = roots[:, None] ** 2 * vectors * scales
    # This centres each new row's kernel values.
    projection -= np.outer(shares, projection.sum(axis=0))
    return KernelAxes(values, vectors, projection, -means @ projection)


def axes_matrices(size: int, count: int) -> int:
    """How many matrices `kernel_axes` and its caller hold. Many axes need LAPACK's copies."""
    return 2 if count <= size // _LANCZOS_ROWS_PER_PAIR else 5


def axes_seconds(size: int, count: int) -> float:
    if count <= size // _LANCZOS_ROWS_PER_PAIR:
        return min(LANCZOS_SECONDS * max(1, count / 20), EIGH_SECONDS * size) * size**2
    return EIGH_SECONDS * size**3


def greatest_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """As `leading_eigenpairs`, but a few pairs of a large matrix cost `O(size**2)`."""
    size = len(matrix)
    if size > max(_LANCZOS_ROWS, _LANCZOS_ROWS_PER_PAIR * count):
        # Products are bound by memory, and the symmetric one reads half the matrix.
        columns, symv = np.asfortranarray(matrix.T), scipy.linalg.get_blas_funcs("symv", [matrix])
        operator = scipy.sparse.linalg.LinearOperator(
            matrix.shape, lambda vector: symv(1.0, columns, vector), dtype=matrix.dtype
        )
        start = np.random.default_rng(0).uniform(-1, 1, size).astype(matrix.dtype)
        # It fails on a matrix of zeros, and stalls among eigenvalues that are only rounding.
        with suppress(scipy.sparse.linalg.ArpackError):
            values, vectors = scipy.sparse.linalg.eigsh(
                operator, count, which="LA", v0=start, ncv=max(2 * count + 1, 32), maxiter=60
            )
            return np.maximum(values[::-1], 0), vectors[:, ::-1]
    return leading_eigenpairs(matrix, count)
