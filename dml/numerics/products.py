"""Multiply a block by a matrix, without converting or centring all of the block first."""

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.numerics.intrinsics import read_only
from dml.numerics.jit import kernel

# Rows are converted and centred in pieces that stay in cache, unless `right` is larger than that anyway.
_PIECE_CELLS = 65_536
# With more vectors than this, BLAS beats the kernel.
_FEW = 4


def multiply(
    values: Values,
    right: Array,
    out: Array | None = None,
    *,
    centre: Array | None = None,
    offset: Array | None = None,
) -> Array:
    """`(values - centre) @ right + offset`, summed in the type of `right`. `out` must be C-ordered.

    Sparse values take no centre. NaN and infinity pass silently into the result.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        out = np.empty((values.shape[0], right.shape[1]), right.dtype) if out is None else out
        start = np.zeros(right.shape[1], right.dtype) if offset is None else offset.astype(right.dtype)
        if scipy.sparse.issparse(values):
            np.add(values @ right, start, out=out, casting="same_kind")
        else:
            _dense_product(values, right, centre, start, out)
    return out


def _dense_product(values: Array, right: Array, centre: Array | None, start: Array, out: Array) -> None:
    few = right.shape[1] <= _FEW and abs(values.strides[0]) >= abs(values.strides[1])
    ready = centre is None and (_kernel_takes(values, right) if few else values.dtype == right.dtype)
    step = len(values) if ready else max(_PIECE_CELLS // max(values.shape[1], 1), 16 * right.shape[1])
    buffer = np.empty_like(values[: 0 if ready else step], right.dtype, order="C" if few else "K")
    if centre is not None and np.can_cast(values.dtype, right.dtype):
        # What rounding takes from the centre is subtracted from the product, so no digit is lost.
        rounded = np.nan_to_num(centre.astype(right.dtype))
        start, centre = start - (centre - rounded).astype(right.dtype) @ right, rounded
    vectors = read_only(right.T) if few else right
    for top in range(0, len(values), max(step, 1)):
        rows, part = values[top : top + step], out[top : top + step]
        if centre is not None:
            rows = np.subtract(rows, centre, out=buffer[: len(rows)], casting="same_kind")
        elif not ready:
            buffer[: len(rows)] = rows
            rows = buffer[: len(rows)]
        if few:
            _dots(read_only(rows), vectors, start, part)
        else:
            np.matmul(rows, right, out=part)
    if not few and start.any():
        out += start


def _kernel_takes(values: Array, right: Array) -> bool:
    fits = values.dtype in (np.float32, right.dtype)
    return fits and values.flags.c_contiguous and values.flags.aligned


@kernel
def _dots(rows: Array, vectors: Array, start: Array, out: Array) -> None:
    last = len(rows) - 1
    # Four rows share each load of a vector. At the end, the last row stands in for those that are missing.
    for i0 in range(0, len(rows), 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for k in range(len(vectors)):
            a = b = c = d = out.dtype.type(0)
            for j in range(rows.shape[1]):
                weight = vectors[k, j]
                a += rows[i0, j] * weight
                b += rows[i1, j] * weight
                c += rows[i2, j] * weight
                d += rows[i3, j] * weight
            first = start[k]
            out[i0, k], out[i1, k], out[i2, k], out[i3, k] = a + first, b + first, c + first, d + first
