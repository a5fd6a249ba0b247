"""Copy a source into scratch space, cut so that its row or column panels fit in memory."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget
from dml.engine.cells import Tiling
from dml.engine.execute import execute
from dml.engine.layout import REGION_BYTES, group_tiles
from dml.engine.report import Reads
from dml.engine.view import View
from dml.storage.scratch import SaveTile, ScratchFolder, ScratchSource
from dml.storage.source import Source, Tile, regular_edges

# Files of about this size keep their number, and the cost of opening them, small.
_PIECE_BYTES = 2_000_000


class Rechunked(ScratchSource):
    """Making one reads and writes nothing: `fill` does, or the tasks that `fill_lazily` adds."""

    def __init__(self, source: Source, axis: int, budget: Budget) -> None:
        form = View(source).form
        ample = max(REGION_BYTES, math.sqrt(form.nbytes * _PIECE_BYTES))
        cells = min(ample, budget.limit / (6 * budget.threads)) / max(form.cell_bytes, 1e-3)
        spans = group_tiles(source, [np.diff(cuts) > 0 for cuts in source.edges], None, cells)
        edges = [np.array([0, *(span.stop for span in along)]) for along in spans]
        lines = max(int(cells / source.shape[1 - axis]), 1)
        starts = [span.start + regular_edges(len(span), lines) for span in spans[axis]]
        edges[axis] = np.unique(np.concatenate(starts))
        super().__init__(ScratchFolder(settings.scratch()), source, (edges[0], edges[1]))
        self._tiling = Tiling(source, self.edges, SaveTile(self.url))
        self._budget = budget
        self._tasks: Mapping[Any, Any] = {}
        self._filled: Hashable | None = None
        self.memory = self._tiling.threads(budget) * self._tiling.task_bytes()

    def fill(self, label: str) -> Reads:
        self.folder.create()
        return execute(*self._tiling.graph(self._budget), label)

    def fill_lazily(self) -> None:
        self.folder.create()
        graph, self._filled = self._tiling.graph(self._budget)
        graph.renew_workspaces_each_run()
        self._tasks = graph.tasks

    def graph(self) -> Mapping[Any, Any]:
        return self._tasks

    def upstream(self, tile: Tile) -> Hashable | None:
        return self._filled

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}
