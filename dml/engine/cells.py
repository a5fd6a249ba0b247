"""Hand each cell of a chosen grid to exactly one task. Writers stand on this."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.graph import Graph
from dml.engine.job import reads_of
from dml.engine.report import Reads
from dml.engine.view import View
from dml.engine.workspaces import Workspaces
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.mosaic import Mosaic, Region
from dml.storage.source import Source

Grid = tuple[Array, Array]


@dataclass(frozen=True)
class Tiling:
    """Calls `action` on each cell of the grid `edges`."""

    source: Source
    edges: Grid
    action: Callable[[Block], None]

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
        loaded = (1 + self.source.streamed) * cells * form.cell_bytes + self.source.load_overhead
        # An action may join, copy and encode its cell.
        cell = math.prod(int(np.diff(cuts).max()) for cuts in self.edges)
        return int(loaded + 3 * cell * form.cell_bytes)

    def threads(self, budget: Budget) -> int:
        if self.task_bytes() > budget.limit:
            height, width = (int(np.diff(edges).max()) for edges in self.source.edges)
            raise MemoryLimitError(
                f"Copying chunks of {height:,} x {width:,}", self.task_bytes(), budget.limit
            )
        return min(budget.threads, budget.limit // max(self.task_bytes(), 1))

    def graph(self, budget: Budget) -> tuple[Graph, Any]:
        """The graph, and the key that gives its `Reads` once every cell is done."""
        graph = Graph(self.source, self, self.threads(budget))
        regions = product(*map(_spans, self.task_edges()))
        return graph, graph.tree(
            Tiling.add, [graph.read(Tiling.visit, [Region(*spans)]) for spans in regions]
        )

    def visit(
        self, workspaces: Workspaces, regions: Sequence[Region], delivered: dict[Hashable, Any]
    ) -> Reads:
        (region,) = regions
        inside = [
            cuts[(cuts >= span.start) & (cuts <= span.stop)]
            for cuts, span in zip(self.edges, region, strict=True)
        ]
        with workspaces.reading(delivered) as reading:
            mosaic = Mosaic(self.source, region, reading)
            for spans in product(*map(_spans, inside)):
                workspaces.stop_if_cancelled()
                self.action(mosaic.block(Region(*spans)))
        return reads_of(self.source, regions, reading)

    def add(self, first: Reads, second: Reads) -> Reads:
        return first + second


def _spans(edges: Array) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(edges.tolist())]
