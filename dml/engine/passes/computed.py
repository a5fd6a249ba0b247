"""A view as a source, so that its rows can be selected and stacked."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.engine.collect import Collect, Pieces
from dml.engine.tasks.planner import even_parts, group_tiles, tiles_with_columns
from dml.engine.view import Transform, View
from dml.numerics.arrays import Array, Values
from dml.storage.block import Block, NonFiniteError
from dml.storage.derived.wrappers import Wrapper
from dml.storage.region import LoadedRegion, Region, stored_bytes, tiles_in
from dml.storage.source import Reading, Source, Tile
from dml.storage.tiles import canonical, conformed

# Of the input that is loaded at once for a sum over column tiles, and of a slab's working memory.
_PIECE_BYTES = 8_000_000


def as_source(view: View) -> Source:
    return Computed(view) if view.transforms else view.source


class Computed(Wrapper):
    """Applies the transforms as it loads. Its tiles have the rows of the view's, which keep their numbers."""

    def __init__(self, view: View) -> None:
        self.transforms = view.transforms
        super().__init__(view.source.in_panels(0) if view.needs_whole_rows else view.source)

    @property
    def view(self) -> View:
        return View(self.inner, self.transforms)

    def _wrap(self, inner: Source) -> None:
        super()._wrap(inner)
        view = self.view
        self.dtype, self.density, self.stored_ndim = view.form.dtype, view.form.density, 2
        edges, self._steps = self._cut(view)
        self.edges = inner.edges[0], edges

        stored, height = view.forms[0], int(np.diff(inner.edges[0]).max())
        width = max(len(span) for spans in self._spans for span in spans)
        # The bytes of one row of a tile: as it is loaded, and at its widest after a transform.
        loaded = width * stored.cell_bytes
        share = 1 if view.needs_whole_rows else width / stored.shape[1]
        made = [share * form.shape[1] * form.cell_bytes for form in view.forms[1:]]
        working = 4 * max(loaded, *made[self._steps - 1 :], 1)
        self._slab_rows = max(int(_PIECE_BYTES / working), 1)
        held: float = sum(
            step.held_bytes + step.apply_bytes(form)
            for step, form in zip(self.transforms, view.forms, strict=False)
        )
        held += height * (loaded + 3 * max(made[self._steps - 1 :])) + min(height, self._slab_rows) * working
        self.load_overhead += int(held)

    def _cut(self, view: View) -> tuple[Array, int]:
        """The edges of the columns, and how many transforms come before the terms of a tile are added.

        Sets `_spans`: for each tile of a row, the spans of the input's columns that it is made from.
        """
        inner, stored = view.source, view.source.edges[1]
        if not view.needs_whole_rows:
            edges = stored
            for step in view.transforms:
                edges = step.column_edges(edges)
            self._spans = [[range(stored[j], stored[j + 1])] for j in np.flatnonzero(np.diff(edges))]
            return np.unique(edges), len(view.transforms)
        head = view.split_for_tiles()[0]
        self._spans = [[range(inner.shape[1])]]
        if head.needs_whole_rows:
            wanted = [np.diff(inner.edges[0]) > 0, tiles_with_columns(head)]
            cells = _PIECE_BYTES / max(view.forms[0].cell_bytes, 1e-3)
            self._spans = [group_tiles(inner, wanted, None, cells)[1]]
        steps = len((head if len(self._spans[0]) > 1 else view).transforms)
        return np.array([0, view.form.shape[1]]), steps

    def _regions(self, tile: Tile) -> list[Region]:
        rows = range(*self.edges[0][tile[0] : tile[0] + 2].tolist())
        return [Region(rows, columns) for columns in self._spans[tile[1]]]

    def _inner_tiles(self, tile: Tile) -> list[Tile]:
        return [inner for region in self._regions(tile) for inner in tiles_in(self.inner, region)]

    def lines_read(self, axis: int) -> Array:
        if axis == 0:
            return self.inner.lines_read(0)
        forms, before = self.view.forms, np.append(0, self.inner.lines_read(1).cumsum())
        places = (
            np.searchsorted(self.inner.edges[1], [(s.start, s.stop) for s in spans]) for spans in self._spans
        )
        read = np.array([np.diff(before[pairs]).sum() for pairs in places])
        return np.maximum(
            read * forms[0].cell_bytes / max(forms[-1].cell_bytes, 1e-3), np.diff(self.edges[1])
        )

    def in_panels(self, axis: int) -> Source:
        return self if self.view.needs_whole_rows else super().in_panels(axis)

    def identity(self) -> Any:
        return self.view

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        try:
            return [self._made(tile, reading) for tile in tiles]
        except NonFiniteError as error:
            # Its column is not one of this source's, and must not be given their names.
            error.in_transform = True
            raise

    def _made(self, tile: Tile, reading: Reading) -> Values:
        collect, pieces = Collect(), Pieces()
        for region in self._regions(tile):
            loaded = LoadedRegion(self.inner, region, reading)
            for rows in even_parts(region.rows, self._slab_rows):
                slab = loaded.block(region.along(0, rows))
                collect.fold(pieces, _through(self.transforms[: self._steps], slab))
            del loaded, slab
        summed = Block.of(collect.finish(pieces), *min(pieces), reading.workspace)
        values = conformed(
            _through(self.transforms[self._steps :], summed).array, self.dtype, self.density is not None
        )
        values = values if self.density is None else canonical(values)
        # The input has been counted, and whoever asked for this tile counts it too.
        reading.bytes_read -= stored_bytes(values)
        return values


def _through(steps: Sequence[Transform], block: Block) -> Block:
    for step in steps:
        block = step.apply(block)
    return block
