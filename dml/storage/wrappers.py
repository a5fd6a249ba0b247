"""Sources that change how another source's tiles are seen."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from dml.numerics.arrays import Array, Values
from dml.storage.encoding import Encoding
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading, Source, Tile

_BATCH_BYTES = 16 * 2**20


class Wrapper(Source):
    """A source whose every tile is made from one tile of `inner`."""

    def __init__(self, inner: Source) -> None:
        self._wrap(inner)

    def _wrap(self, inner: Source) -> None:
        """Set everything that follows from `inner`."""
        self.inner = inner
        self.edges = inner.edges
        self.dtype = inner.dtype
        self.density = inner.density
        self.in_memory = inner.in_memory
        self.streamed = inner.streamed
        self.is_remote = inner.is_remote
        self.load_overhead = inner.load_overhead
        self.stored_ndim = inner.stored_ndim
        self._recut: Wrapper | None = None

    def _inner_tile(self, tile: Tile) -> Tile:
        return tile

    def _load_inner(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return self.inner.load([self._inner_tile(tile) for tile in tiles], reading)

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        self.inner.expect([self._inner_tile(tile) for tile in tiles], ahead)

    def graph(self) -> Mapping[Any, Any]:
        return self.inner.graph()

    def upstream(self, tile: Tile) -> Hashable | None:
        return self.inner.upstream(self._inner_tile(tile))

    def identity(self) -> Any:
        return type(self), {name: value for name, value in vars(self).items() if name != "_recut"}

    def locations(self) -> set[str]:
        return self.inner.locations()

    def in_panels(self, axis: int) -> Source:
        inner = self.inner.in_panels(axis)
        if inner is self.inner:
            return self
        if self._recut is None or self._recut.inner is not inner:
            recut = copy(self)
            recut._wrap(inner)
            self._recut = recut
        return self._recut


class Transposed(Wrapper):
    """Rows as columns. Nothing is copied."""

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        self.edges = inner.edges[1], inner.edges[0]
        self.stored_ndim = max(inner.stored_ndim, 2)

    def _inner_tile(self, tile: Tile) -> Tile:
        return tile[1], tile[0]

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [values.T for values in self._load_inner(tiles, reading)]

    def in_panels(self, axis: int) -> Source:
        return super().in_panels(1 - axis)


class Decoded(Wrapper):
    """The values that stored numbers stand for: NaN for the missing ones, and the others unpacked."""

    def __init__(self, inner: Source, encoding: Encoding) -> None:
        if inner.density is not None and 0 in encoding.missing:
            raise ValueError("missing_value=0 would make a sparse matrix dense. Pass a dense array instead.")
        self._encoding = encoding
        super().__init__(inner)

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        self.dtype = self._encoding.decoded_dtype(inner.dtype)
        self.load_overhead += held_bytes(inner)

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        stored = self._load_inner(tiles, reading)
        if self.density is not None:
            return [self._decode_sparse(values) for values in stored]
        # Nested wrappers share the workspace, so each has a buffer of its own.
        name = ("decoded", _depth(self))
        buffer = reading.workspace.array(name, (sum(values.size for values in stored),), self.dtype)
        decoded, start = [], 0
        for values in stored:
            by_column = values.strides[0] < values.strides[1]
            out = buffer[start : start + values.size].reshape(values.shape, order="F" if by_column else "C")
            decoded.append(self._encoding.decode(values, out))
            start += values.size
        return decoded

    def _decode_sparse(self, values: Values) -> Values:
        data = self._encoding.decode(values.data, np.empty(len(values.data), self.dtype))
        return type(values)((data, values.indices, values.indptr), shape=values.shape)


class SelectedRows(Wrapper):
    """The rows with these ascending numbers. Tiles that hold none of them are never read."""

    def __init__(self, inner: Source, rows: Array) -> None:
        rows = np.asarray(rows)
        if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise TypeError("Rows are selected by a vector of row numbers.")
        self._rows = rows = rows.astype(np.int64, copy=False)
        if rows.size and (rows[0] < 0 or rows[-1] >= inner.shape[0] or (rows[1:] < rows[:-1]).any()):
            raise ValueError(f"Selected rows must ascend, from 0 to at most {inner.shape[0] - 1:,}.")
        super().__init__(inner)

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        selected_before = np.searchsorted(self._rows, inner.edges[0])
        self._tile_rows = np.flatnonzero(np.diff(selected_before))
        self.edges = np.append(selected_before[self._tile_rows], len(self._rows)), inner.edges[1]
        self.load_overhead += held_bytes(inner)

    def _inner_tile(self, tile: Tile) -> Tile:
        return int(self._tile_rows[tile[0]]), tile[1]

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        # A few rows from each of many tiles can be asked for at once, so the whole tiles come in batches.
        batch = max(_BATCH_BYTES // max(tile_bytes(self.inner), 1), 1)
        selected = []
        for start in range(0, len(tiles), batch):
            some = tiles[start : start + batch]
            for (i, _), values in zip(some, self._load_inner(some, reading), strict=True):
                rows = self._rows[self.edges[0][i] : self.edges[0][i + 1]]
                part = values[rows - self.inner.edges[0][self._tile_rows[i]]]
                if self.density is not None:
                    part.sort_indices()
                selected.append(part)
        return selected


def _depth(source: Source) -> int:
    return 1 + _depth(source.inner) if isinstance(source, Wrapper) else 0


def tile_bytes(source: Source) -> int:
    """The size of the largest tile."""
    cells = int(np.diff(source.edges[0]).max(initial=0)) * int(np.diff(source.edges[1]).max(initial=0))
    if source.density is None:
        return cells * source.dtype.itemsize
    return int(cells * source.density * (source.dtype.itemsize + 4))


def held_bytes(source: Source) -> int:
    """The bytes of `source`'s tiles that a wrapper holds beside its own."""
    tile = tile_bytes(source)
    return max(tile, min(_BATCH_BYTES, tile * (len(source.edges[0]) - 1) * (len(source.edges[1]) - 1)))
