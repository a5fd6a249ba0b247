"""Sources that change how another source's tiles are seen."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np

from dml.numerics.arrays import Array, Values
from dml.storage.encoding import Encoding
from dml.storage.memory import MemorySource
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading, Source, Tile

_LOADED_BYTES = 16 * 2**20


class Wrapper(Source):
    """A source whose every tile is made from tiles of `inner`."""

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

    def _inner_tiles(self, tile: Tile) -> list[Tile]:
        return [tile]

    def _behind(self, tiles: Sequence[Tile]) -> list[Tile]:
        return [inner for tile in tiles for inner in self._inner_tiles(tile)]

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        self.inner.expect(self._behind(tiles), ahead)

    def graph(self) -> Mapping[Any, Any]:
        return self.inner.graph()

    def upstream(self, tile: Tile) -> Sequence[Hashable]:
        return [key for inner in self._inner_tiles(tile) for key in self.inner.upstream(inner)]

    def inputs(self) -> Sequence[Source]:
        return [self.inner]

    def with_inputs(self, inputs: Sequence[Source]) -> "Wrapper":
        wrapper = copy(self)
        wrapper._wrap(*inputs)
        return wrapper

    def lines_read(self, axis: int) -> Array:
        return self.inner.lines_read(axis)

    def identity(self) -> Any:
        return type(self), {name: value for name, value in vars(self).items() if name != "_recut"}

    def locations(self) -> set[str]:
        return self.inner.locations()

    def in_panels(self, axis: int) -> Source:
        inner = self.inner.in_panels(axis)
        if inner is self.inner:
            return self
        if self._recut is None or self._recut.inner is not inner:
            self._recut = self.with_inputs([inner])
        return self._recut


class Transposed(Wrapper):
    """Rows as columns. Nothing is copied."""

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        self.edges = inner.edges[1], inner.edges[0]
        self.stored_ndim, self.is_raw = max(inner.stored_ndim, 2), inner.is_raw

    def _inner_tiles(self, tile: Tile) -> list[Tile]:
        return [(tile[1], tile[0])]

    def lines_read(self, axis: int) -> Array:
        return self.inner.lines_read(1 - axis)

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [values.T for values in self.inner.load(self._behind(tiles), reading)]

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
        stored = self.inner.load(self._behind(tiles), reading)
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


def _depth(source: Source) -> int:
    return max((1 + _depth(inner) for inner in source.inputs()), default=0)


def transposed(source: Source) -> Source:
    return source.inner if isinstance(source, Transposed) else Transposed(source)


def is_free_to_load(source: Source) -> bool:
    """Whether its tiles are mere windows on an array in memory."""
    return isinstance(source.inner if isinstance(source, Transposed) else source, MemorySource)


def cell_bytes(source: Source) -> float:
    return source.dtype.itemsize if source.density is None else source.density * (source.dtype.itemsize + 4)


def tile_bytes(source: Source) -> int:
    """The size of the largest tile."""
    cells = int(np.diff(source.edges[0]).max(initial=0)) * int(np.diff(source.edges[1]).max(initial=0))
    return int(cells * cell_bytes(source))


def held_bytes(source: Source, most: int = _LOADED_BYTES) -> int:
    """The bytes of `source`'s tiles that a wrapper holds beside its own, if it loads `most` at a time."""
    tile = tile_bytes(source)
    return max(tile, min(most, tile * (len(source.edges[0]) - 1) * (len(source.edges[1]) - 1)))
