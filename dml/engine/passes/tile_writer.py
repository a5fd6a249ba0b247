"""A pass that hands each cell of a chosen grid to exactly one task, so that no two write one file."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.passes.runner import Pass
from dml.engine.report import Reads
from dml.engine.tasks.job import reads_of
from dml.engine.tasks.planner import even_parts
from dml.engine.tasks.task_count import MOST_TASKS
from dml.engine.tasks.workspaces import Workspaces
from dml.engine.view import View
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.region import LoadedRegion, Region
from dml.storage.source import Source

Grid = tuple[Array, Array]

# Tasks for each core, where they spend most of their time waiting for a network.
_WAITING_TASKS = 8


@dataclass(frozen=True)
class TileWriter:
    """Calls `action` on each cell of the grid `edges`."""

    source: Source
    edges: Grid
    action: Callable[[Block], None]
    # Whether the action, or what the source is made from, waits for a network.
    waits: bool = False

    def task_edges(self) -> Grid:
        """Cuts of the grid that follow the source's tiles as closely as they can."""
        rows, columns = (
            np.unique(ours[np.searchsorted(ours, theirs)])
            for ours, theirs in zip(self.edges, self.source.edges, strict=True)
        )
        return rows, columns

    def task_bytes(self) -> int:
        cells = 1
        for cuts, theirs in zip(self.task_edges(), self.source.edges, strict=True):
            starts = theirs[np.searchsorted(theirs, cuts[:-1], side="right") - 1]
            cells *= int((theirs[np.searchsorted(theirs, cuts[1:])] - starts).max())
        form = View(self.source).form
        copies = 1 + self.source.streamed + self.source.is_remote
        loaded = copies * cells * form.cell_bytes + self.source.load_overhead
        # An action may join, copy and encode its cell.
        cell = math.prod(int(np.diff(cuts).max()) for cuts in self.edges)
        return int(loaded + 3 * cell * form.cell_bytes)

    def threads(self, budget: Budget) -> int:
        if self.task_bytes() > budget.limit:
            height, width = (int(np.diff(edges).max()) for edges in self.source.edges)
            raise MemoryLimitError(
                f"Copying chunks of {height:,} x {width:,}", self.task_bytes(), budget.limit
            )
        threads = budget.threads * (_WAITING_TASKS if self.waits or self.source.is_remote else 1)
        return min(threads, budget.limit // max(self.task_bytes(), 1))

    def as_pass(self, budget: Budget, done: Set[tuple[int, int]] = frozenset()) -> Pass:
        """It leaves out the regions whose cells are all `done`, which has their first rows and columns."""
        regions = [Region(*spans) for spans in product(*map(_spans, self.task_edges()))]
        if done:
            regions = [
                region
                for region in regions
                if any((rows.start, columns.start) not in done for rows, columns in self._cells(region))
            ]
        # A task holds all the tiles that other tasks deliver to it.
        longest = 1 if self.source.streamed else max(math.ceil(len(regions) / MOST_TASKS), 1)
        runs = [regions[part.start : part.stop] for part in even_parts(range(len(regions)), longest)]
        return Pass(
            self.source, self, TileWriter.visit, TileWriter.add, runs, self.threads(budget), subject=self
        )

    def visit(
        self, workspaces: Workspaces, regions: Sequence[Region], delivered: dict[Hashable, Any]
    ) -> Reads:
        with workspaces.reading(delivered) as reading:
            for region in regions:
                loaded = LoadedRegion(self.source, region, reading)
                for cell in self._cells(region):
                    workspaces.stop_if_cancelled()
                    self.action(loaded.block(cell))
                del loaded
        return reads_of(self.source, regions, reading)

    def add(self, first: Reads, second: Reads) -> Reads:
        return first + second

    def _cells(self, region: Region) -> Iterator[Region]:
        inside = [
            cuts[np.searchsorted(cuts, span.start) : np.searchsorted(cuts, span.stop, "right")]
            for cuts, span in zip(self.edges, region, strict=True)
        ]
        return (Region(*spans) for spans in product(*map(_spans, inside)))


def _spans(edges: Array) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(edges.tolist())]
