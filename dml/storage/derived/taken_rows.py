"""Sources that hold some rows of another."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.derived.wrappers import Wrapper, cell_bytes, held_bytes, is_free_to_load, tile_bytes
from dml.storage.region import join_sparse, stored_bytes
from dml.storage.source import Reading, Source, Tile, regular_edges
from dml.storage.tiles import part_of

# A few rows from each of many tiles can be asked for at once, so the whole tiles come in batches.
_BATCH_BYTES = 4 * 2**20


class TakenRows(Wrapper):
    """Row `i` is row `rows[i]` of `inner`. Tiles that hold none of them are never read."""

    def __init__(self, inner: Source, rows: Any) -> None:
        """`rows` is an array or, for `SelectedRows`, may be a `RowVector` with `searchsorted`."""
        self.rows = rows
        super().__init__(inner)

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        self._batch = max(_BATCH_BYTES // max(tile_bytes(inner), 1), 1)
        self.load_overhead += 0 if is_free_to_load(inner) else held_bytes(inner, _BATCH_BYTES)

    def identity(self) -> Any:
        return type(self), self.inner, self.rows

    def _each_loaded(self, tiles: Sequence[Tile], reading: Reading) -> Iterator[Values]:
        """Tiles of `inner`, each of which lasts until the next is asked for."""
        for start in range(0, len(tiles), self._batch):
            yield from self.inner.load(tiles[start : start + self._batch], reading)

    def _count_dropped(self, whole: Values, part: Values, reading: Reading) -> None:
        if not self.in_memory:
            reading.bytes_read += stored_bytes(whole) - stored_bytes(part)


class SelectedRows(TakenRows):
    """For `rows` that never descend, so that each tile comes from one of `inner`."""

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        selected_before = np.searchsorted(self.rows, inner.edges[0])
        self._tile_rows = np.flatnonzero(np.diff(selected_before))
        self.edges = np.append(selected_before[self._tile_rows], len(self.rows)), inner.edges[1]

    def _inner_tiles(self, tile: Tile) -> list[Tile]:
        return [(int(self._tile_rows[tile[0]]), tile[1])]

    def lines_read(self, axis: int) -> Array:
        lines = self.inner.lines_read(axis)
        return lines if axis else np.maximum(lines[self._tile_rows], np.diff(self.edges[0]))

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        selected, lasting = [], len(tiles) <= self._batch or is_free_to_load(self.inner)
        for (i, _), values in zip(tiles, self._each_loaded(self._behind(tiles), reading), strict=True):
            rows = self.rows[self.edges[0][i] : self.edges[0][i + 1]]
            rows = rows - self.inner.edges[0][self._tile_rows[i]]
            if lasting and (np.diff(rows) == 1).all():
                part = part_of(values, slice(int(rows[0]), int(rows[-1]) + 1), slice(0, values.shape[1]))
            else:
                part = _rows_of(values, rows)
            self._count_dropped(values, part, reading)
            selected.append(part)
        return selected


class GatheredRows(TakenRows):
    """For `rows` in any order. A tile loads every tile of `inner` that holds one of its rows.

    That could read each of them many times, so before a pass the engine chooses `cuts` (the edges of the
    rows) at which it does not, or else puts a scratch copy in place of `inner`.
    """

    def __init__(self, inner: Source, rows: Array, cuts: Array | None = None) -> None:
        self.cuts = cuts
        super().__init__(inner, rows)

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        cuts = regular_edges(len(self.rows), tallest_tile(inner)) if self.cuts is None else self.cuts
        self.edges, self._lines = (cuts, inner.edges[1]), np.diff(cuts)
        if self.cuts is not None:
            lines = inner.lines_read(0)
            read = [lines[self._tile_rows(i)].sum() for i in range(len(cuts) - 1)]
            self._lines = np.maximum(self._lines, read)
        # Rows are taken out of their tiles before they are put in place, and their order takes room.
        self.load_overhead += tile_bytes(self) * (1 if self.density is None else 2)
        self.load_overhead += 32 * int(np.diff(cuts).max())

    def _rows_in(self, tile_row: int) -> Array:
        return self.rows[self.edges[0][tile_row] : self.edges[0][tile_row + 1]]

    def _tile_rows(self, tile_row: int) -> Array:
        return np.flatnonzero(np.bincount(tile_rows_of(self.inner, self._rows_in(tile_row))))

    def _inner_tiles(self, tile: Tile) -> list[Tile]:
        return [(i, tile[1]) for i in self._tile_rows(tile[0]).tolist()]

    def lines_read(self, axis: int) -> Array:
        return self.inner.lines_read(1) if axis else self._lines

    def in_panels(self, axis: int) -> Source:
        return super().in_panels(axis) if self.cuts is None else self

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [self._gathered(tile, reading) for tile in tiles]

    def _gathered(self, tile: Tile, reading: Reading) -> Values:
        rows, starts = self._rows_in(tile[0]), self.inner.edges[0]
        tile_rows = tile_rows_of(self.inner, rows)
        order, counts = stable_order(tile_rows), np.bincount(tile_rows)
        used = np.flatnonzero(counts).tolist()
        places = [order[start:stop] for start, stop in pairwise([0, *counts[used].cumsum()])]
        loaded = self._each_loaded([(i, tile[1]) for i in used], reading)
        parts, out = [], None
        for i, where, values in zip(used, places, loaded, strict=True):
            part = _rows_of(values, rows[where] - starts[i])
            self._count_dropped(values, part, reading)
            if len(used) == 1:
                return part
            if self.density is not None:
                parts.append([part])
                continue
            if out is None:
                out = np.empty((len(rows), part.shape[1]), self.dtype, "F" if _by_columns(part) else "C")
            out[where] = part
        return _rows_of(join_sparse(parts), inverse(order)) if out is None else out


def tallest_tile(source: Source) -> int:
    """The rows that a tile made from `source` may have without straining memory more than its own do."""
    line = np.diff(source.edges[1]).max() * max(cell_bytes(source), 1e-3)
    return max(int(np.diff(source.edges[0]).max()), int(_BATCH_BYTES / 4 / line))


def tile_rows_of(source: Source, rows: Array) -> Array:
    return np.searchsorted(source.edges[0], rows, side="right") - 1


def stable_order(numbers: Array) -> Array:
    """For numbers from zero. NumPy sorts narrow ones in linear time."""
    return np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")


def inverse(permutation: Array) -> Array:
    result = np.empty_like(permutation)
    result[permutation] = np.arange(len(permutation))
    return result


def _by_columns(values: Array) -> bool:
    return values.strides[0] < values.strides[1]


def _rows_of(values: Values, rows: Array) -> Values:
    """A copy of those rows, in the layout of `values`."""
    if scipy.sparse.issparse(values):
        part = values[rows]
        part.sort_indices()
        return part
    if values.flags.c_contiguous:
        return values.take(rows, 0)
    # `take` would first copy a window on a larger array.
    return values.T.take(rows, 1).T if values.flags.f_contiguous else values[rows]
