"""The tiles of one region, loaded side by side and cut into blocks."""

from itertools import product
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.source import Reading, Source, Tile
from dml.storage.tiles import part_of


class Region(NamedTuple):
    """A rectangle of cells."""

    rows: range
    columns: range

    def along(self, axis: int, span: range) -> "Region":
        return Region(span, self.columns) if axis == 0 else Region(self.rows, span)


def tiles_over(edges: Array, span: range) -> list[int]:
    """The positions of the non-empty tiles that overlap `span`."""
    first = int(np.searchsorted(edges, span.start, side="right")) - 1
    return [i for i in range(first, int(np.searchsorted(edges, span.stop))) if edges[i + 1] > edges[i]]


def tiles_in(source: Source, region: Region) -> list[Tile]:
    return list(
        product(tiles_over(source.edges[0], region.rows), tiles_over(source.edges[1], region.columns))
    )


class LoadedRegion:
    """Tiles stay apart until a block is cut, so that a panel is never held twice."""

    def __init__(self, source: Source, region: Region, reading: Reading) -> None:
        tiles = tiles_in(source, region)
        self._edges, self._dtype, self._workspace = source.edges, source.dtype, reading.workspace
        self._tiles = dict(zip(tiles, source.load(tiles, reading), strict=True))
        reading.bytes_read += sum(map(stored_bytes, self._tiles.values()))

    def block(self, region: Region) -> Block:
        """The cells of `region`, valid until the next call."""
        rows, columns = (tiles_over(self._edges[axis], region[axis]) for axis in (0, 1))
        pieces = [[self._piece((i, j), region) for j in columns] for i in rows]
        return Block.of(self._join(pieces, region), region.rows.start, region.columns.start, self._workspace)

    def entries_before(self, region: Region, axis: int) -> Array | None:
        """For each line of `region` along `axis`, and its end: the entries that its earlier lines store.

        None unless the tiles are whole sparse lines, compressed along `axis`.
        """
        layout = ("csr", "csc")[axis]
        if len(self._edges[1 - axis]) > 2 or any(
            getattr(one, "format", "") != layout for one in self._tiles.values()
        ):
            return None
        lengths = np.concatenate(
            [np.zeros(1, np.int64), *(np.diff(one.indptr) for one in self._tiles.values())]
        )
        first = region[axis].start - int(self._edges[axis][next(iter(self._tiles))[axis]])
        return lengths.cumsum(out=lengths)[first : first + len(region[axis]) + 1]

    def _piece(self, tile: Tile, region: Region) -> Values:
        values = self._tiles[tile]
        starts = [int(self._edges[axis][tile[axis]]) for axis in (0, 1)]
        parts = tuple(
            slice(max(span.start - start, 0), min(span.stop - start, length))
            for span, start, length in zip(region, starts, values.shape, strict=True)
        )
        return part_of(values, *parts)

    def _join(self, pieces: list[list[Values]], region: Region) -> Values:
        first = pieces[0][0]
        if len(pieces) == len(pieces[0]) == 1:
            return first
        if any(scipy.sparse.issparse(piece) for row in pieces for piece in row):
            return join_sparse(pieces)
        shape = len(region.rows), len(region.columns)
        if first.strides[0] < first.strides[1] and min(first.shape) > 1:
            out = self._workspace.array("joined", shape[::-1], self._dtype).T
        else:
            out = self._workspace.array("joined", shape, self._dtype)
        top = 0
        for row in pieces:
            np.concatenate(row, axis=1, out=out[top : top + len(row[0])])
            top += len(row[0])
        return out


def join_sparse(pieces: list[list[Values]]) -> Values:
    """One canonical CSR array from a grid of pieces."""
    rows = [[scipy.sparse.csr_array(piece) for piece in row] for row in pieces]
    rows = [row[0] if len(row) == 1 else scipy.sparse.hstack(row) for row in rows]
    return scipy.sparse.vstack(rows, format="csr")


def stored_bytes(values: Values) -> int:
    if scipy.sparse.issparse(values):
        return values.data.nbytes + values.indices.nbytes + values.indptr.nbytes
    return values.nbytes
