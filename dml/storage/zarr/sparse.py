"""A CSR or CSC matrix in AnnData's layout, as panels along its compressed axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import zarr

from dml.numerics.arrays import Array, Values
from dml.storage.checks import check_fits_machine, real_dtype
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading, Source, Tile
from dml.storage.tiles import compressed
from dml.storage.versions import Version
from dml.storage.zarr.array import refuses_absent
from dml.storage.zarr.chunks import Chunks
from dml.storage.zarr.location import Node, ZarrPath

_KINDS = {"csr_matrix": scipy.sparse.csr_array, "csc_matrix": scipy.sparse.csc_array}
# More than half a region, so that the engine does not join two tiles by copying them.
_TILE_ENTRIES = 1_500_000


def is_sparse_group(node: Node | None) -> bool:
    return isinstance(node, zarr.Group) and str(node.attrs.get("encoding-type")) in _KINDS


class _Vector:
    """Any stretch of a stored vector."""

    def __init__(self, place: ZarrPath, is_all_fill: bool = False) -> None:
        array = place.node()
        if not isinstance(array, zarr.Array) or array.ndim != 1:
            raise ValueError(f"The sparse matrix is incomplete: there is no vector at {place}.")
        self.length, self.dtype = array.shape[0], real_dtype(array.dtype, str(place))
        self.strict = not is_all_fill and refuses_absent(place, array, None)
        self.chunks = Chunks(place, array, self.dtype, self.strict)
        self.step = max(self.chunks.decoder.shape[0], 1)

    def numbers(self, start: int, stop: int) -> range:
        """The chunks that hold a stretch."""
        return range(start // self.step, (stop - 1) // self.step + 1) if stop > start else range(0)

    def read(self, start: int, stop: int, reading: Reading) -> Array:
        """A new array. Tiles end inside chunks, so the last chunk is kept for the task's next tile."""
        out, step = np.empty(stop - start, self.dtype), self.step
        if start == stop:
            return out
        wanted = self.numbers(start, stop)
        kept = reading.kept.pop(self, {})
        unread = [number for number in wanted if number not in kept]
        chunks = kept | dict(zip(unread, self.chunks.read([(i,) for i in unread], reading), strict=True))
        for number in wanted:
            part = chunks[number][max(start - number * step, 0) : stop - number * step]
            out[max(number * step - start, 0) :][: len(part)] = part
        reading.kept[self] = {wanted[-1]: chunks[wanted[-1]].copy()}
        return out


class SparseSource(Source):
    """Reads `indptr` at once. A tile is whole lines, which are the rows of CSR or the columns of CSC."""

    def __init__(self, place: ZarrPath, group: zarr.Group) -> None:
        self._place, self._kind = place, _KINDS[str(group.attrs["encoding-type"])]
        self._axis = axis = int(self._kind is scipy.sparse.csc_array)
        shape: Any = group.attrs.get("shape")
        if not isinstance(shape, list | tuple) or len(shape) != 2:
            raise ValueError(f"The sparse matrix at {place} has no shape attribute of two lengths.")
        self.is_remote = place.is_remote
        for name in ("data", "indices", "indptr"):
            place.child(name).expect_node()
        self._data, self._indices = (_Vector(place.child(name)) for name in ("data", "indices"))
        starts = self._read_starts(shape[axis])
        self.dtype = np.dtype(np.float32) if self._data.dtype == np.float16 else self._data.dtype

        step = max(self._data.step, self._indices.step)
        entries = step * -(-_TILE_ENTRIES // step)
        cuts = np.searchsorted(starts, np.arange(entries, starts[-1], entries), side="right") - 1
        cuts = np.unique(np.concatenate([[0], cuts, [shape[axis]]]))
        whole = np.array([0, shape[1 - axis]])
        self.edges = (whole, cuts) if axis else (cuts, whole)
        self._first_entries = starts[cuts]
        # These are sent to workers, so they take the smallest type that holds them.
        self._lengths = np.diff(starts).astype(np.min_scalar_type(np.diff(starts).max(initial=0)))
        self.density = self._planned_density()
        vectors = self._data, self._indices
        self.load_overhead = sum(
            (entries + 3 * v.step) * v.dtype.itemsize + v.chunks.overhead for v in vectors
        )
        self.load_overhead = min(self.load_overhead, 64 * self._data.length)

    def _read_starts(self, lines: int) -> Array:
        stored = _Vector(self._place.child("indptr"), is_all_fill=not self._data.length)
        if stored.dtype.kind not in "iu" or self._indices.dtype.kind not in "iu":
            raise self._damaged("indptr and indices must hold integers")
        if stored.length != lines + 1:
            raise self._damaged(f"indptr has {stored.length:,} values, but the shape needs {lines + 1:,}")
        check_fits_machine(2 * 8 * stored.length, f"{self._place}/indptr, of {stored.length:,} entries,")
        starts = stored.read(0, stored.length, Reading()).astype(np.int64, copy=False)
        if starts[0] != 0 or (np.diff(starts) < 0).any():
            raise self._damaged("indptr does not rise from 0")
        if not starts[-1] == self._data.length == self._indices.length:
            raise self._damaged(
                f"indptr counts {starts[-1]:,} entries, data has {self._data.length:,} "
                f"and indices has {self._indices.length:,}"
            )
        return starts

    def _planned_density(self) -> float:
        """Tiles hold about equally many entries, and the planner sizes them by their cells."""
        lines = np.diff(self.edges[self._axis])
        cells = np.maximum(lines, lines.max(initial=0) / 2) * self.shape[1 - self._axis]
        return float(np.max(np.diff(self._first_entries) / np.maximum(cells, 1), initial=0))

    def lines_read(self, axis: int) -> Array:
        """A tile of a few crowded lines counts as the many usual ones that hold its entries."""
        lines = super().lines_read(axis)
        if axis != self._axis or not self.density:
            return lines
        return np.maximum(lines, np.diff(self._first_entries) / (self.density * self.shape[1 - axis]))

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [self._panel(tile[self._axis], reading) for tile in tiles]

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        for tile in tiles:
            start, stop = self._first_entries[tile[self._axis] :][:2].tolist()
            for vector in (self._indices, self._data):
                vector.chunks.expect([(number,) for number in vector.numbers(start, stop)], ahead)

    def _panel(self, number: int, reading: Reading) -> Values:
        first, last = self.edges[self._axis][number : number + 2].tolist()
        start, stop = self._first_entries[number : number + 2].tolist()
        width = self.shape[1 - self._axis]
        indices = self._indices.read(start, stop, reading)
        if len(indices) and not 0 <= indices.min() <= indices.max() < width:
            entry = int(np.argmax((indices < 0) | (indices >= width)))
            raise self._damaged(
                f"indices[{start + entry:,}] is {indices[entry]:,}, outside 0 to {width - 1:,}"
            )
        index_type = np.int32 if max(width, stop - start) < 2**31 else np.int64
        starts = np.zeros(last - first + 1, index_type)
        np.cumsum(self._lengths[first:last], dtype=index_type, out=starts[1:])
        data = self._data.read(start, stop, reading).astype(self.dtype, copy=False)
        shape = (width, last - first) if self._axis else (last - first, width)
        panel = compressed(self._kind, shape, data, indices.astype(index_type, copy=False), starts)
        panel.sum_duplicates()
        return panel

    def _damaged(self, cause: str) -> OSError:
        return OSError(f"The sparse matrix at {self._place} is damaged or half-written: {cause}.")

    def identity(self) -> Any:
        return self._place, self._data.strict

    def versions(self) -> list[Version]:
        return [self._data.chunks.version, self._indices.chunks.version]

    def locations(self) -> set[str]:
        return self._place.locations()
