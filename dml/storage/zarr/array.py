"""A Zarr array as a grid of tiles."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from dml.numerics.arrays import Array, Values
from dml.storage.checks import real_dtype
from dml.storage.encoding import Encoding, cf_encoding
from dml.storage.output.zarr_writer import FORMAT
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading, Source, Tile, regular_edges
from dml.storage.wrappers import Decoded
from dml.storage.zarr.chunks import Chunks, Position
from dml.storage.zarr.location import Node, ZarrPath


class ZarrSource(Source):
    """The stored numbers, with dimension `axis` as rows and the others flattened in C order.

    A tile is one chunk. With three or more dimensions it is the fewest chunks that make a run of columns.
    """

    def __init__(
        self, place: ZarrPath, array: "zarr.Array[Any]", axis: int = 0, strict: bool = False
    ) -> None:
        self.dtype = real_dtype(array.dtype, str(place))
        self.stored_ndim, self.is_remote = array.ndim, place.is_remote
        self._chunks = Chunks(place, array, self.dtype, strict)
        self._axis, self._strict = axis, strict
        decoder = self._chunks.decoder
        self._order = (axis, *(other for other in range(array.ndim) if other != axis))
        lengths = [array.shape[other] for other in self._order[1:]]
        steps = [decoder.shape[other] for other in self._order[1:]]
        self._steps = steps
        self._grid = [-(-length // max(step, 1)) for length, step in zip(lengths, steps, strict=True)]
        # Columns can be cut along each dimension up to the first whose chunks span several positions.
        wide = (i for i, sides in enumerate(zip(lengths, steps, strict=True)) if min(sides) > 1)
        self._cut = next(wide, len(lengths) - 1) + 1
        self._uncut_shape = tuple(lengths[self._cut :])
        widths = np.array([math.prod(self._uncut_shape)])
        for length, step in zip(lengths[: self._cut], steps, strict=False):
            widths = np.outer(widths, np.diff(regular_edges(length, step))).ravel()
        self.edges = regular_edges(array.shape[axis], decoder.shape[axis]), np.append(0, widths.cumsum())

        self.load_overhead = self._chunks.overhead
        if array.ndim > 2:
            # Flattening copies the chunks of a tile.
            self.load_overhead += math.prod(self._grid[self._cut :]) * decoder.nbytes

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        chunks = self._chunks.read(self._positions(tiles), reading)
        if self.stored_ndim > 2:
            return self._flattened(chunks)
        if self.stored_ndim == 1:
            return [chunk[:, None] for chunk in chunks]
        return [chunk.T for chunk in chunks] if self._axis == 1 else chunks

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        self._chunks.expect(self._positions(tiles), ahead)

    def identity(self) -> Any:
        return self._chunks.place, self._axis, self._strict

    def locations(self) -> set[str]:
        return self._chunks.place.locations()

    def _positions(self, tiles: Sequence[Tile]) -> list[Position]:
        if self.stored_ndim > 2:
            uncut = self._uncut_positions()
            return [self._position(tile, rest) for tile in tiles for rest in uncut]
        if self.stored_ndim == 1:
            return [(int(i),) for i, _ in tiles]
        return [(int(j), int(i)) if self._axis == 1 else (int(i), int(j)) for i, j in tiles]

    def _uncut_positions(self) -> list[Position]:
        return list(itertools.product(*map(range, self._grid[self._cut :])))

    def _flattened(self, stored: Sequence[Array]) -> list[Values]:
        cut, uncut = self._cut, self._uncut_positions()
        chunks = (chunk.transpose(self._order) for chunk in stored)
        flattened: list[Array] = []
        for first in chunks:
            whole = first
            if len(uncut) > 1:
                whole = np.empty(first.shape[: 1 + cut] + self._uncut_shape, self.dtype)
                for rest, chunk in zip(uncut, itertools.chain([first], chunks), strict=False):
                    sides = zip(rest, self._steps[cut:], strict=True)
                    region = [slice(i * step, (i + 1) * step) for i, step in sides]
                    whole[(slice(None),) * (1 + cut) + tuple(region)] = chunk
            flattened.append(whole.reshape(len(whole), -1))
        return flattened

    def _position(self, tile: Tile, rest: Position) -> Position:
        position = [*map(int, np.unravel_index(tile[1], self._grid[: self._cut])), *rest]
        position.insert(self._axis, int(tile[0]))
        return tuple(position)


def zarr_source(
    place: ZarrPath, array: "zarr.Array[Any]", axis: int, missing: tuple[float, ...], absent_chunks: str
) -> Source:
    """The values that an array stands for. Stored numbers in `missing` become NaN, like those it declares."""
    dtype = real_dtype(array.dtype, str(place))
    v2_fill = array.fill_value if array.metadata.zarr_format == 2 else None
    encoding = cf_encoding(array.attrs, dtype, v2_fill, str(place))
    encoding = replace(encoding, missing=encoding.missing + missing)
    complete = written_by_dml(place, array)
    if absent_chunks == "auto":
        strict = complete or _absence_is_suspect(array, encoding)
    else:
        strict = absent_chunks == "raise"
    source = ZarrSource(place, array, axis, strict)
    return Decoded(source, encoding) if encoding.changes_values else source


def written_by_dml(place: ZarrPath, node: Node) -> bool:
    """Whether `dml.write` made `node`, and so stored every chunk. A newer format is refused."""
    mark = node.attrs.get("dml")
    if not isinstance(mark, dict) or "format" not in mark:
        return False
    if mark["format"] not in range(1, FORMAT + 1):
        raise ValueError(
            f"{place} was written in format {mark['format']} by a newer dml; "
            f"this release reads up to format {FORMAT}. Upgrade dml."
        )
    return True


def _absence_is_suspect(array: "zarr.Array[Any]", encoding: Encoding) -> bool:
    """Writers skip chunks that hold only fill. That is likely for counts and labels, not measurements."""
    fill = np.array([array.fill_value or 0], array.dtype)
    if np.isnan(fill[0]) or encoding.is_missing(fill)[0]:
        return False
    return array.ndim > 1 and (array.dtype.kind == "f" or encoding.packed)
