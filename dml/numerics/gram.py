"""The cross-product `X.T @ X`, and the rounding error that it carries."""

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.numerics.jit import kernel

# The rows whose entries stay in cache while the kernel goes through their columns.
_SPARSE_ROWS = 2048


def cross_product(values: Values) -> Array:
    """`values.T @ values`, dense: in the type of dense values, and in float64 for sparse ones."""
    if not scipy.sparse.issparse(values):
        return values.T @ values
    rows = values.tocsr()
    upper = np.zeros((rows.shape[1], rows.shape[1]))
    data = rows.data.astype(FLOAT64, copy=False)
    _add_upper_triangle(rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), data, upper)
    upper += np.triu(upper, 1).T
    return upper


@kernel
def _add_upper_triangle(starts: Array, columns: Array, data: Array, out: Array) -> None:
    """Column by column, so that the row of `out` being added to stays in the first-level cache."""
    width = len(out)
    for top in range(0, len(starts) - 1, _SPARSE_ROWS):
        bottom = min(top + _SPARSE_ROWS, len(starts) - 1)
        ends = np.zeros(width + 1, np.int64)
        for entry in range(starts[top], starts[bottom]):
            ends[columns[entry] + 1] += 1
        for column in range(width):
            ends[column + 1] += ends[column]
        tails = np.empty((ends[width], 2), np.uint64)
        for row in range(top, bottom):
            for entry in range(starts[row], starts[row + 1]):
                slot = ends[columns[entry]]
                tails[slot, 0], tails[slot, 1] = entry, starts[row + 1]
                ends[columns[entry]] += 1
        first = 0
        for column in range(width):
            totals = out[column]
            for slot in range(first, ends[column]):
                value = data[tails[slot, 0]]
                for other in range(tails[slot, 0], tails[slot, 1]):
                    totals[columns[other]] += value * data[other]
            first = ends[column]


def gram_rounding(gram: Array, energy: Array, dtype: DTypeLike) -> float:
    """A level `r` such that rounding moves `v @ gram @ v` by at most `r * (v**2 @ energy + v @ gram @ v)`.

    `energy` is the diagonal as it went through the products, and `dtype` their type. The level is a
    high-probability bound: errors of separate entries add in quadrature, and grow with the correlations.
    """
    inverse = np.divide(1.0, energy, out=np.zeros(len(energy)), where=energy > 0)
    correlation = np.einsum("ij,ij,j->i", gram, gram, inverse) @ inverse / max(len(energy), 1)
    return float(np.finfo(dtype).eps * (32 + 4 * np.sqrt(correlation)))
