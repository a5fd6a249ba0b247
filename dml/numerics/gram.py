"""The cross-product `X.T @ X`, and the rounding error that it carries."""

from itertools import pairwise

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.numerics.intrinsics import prefetch
from dml.numerics.jit import kernel

# About as many entries as stay in cache while the kernel goes through their columns.
_SLAB_ENTRIES = 200_000
_MIRRORED = 32


def cross_product(values: Values) -> Array:
    """`values.T @ values`, dense: in the type of dense values, and in float64 for sparse ones."""
    if not scipy.sparse.issparse(values):
        return values.T @ values
    return add_sparse_cross_product(np.zeros((values.shape[1],) * 2), values)


def add_sparse_cross_product(total: Array, values: Values) -> Array:
    """Add `values.T @ values` to the symmetric float64 `total`, in place if that is C-ordered."""
    rows, total = values.tocsr(), np.require(total, FLOAT64, ["C", "A", "W"])
    # Each slab goes over all of `total`, so a large one takes larger slabs.
    entries = max(_SLAB_ENTRIES, total.size // 20)
    cuts = np.searchsorted(rows.indptr, np.arange(0, rows.nnz, entries)).tolist()
    for top, bottom in pairwise([*cuts, rows.shape[0]]):
        starts = rows.indptr[top : bottom + 1]
        slab = slice(starts[0], starts[-1])
        # Narrow indices leave more room in the cache.
        columns = rows.indices[slab].astype(np.uint16 if len(total) <= 2**16 else np.uint32)
        data = np.require(rows.data[slab], FLOAT64, ["C", "A", "W"])
        _add_upper_triangle((starts - starts[0]).astype(np.uint64), columns, data, total)
    _mirror_upper_triangle(total)
    return total


@kernel
def _add_upper_triangle(starts: Array, columns: Array, data: Array, out: Array) -> None:
    """Column by column, so that the row of `out` being added to stays in the first-level cache."""
    ends = np.zeros(len(out) + 1, np.uint32)
    for column in columns:
        ends[column + 1] += 1
    for column in range(len(out)):
        ends[column + 1] += ends[column]
    # For each entry, in the order of the columns: its place, and the end of its row.
    tails = np.zeros((len(columns) + 2, 2), np.uint32)
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            slot = ends[columns[entry]]
            tails[slot, 0], tails[slot, 1] = entry, starts[row + 1]
            ends[columns[entry]] += 1
    first, data_address, columns_address = (
        np.uint64(0),
        np.uint64(data.ctypes.data),
        np.uint64(columns.ctypes.data),
    )
    for column in range(len(out)):
        totals = out[column]
        for slot in range(first, np.uint64(ends[column])):
            ahead = np.uint64(tails[slot + np.uint64(2), 0])
            for line in range(4):
                prefetch(data_address + np.uint64(8) * ahead + np.uint64(64 * line))
            for line in range(2):
                prefetch(columns_address + np.uint64(columns.itemsize) * ahead + np.uint64(64 * line))
            value = data[tails[slot, 0]]
            for other in range(np.uint64(tails[slot, 0]), np.uint64(tails[slot, 1])):
                totals[columns[other]] += value * data[other]
        first = np.uint64(ends[column])


@kernel
def _mirror_upper_triangle(out: Array) -> None:
    for top in range(0, len(out), _MIRRORED):
        for j in range(top, len(out)):
            for i in range(top, min(top + _MIRRORED, j)):
                out[j, i] = out[i, j]


def projected_out(gram: Array, direction: Array, length: float = 0.0) -> Array:
    """A new Gram, in which the unit vector `direction` is an eigenvector with the value `length`."""
    along = gram @ direction
    along -= (along @ direction + length) / 2 * direction
    out = np.column_stack([along, direction]) @ -np.stack([direction, along])
    out += gram
    return out


def gram_rounding(gram: Array, raw_squares: Array, dtype: DTypeLike) -> float:
    """An `r` such that rounding moves `q = v @ gram @ v` by at most `r * (v**2 @ raw_squares + q)`.

    `raw_squares` holds the columns' sums of squares as they were multiplied, before any correction for their
    means, and `dtype` is the type of the products. The bound holds with high probability, not always:
    errors of separate entries add in quadrature, and grow with the correlations.
    """
    inverse = np.divide(1.0, raw_squares, out=np.zeros(len(raw_squares)), where=raw_squares > 0)
    correlation = np.einsum("ij,ij,j->i", gram, gram, inverse) @ inverse / max(len(raw_squares), 1)
    return float(np.finfo(dtype).eps * (32 + 4 * np.sqrt(correlation)))
