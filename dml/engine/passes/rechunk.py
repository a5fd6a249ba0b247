"""Copy a source into scratch space, cut so that its row or column panels fit in memory."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget
from dml.engine.passes.runner import Runner
from dml.engine.passes.tile_writer import Grid, TileWriter
from dml.engine.report import Reads
from dml.engine.tasks.planner import REGION_BYTES, group_tiles
from dml.engine.view import View
from dml.storage.scratch.folder import SaveTile, ScratchFolder, ScratchSource
from dml.storage.source import Source, Tile, regular_edges

# Files of about this size keep their number, and the cost of opening them, small.
_PIECE_BYTES = 2_000_000
# More files than this, each smaller than that, cost more than another round of copying.
_MANY_PIECES, _SMALL_PIECE = 10_000, 200_000
_CLIENT_ONLY = "_writer", "_budget", "_tasks", "_filled"


def tile_cells(source: Source, budget: Budget) -> float:
    """How many cells a task of a copy, or a tile of it, may hold."""
    form = View(source).form
    ample = max(REGION_BYTES, math.sqrt(form.nbytes * _PIECE_BYTES))
    return min(ample, budget.limit / (6 * budget.threads)) / max(form.cell_bytes, 1e-3)


def are_too_many(pieces: float, source: Source) -> bool:
    """Whether so many files for `source` cost more than another round of copying."""
    return pieces > _MANY_PIECES and View(source).form.nbytes / pieces < _SMALL_PIECE


class ScratchCopy(ScratchSource):
    """Making one reads and writes nothing: `fill` does, or the tasks that `fill_lazily` adds."""

    def __init__(self, source: Source, edges: Grid, budget: Budget, scratch: Any = None) -> None:
        super().__init__(ScratchFolder(scratch or settings.scratch()), source, edges)
        # Scratch space need not be shared with a cluster that never saw the data.
        self.in_memory = source.in_memory
        self._writer = TileWriter(source, self.edges, SaveTile(self.folder), self.is_remote)
        self._budget = budget
        self._tasks: Mapping[Any, Any] = {}
        self._filled: list[Hashable] = []
        self.memory = self._writer.threads(budget) * self._writer.task_bytes()

    def fill(self, runner: Runner, label: str) -> Reads:
        self.folder.create()
        reads = runner.run_pass(self._writer.as_pass(self._budget), label)
        self._find_folder()
        # A replayed copy whose files are gone may yet have to be made from the one before.
        if isinstance(self._writer.source, Rechunked) and self.folder.contents():
            self._writer.source.folder.discard()
        return reads

    def fill_lazily(self) -> None:
        self.folder.create()
        graph, filled = self._writer.as_pass(self._budget).graph()
        graph.renew_workspaces_each_run()
        self._tasks, self._filled = graph.tasks, [filled]

    def graph(self) -> Mapping[Any, Any]:
        return self._tasks

    def upstream(self, tile: Tile) -> Sequence[Hashable]:
        return self._filled

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _CLIENT_ONLY}


class Rechunked(ScratchCopy):
    """A copy whose panels along `axis` fit in memory, unless it `is_partial`."""

    def __init__(self, source: Source, axis: int, budget: Budget, scratch: Any = None) -> None:
        cells = tile_cells(source, budget)
        wanted = [np.diff(cuts) > 0 for cuts in source.edges]
        spans = group_tiles(source, wanted, None, cells, first=1 - axis)
        edges = [np.array([0, *(span.stop for span in along)]) for along in spans]
        lines, longest = max(int(cells / source.shape[1 - axis]), 1), max(map(len, spans[axis]))
        pieces = len(spans[1 - axis]) * source.shape[axis] / lines
        # Whether the panels are still too long, and a further copy must follow.
        self.is_partial = are_too_many(pieces, source) and longest > 16 * lines
        lines = math.isqrt(lines * longest) if self.is_partial else lines
        starts = [span.start + regular_edges(len(span), lines) for span in spans[axis]]
        edges[axis] = np.unique(np.concatenate(starts))
        super().__init__(source, (edges[0], edges[1]), budget, scratch)


def rechunk(source: Source, axis: int, budget: Budget, scratch: Any = None) -> list[Rechunked]:
    """Copies to fill in turn, each from the one before. The last has panels along `axis` that fit.

    `scratch` is a folder for them, in place of `dml.scratch`.
    """
    copies = [Rechunked(source, axis, budget, scratch)]
    while copies[-1].is_partial:
        copies.append(Rechunked(copies[-1], axis, budget, scratch))
    return copies
