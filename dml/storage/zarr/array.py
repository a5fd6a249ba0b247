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
from dml.storage.derived.wrappers import Decoded, Wrapper
from dml.storage.encoding import Encoding, cf_encoding
from dml.storage.output.zarr_writer import FORMAT
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading, Source, Tile, regular_edges
from dml.storage.versions import Version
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
        place.opening.check_plannable(str(place), array.shape, self._chunks.decoder.shape)
        self._axis, self._strict = axis, strict
        decoder = self._chunks.decoder
        self.is_raw = decoder.uncompressed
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

    def versions(self) -> list[Version]:
        return [self._chunks.version]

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


class _WithoutZeros(Wrapper):
    """An array in which nothing tells whether a 0 is a value or is missing."""

    def __init__(self, inner: Source, place: ZarrPath) -> None:
        super().__init__(inner)
        self._place = place

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        loaded = self.inner.load(tiles, reading)
        if not all(values.all() for values in loaded):
            raise ValueError(
                f"{self._place} holds zeros, and its fill value is 0. To xarray they are missing, but other "
                "writers of Zarr v2 mean nothing by that fill value. Open it with missing_value=0 if they "
                "are missing, or with missing_value=[] if they are data. For all input, y included, set "
                'dml.zero-fill (--zero-fill) to "missing" or "data".'
            )
        return loaded


def zarr_source(
    place: ZarrPath,
    array: "zarr.Array[Any]",
    axis: int,
    missing: tuple[float, ...],
    zeros_are_values: bool = False,
) -> Source:
    """The values that an array stands for. Stored numbers in `missing` become NaN, like those it declares."""
    dtype = real_dtype(array.dtype, str(place))
    v2_fill = array.fill_value if array.metadata.zarr_format == 2 else None
    encoding = cf_encoding(array.attrs, dtype, v2_fill, str(place))
    encoding = replace(encoding, missing=encoding.missing + missing)
    source: Source = ZarrSource(place, array, axis, refuses_absent(place, array, encoding))
    is_xarrays_marker = v2_fill == 0 and dtype.kind != "b" and "_ARRAY_DIMENSIONS" in array.attrs
    if is_xarrays_marker and not (zeros_are_values or encoding.missing or place.opening.knows_missing):
        if place.opening.zero_fill == "ask":
            source = _WithoutZeros(source, place)
        elif place.opening.zero_fill == "missing":
            encoding = replace(encoding, missing=(0,))
    return Decoded(source, encoding) if encoding.changes_values else source


def refuses_absent(place: ZarrPath, array: "zarr.Array[Any]", encoding: Encoding | None) -> bool:
    """Whether an absent chunk is an error. With no `encoding`, no fill value means missing."""
    fill_is_missing = encoding is not None and encoding.means_missing(array.fill_value or 0, array.dtype)
    is_complete = written_by_dml(place, array)
    return place.opening.refuses_absent(is_complete=is_complete, fill_is_missing=fill_is_missing)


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
