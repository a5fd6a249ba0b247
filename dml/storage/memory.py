"""A NumPy array or SciPy sparse matrix in this process."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dml.numerics.arrays import Array, Values, exact_dtype
from dml.storage.checks import real_dtype
from dml.storage.source import Reading, Source, Tile
from dml.storage.tiles import as_scipy, canonical, dense_tile, is_sparse, part_of

TILE_BYTES = 16 * 2**20
_LEAST_TILE_BYTES = 6 * 2**20


class MemorySource(Source):
    """Panels of `values`, cut along `axis` (by default rows, and columns for CSC).

    A vector is one column; dimensions after the first are flattened. `values` is never changed,
    and a dense array is never copied whole.
    """

    in_memory = True

    def __init__(self, values: Any, axis: int | None = None) -> None:
        self.stored_ndim = values.ndim
        self.dtype = real_dtype(values.dtype, "the array")
        shape = values.shape[0], math.prod(values.shape[1:])
        if isinstance(values, np.ndarray):
            self._axis = axis or 0
            if isinstance(values, np.ma.MaskedArray):
                self.dtype = exact_dtype(self.dtype)
            else:
                values = np.asarray(values)
            if values.ndim != 2 and _flattens_in_place(values, shape):
                values = values.reshape(shape)
            # An array of less than two full tiles is cut about in half, so that a second thread has work.
            tile_bytes = min(TILE_BYTES, max(values.nbytes * 9 // 16, _LEAST_TILE_BYTES))
            step = max(tile_bytes // max(shape[1 - self._axis] * self.dtype.itemsize, 1), 1)
            cuts = np.array([*range(0, shape[self._axis], step), shape[self._axis]])
        else:
            values = canonical(values)
            self._axis = int(values.format == "csc") if axis is None else axis
            values = values.tocsc() if self._axis else values.tocsr()
            self.density = values.nnz / max(shape[0] * shape[1], 1)
            cuts = _sparse_cuts(values)
        whole = np.array([0, shape[1 - self._axis]])
        self.edges = (whole, cuts) if self._axis else (cuts, whole)
        self._values = values
        self._other: MemorySource | None = None

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        cuts = self.edges[self._axis]
        panel = self._dense_panel if self.density is None else self._sparse_panel
        return [panel(int(cuts[tile[self._axis]]), int(cuts[tile[self._axis] + 1])) for tile in tiles]

    def identity(self) -> Any:
        return self._values

    def in_panels(self, axis: int) -> Source:
        if len(self.edges[1 - axis]) == 2 and (axis == self._axis or self.density is None):
            return self
        if self._other is None:
            self._other = MemorySource(self._values, axis)
            self._other.stored_ndim = self.stored_ndim
        return self._other

    def _dense_panel(self, start: int, stop: int) -> Array:
        values = self._values
        if self._axis == 0:
            panel = values[start:stop].reshape(stop - start, -1)
        elif values.ndim == 2:
            panel = values[:, start:stop]
        else:
            panel = values[:, *np.unravel_index(np.arange(start, stop), values.shape[1:])]
        return dense_tile(panel, self.dtype)

    def _sparse_panel(self, start: int, stop: int) -> Values:
        parts = [slice(0, length) for length in self.shape]
        parts[self._axis] = slice(start, stop)
        return part_of(self._values, *parts)


def as_numbers(data: Any) -> Any:
    """Lists and other array-likes as a NumPy array; arrays and sparse matrices as they are."""
    if is_sparse(data):
        return as_scipy(data)
    values = np.asanyarray(data)
    if values.dtype.kind != "O":
        return values
    if values.ndim == 0:
        raise TypeError(
            f"Cannot read a matrix from {type(data).__name__}. Pass a path or URL of a Zarr store, "
            "or a Zarr, Dask, xarray, NumPy, pandas or SciPy sparse object."
        )
    return values.astype(np.float64)


def _flattens_in_place(values: Array, shape: tuple[int, int]) -> bool:
    with suppress(ValueError):
        np.asarray(values).reshape(shape, copy=False)
        return True
    return False


def _sparse_cuts(matrix: Values) -> Array:
    """Edges along the compressed axis, with about TILE_BYTES between them."""
    length = len(matrix.indptr) - 1
    entry_bytes = matrix.data.itemsize + matrix.indices.itemsize
    bytes_before = matrix.indptr.astype(np.int64) * entry_bytes + 8 * np.arange(length + 1)
    cuts = np.searchsorted(bytes_before, np.arange(0, bytes_before[-1], TILE_BYTES))
    return np.unique(np.append(cuts, length))
