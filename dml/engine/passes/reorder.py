"""Bring rows into another order while reading each chunk once."""

import math
from collections.abc import Callable

import numpy as np

from dml.engine.budget import Budget
from dml.engine.passes.rechunk import ScratchCopy, are_too_many, tile_cells
from dml.engine.tasks.planner import group_tiles
from dml.numerics.arrays import Array
from dml.storage.derived.taken_rows import GatheredRows, inverse, stable_order, tile_rows_of
from dml.storage.source import Source, regular_edges

# One task may read this many times what it can hold, if it keeps little of each chunk.
_READ_PER_HELD = 8


def reordered(source: Source, rows: Array, budget: Budget, made: Callable[[ScratchCopy], None]) -> Source:
    """`source[rows]`. `made` is told of each scratch copy, in the order in which they must be filled.

    None is needed if the result falls into stretches that fit in memory and share no chunk. Otherwise each
    task of a copy deals its rows out into one file for each tile of the result.
    """
    while True:
        cells, uses = tile_cells(source, budget), _Uses(source, rows)
        cuts = uses.clean_cuts()
        if uses.fit(cuts, cells / np.diff(source.edges[1]).max()):
            return GatheredRows(source, rows, cuts)
        spans = group_tiles(source, [np.diff(edges) > 0 for edges in source.edges], None, cells)[1]
        lines = max(int(cells / max(map(len, spans))), 1)
        order, task_cuts = uses.by_task(lines)
        dealt, longest = GatheredRows(source, rows[order], task_cuts), int(np.diff(cuts).max())
        pieces = _pieces(order // lines, task_cuts)
        is_partial = are_too_many(len(pieces) * len(spans), dealt) and longest > 16 * lines
        if is_partial:
            pieces = _pieces(order // math.isqrt(lines * longest), task_cuts)
        copy = ScratchCopy(dealt, (pieces, np.array([0, *(span.stop for span in spans)])), budget)
        made(copy)
        source, rows = copy, inverse(order)
        if not is_partial:
            return GatheredRows(source, rows, regular_edges(len(rows), lines))


def _pieces(targets: Array, task_cuts: Array) -> Array:
    return np.union1d(task_cuts, np.flatnonzero(np.diff(targets)) + 1)


class _Uses:
    """Where in the result each row of tiles is used. They are listed in the order of their first use."""

    def __init__(self, source: Source, rows: Array) -> None:
        self._tile_rows = tile_rows_of(source, rows)
        order, counts = stable_order(self._tile_rows), np.bincount(self._tile_rows)
        used, stops = np.flatnonzero(counts), counts.cumsum()
        self._used = used = used[np.argsort(order[(stops - counts)[used]])]
        self._first, self._last = order[(stops - counts)[used]], order[stops[used] - 1]
        # A task holds all the tiles that other tasks deliver to it.
        read = source.lines_read(0)[used] / (1 if source.streamed else _READ_PER_HELD)
        self._weights, self._height = np.maximum(counts[used], read), int(np.diff(source.edges[0]).max())

    def clean_cuts(self) -> Array:
        """The edges in the result that have no tile in use on both sides."""
        is_clean = self._first[1:] > np.maximum.accumulate(self._last)[:-1]
        return np.concatenate([[0], self._first[1:][is_clean], [len(self._tile_rows)]])

    def fit(self, cuts: Array, lines: float) -> bool:
        """Whether one task can make each stretch between clean cuts."""
        stretches = np.searchsorted(cuts, self._first, side="right") - 1
        is_one_tile = (np.bincount(stretches) == 1) & (np.diff(cuts) <= self._height)
        return bool((is_one_tile | (np.bincount(stretches, self._weights) <= lines)).all())

    def by_task(self, lines: int) -> tuple[Array, Array]:
        """The result's rows, sorted by the task that reads them, and the edges between the tasks."""
        tasks = np.zeros(self._used.max() + 1, np.int64)
        tasks[self._used] = (self._weights.cumsum() - self._weights) // lines
        tasks = tasks[self._tile_rows]
        counts = np.bincount(tasks)
        # Only rows that are repeated many times can make a task longer than this.
        most = lines + 2 * self._height
        starts = counts.cumsum() - counts
        cuts = [start + regular_edges(int(count), most) for start, count in zip(starts, counts, strict=True)]
        return stable_order(tasks), np.unique(np.concatenate(cuts))
