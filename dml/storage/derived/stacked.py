"""Several sources as one, on top of each other or side by side."""

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from dml.numerics.arrays import FLOAT32, Array, Values
from dml.storage.derived.wrappers import cell_bytes, is_free_to_load, tile_bytes
from dml.storage.read_ahead import ReadAhead
from dml.storage.region import LoadedRegion, Region, stored_bytes, tiles_in
from dml.storage.source import Reading, Source, Tile
from dml.storage.tiles import conformed

# A mix of dense and sparse parts is sparse below this share of stored cells, as in scikit-learn.
_SPARSE_BELOW = 0.3
# Chunks are joined into tiles of up to this size, to reach edges that all parts have.
_JOINED_BYTES = 8_000_000


class Stacked(Source):
    """`parts` one after the other along `axis`, where each keeps its own edges.

    Across that axis they share one grid. A chunk that the grid cuts is read for each tile that it lies in,
    unless the engine puts a scratch copy in the place of its part.
    """

    def __init__(self, parts: Sequence[Source], axis: int, like: "Stacked | None" = None) -> None:
        """`like` is a stack of the same or more values, whose type and kind this one keeps."""
        self.parts, self.axis = list(parts), axis
        self.across = _shared_edges(parts, 1 - axis)
        self.starts = np.cumsum([0, *(part.shape[axis] for part in parts)])
        own = [np.unique(part.edges[axis])[:-1] for part in parts]
        along = np.concatenate([*map(np.add, own, self.starts), self.starts[-1:]])
        self.edges = (self.across, along) if axis else (along, self.across)
        self._part_of = np.repeat(np.arange(len(parts)), list(map(len, own)))

        self.dtype = np.result_type(*{part.dtype for part in parts}) if like is None else like.dtype
        densities = np.array([1.0 if part.density is None else part.density for part in parts])
        mean = float(np.average(densities, weights=np.diff(self.starts)))
        kinds = {part.density is not None for part in parts}
        if (kinds == {True} or mean < _SPARSE_BELOW) if like is None else like.density is not None:
            # Plans size every tile by the longest, which must cover the fullest.
            lengths = np.diff(along)
            self.density = max(mean, float((lengths * densities[self._part_of]).max() / lengths.max()))
            self.dtype = FLOAT32 if self.dtype == np.float16 else self.dtype
        self.in_memory = all(part.in_memory for part in parts)
        self.streamed = any(part.streamed for part in parts)
        self.is_remote = any(part.is_remote for part in parts)
        self.stored_ndim = max(1 + axis, *(part.stored_ndim for part in parts))
        self.load_overhead = max(map(self._overhead, parts))
        self._recut: dict[int, Source] = {}

    def times_read(self, part: Source) -> float:
        """How often a pass reads the average cell of `part`."""
        if is_free_to_load(part):
            return 1.0
        edges = part.edges[1 - self.axis]
        return float(self._loaded_lines(edges).sum() / edges[-1])

    def _loaded_lines(self, edges: Array) -> Array:
        """For each tile across the stack, the length of the tiles with those edges that it touches."""
        first = edges[np.searchsorted(edges, self.across[:-1], side="right") - 1]
        return edges[np.searchsorted(edges, self.across[1:])] - first

    def _overhead(self, part: Source) -> int:
        if is_free_to_load(part):
            return 0
        lines = self._loaded_lines(part.edges[1 - self.axis]).max()
        loaded = int(lines * np.diff(part.edges[self.axis]).max() * cell_bytes(part))
        return part.load_overhead + loaded * (1 if self._is_as_stored(part) else 2)

    def _is_as_stored(self, part: Source) -> bool:
        same_kind = (part.density is None) == (self.density is None)
        return (
            same_kind and part.dtype == self.dtype and np.array_equal(part.edges[1 - self.axis], self.across)
        )

    def _place(self, tile: Tile) -> tuple[Source, Region]:
        number = self._part_of[tile[self.axis]]
        starts = (0, self.starts[number]) if self.axis else (self.starts[number], 0)
        bounds = (self.edges[axis][tile[axis] : tile[axis] + 2] - starts[axis] for axis in (0, 1))
        return self.parts[number], Region(*(range(*pair.tolist()) for pair in bounds))

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        places = [self._place(tile) for tile in tiles]
        first = places[0][0]
        if all(part is first for part, _ in places) and self._is_as_stored(first):
            inner = [tile for _, region in places for tile in tiles_in(first, region)]
            # A part may be stacked twice, and one load takes each tile only once.
            if len(set(inner)) == len(inner):
                return first.load(inner, reading)
        return [self._loaded(part, region, reading) for part, region in places]

    def _loaded(self, part: Source, region: Region, reading: Reading) -> Values:
        before, is_free = reading.bytes_read, is_free_to_load(part)
        stored = LoadedRegion(part, region, reading).block(region).values
        values = conformed(stored, self.dtype, self.density is not None)
        if values is stored and not (is_free and len(tiles_in(part, region)) == 1):
            # The next load may use the same buffers.
            values = values.copy(order="K") if self.density is None else values.copy()
        # Whoever asked for this tile counts it again.
        reading.bytes_read = before if is_free else reading.bytes_read - stored_bytes(values)
        return values

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        for part, places in groupby(map(self._place, tiles), key=lambda place: place[0]):
            if part.is_remote:
                part.expect([tile for _, region in places for tile in tiles_in(part, region)], ahead)

    def graph(self) -> Mapping[Any, Any]:
        return {key: task for part in self.parts for key, task in part.graph().items()}

    def upstream(self, tile: Tile) -> Sequence[Hashable]:
        part, region = self._place(tile)
        return [key for inner in tiles_in(part, region) for key in part.upstream(inner)]

    def inputs(self) -> Sequence[Source]:
        return self.parts

    def with_inputs(self, inputs: Sequence[Source]) -> "Stacked":
        return Stacked(inputs, self.axis, self)

    def lines_read(self, axis: int) -> Array:
        if axis != self.axis:
            return np.diff(self.across)
        lines = []
        for part in self.parts:
            widening = part.lines_read(1 - axis).sum() / part.shape[1 - axis] * self.times_read(part)
            factor = max(widening * cell_bytes(part) / max(cell_bytes(self), 1e-3), 1)
            lines.append(part.lines_read(axis)[np.diff(part.edges[axis]) > 0] * factor)
        return np.concatenate(lines)

    def in_panels(self, axis: int) -> Source:
        if axis not in self._recut:
            parts = [part.in_panels(axis) for part in self.parts] if self.in_memory else self.parts
            self._recut[axis] = self if parts == self.parts else self.with_inputs(parts)
        return self._recut[axis]

    def identity(self) -> Any:
        return type(self), self.parts, self.axis

    def locations(self) -> set[str]:
        return set().union(*(part.locations() for part in self.parts))


def stored_size(source: Source) -> float:
    return source.shape[0] * source.shape[1] * cell_bytes(source)


def _shared_edges(parts: Sequence[Source], axis: int) -> Array:
    """Those that all parts have, if tiles stay small that way; otherwise those of the largest part."""
    # An array in memory can be cut anywhere.
    bound = [part for part in parts if not is_free_to_load(part)] or parts
    common = reduce(np.intersect1d, (np.unique(part.edges[axis]) for part in bound))
    joined = max(np.diff(part.edges[1 - axis]).max() * cell_bytes(part) for part in bound)
    if joined * np.diff(common).max() <= max(_JOINED_BYTES, *map(tile_bytes, bound)):
        return common
    return np.unique(max(bound, key=stored_size).edges[axis])
