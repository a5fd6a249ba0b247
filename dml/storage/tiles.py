"""Users' in-memory objects, brought to the forms that `Source.load` promises."""

from typing import Any

import numpy as np
import scipy.sparse

from dml.numerics.arrays import FLOAT64, Array, Values, exact_dtype
from dml.storage.naming.names import abridged

_NUMBERS_AS_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_PIECE_ENTRIES = 2**18


def dense_tile(values: Array, dtype: np.dtype) -> Array:
    """An aligned plain array of `dtype`, with NaN in masked cells. Copies only if it must."""
    if isinstance(values, np.ma.MaskedArray):
        tile = np.array(values.data, dtype)
        if np.ma.is_masked(values):
            tile[values.mask] = np.nan
        return tile
    if values.dtype == dtype and values.flags.aligned:
        return np.asarray(values)
    return np.array(values, dtype)


def is_sparse(data: Any) -> bool:
    """Whether `data` is a sparse array of SciPy or of pydata's `sparse`."""
    return hasattr(type(data), "asformat")


def as_scipy(matrix: Any) -> Any:
    if scipy.sparse.issparse(matrix):
        return matrix
    if matrix.fill_value != 0:
        raise ValueError(f"A sparse array's fill value must be 0, not {matrix.fill_value}.")
    return matrix.asformat("coo").reshape((matrix.shape[0], -1)).tocsr()


def canonical(matrix: Any) -> Values:
    """A CSR or CSC array with sorted indices and no duplicates. It may share `matrix`'s buffers."""
    if matrix.ndim == 1:
        matrix = matrix.reshape((-1, 1))
    if matrix.ndim != 2:
        raise ValueError(f"A sparse array must have 1 or 2 dimensions, not {matrix.ndim}.")
    # A new object, so that SciPy looks at the indices and does not trust a stale flag.
    result = scipy.sparse.csc_array(matrix) if matrix.format == "csc" else scipy.sparse.csr_array(matrix)
    if not _indices_increase(result):
        result = result.copy()
        result.sum_duplicates()
    return result


def _indices_increase(matrix: Values) -> bool:
    """As SciPy's `has_canonical_format`, which on short rows takes nearly as long as a product."""
    indices, starts = matrix.indices, matrix.indptr
    for first in range(1, matrix.nnz, _PIECE_ENTRIES):
        last = min(first + _PIECE_ENTRIES, matrix.nnz)
        rising = indices[first:last] > indices[first - 1 : last - 1]
        lines = slice(*starts.searchsorted(np.array([first, last], starts.dtype)))
        rising[np.subtract(starts[lines], first, dtype=np.intp)] = True
        if not rising.all():
            return False
    return True


def compressed(kind: type, shape: tuple[int, int], data: Array, indices: Array, starts: Array) -> Values:
    """A CSR or CSC array on these very buffers. SciPy's constructor would copy views of larger ones."""
    matrix = kind(shape, dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    return matrix


def csr_of(values: Array) -> Values:
    """Dense values as a CSR array. SciPy's constructor takes a detour through coordinates."""
    stored, index = values != 0, scipy.sparse.get_index_dtype(maxval=values.size)
    columns = np.tile(np.arange(values.shape[1], dtype=index), (len(values), 1))
    starts = np.append(0, np.cumsum(np.einsum("ij->i", stored, dtype=index))).astype(index)
    return compressed(scipy.sparse.csr_array, values.shape, values[stored], columns[stored], starts)


def conformed(values: Values, dtype: np.dtype, sparse: bool) -> Values:
    """Dense or sparse values as a tile of that type and kind. Copies only if it must."""
    if scipy.sparse.issparse(values):
        values = values.astype(dtype, copy=False)
        return values if sparse else values.toarray()
    return csr_of(dense_tile(values, dtype)) if sparse else dense_tile(values, dtype)


def part_of(values: Values, rows: slice, columns: slice) -> Values:
    """`values[rows, columns]`. Whole rows of CSR and whole columns of CSC share their entries."""
    shape = rows.stop - rows.start, columns.stop - columns.start
    if shape == values.shape:
        return values
    axis = {"csr": 0, "csc": 1}.get(getattr(values, "format", ""))
    if axis is None or shape[1 - axis] != values.shape[1 - axis]:
        return values[rows, columns]
    lines = (rows, columns)[axis]
    starts = values.indptr[lines.start : lines.stop + 1]
    entries = slice(starts[0], starts[-1])
    return compressed(type(values), shape, values.data[entries], values.indices[entries], starts - starts[0])


def frame_dtype(frame: Any) -> np.dtype:
    """The type that holds every column of a pandas frame. Columns that are not numbers are refused."""
    common = {dtype: _column_dtype(dtype) for dtype in set(frame.dtypes)}
    if any(dtype.kind not in "biuf" for dtype in common.values()):
        _check_columns(frame)
    return np.result_type(np.bool_, *(dtype if dtype.kind != "O" else FLOAT64 for dtype in common.values()))


def frame_values(frame: Any) -> Values:
    """A pandas frame's numbers, with NaN for missing ones; sparse if all its columns are."""
    import pandas as pd

    dtype = frame_dtype(frame)
    kinds = set(frame.dtypes)
    if kinds and all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
        return canonical(frame.sparse.to_coo())
    if all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in kinds):
        return frame.to_numpy(dtype)
    values = np.empty(frame.shape, dtype, order="F")
    for position, (_, column) in enumerate(frame.items()):
        present = column.notna().to_numpy()
        values[:, position] = np.nan
        values[present, position] = column[present].to_numpy(dtype)
    return values


def _column_dtype(dtype: Any) -> np.dtype:
    if isinstance(dtype, np.dtype):
        return dtype
    # Nullable, sparse and categorical columns, which may hold missing values.
    if hasattr(dtype, "categories"):
        dtype = dtype.categories.dtype
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    if not isinstance(plain, np.dtype):
        return np.dtype(str)
    return exact_dtype(plain) if plain.kind in "biuf" else plain


def _check_columns(frame: Any) -> None:
    from pandas.api.types import infer_dtype

    refused = []
    for name, column in frame.items():
        kind = _column_dtype(column.dtype).kind
        if kind == "c":
            raise ValueError(f"Complex data not supported: column {name!r} has dtype {column.dtype}.")
        if kind not in "biuf" and not (kind == "O" and infer_dtype(column) in _NUMBERS_AS_OBJECTS):
            refused.append(f"{name!r} ({column.dtype})")
    if refused:
        raise ValueError(
            f"These columns do not hold numbers: {abridged(refused, 10)}. "
            "Drop them, encode them, or make them the index."
        )
