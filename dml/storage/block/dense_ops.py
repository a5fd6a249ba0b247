"""The longer of `Block`'s default operations, on NumPy arrays."""

import numpy as np

from dml.numerics.arrays import FLOAT64, Array, exact_dtype
from dml.numerics.shifting import shift_columns
from dml.storage.workspace import Workspace

_SAMPLED_ROWS = 16
# Values are squared this many at a time, so that the squares stay in the cache.
_STRIP_CELLS = 131_072
# The most rows that are summed in the values' own type, which bounds the rounding error in float32.
_SUMMED_ROWS = 512


def for_blas(values: Array, workspace: Workspace) -> Array:
    """The values in a type and layout that BLAS takes, copied only if need be."""
    if values.dtype.char in "fd" and values.itemsize in values.strides and min(values.strides) > 0:
        return values
    copy = workspace.array("contiguous", values.shape, exact_dtype(values.dtype))
    copy[...] = values
    return copy


def column_squares(values: Array, weights: Array) -> Array:
    """`weights @ values**2` in float64."""
    totals = np.zeros((len(weights), values.shape[1]))
    if (weights == 1).all():
        for top in range(0, len(values), _SUMMED_ROWS):
            strip = values[top : top + _SUMMED_ROWS]
            totals += np.einsum("ij,ij->j", strip, strip)
        return totals
    width = 4096 if values.strides[1] <= values.strides[0] else max(_STRIP_CELLS // len(values), 1)
    height = _STRIP_CELLS // min(width, values.shape[1])
    for left in range(0, values.shape[1], width):
        for top in range(0, len(values), height):
            strip = np.square(values[top : top + height, left : left + width])
            totals[:, left : left + width] += weights[:, top : top + height] @ strip
    return totals


def centre_cancels(values: Array, centre: Array) -> bool:
    """Whether `values @ right - centre @ right` may lose digits. Few rows are not worth the check."""
    if len(values) < 32 * _SAMPLED_ROWS:
        return True
    # A centre that is smaller than most distances from it, in every column, cancels no digits.
    rows = values[:: len(values) // _SAMPLED_ROWS]
    with np.errstate(invalid="ignore", over="ignore"):
        outside = np.count_nonzero(np.abs(rows - centre) >= np.abs(centre), axis=0)
    return not (2 * outside > len(rows)).all()


def shifted(
    values: Array, shift: Array, factors: Array, dtype: np.dtype, workspace: Workspace
) -> tuple[Array, Array, Array]:
    """`factors[:, None] * (values - shift)` in the workspace, and the sums of `shift_columns`."""
    # The kernels take contiguous values, and are compiled for the common types only.
    kind = values.dtype if values.dtype.char in "fdb" else np.result_type(values.dtype, dtype)
    kind = kind if kind.itemsize <= 8 else FLOAT64
    if kind != values.dtype or not (values.flags.forc and values.flags.aligned):
        copy = _buffer_like(values, "contiguous", kind, workspace)
        copy[...] = values
        values = copy
    out = _buffer_like(values, "shifted", dtype, workspace)
    return out, *shift_columns(values, shift, factors, out)


def _buffer_like(values: Array, name: str, dtype: np.dtype, workspace: Workspace) -> Array:
    if values.strides[0] < values.strides[1] and not values.flags.c_contiguous:
        return workspace.array(name, values.shape[::-1], dtype).T
    return workspace.array(name, values.shape, dtype)
