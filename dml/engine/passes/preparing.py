"""Make a source that is built from others cheap to scan, within the memory limit."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dml.engine.budget import Budget
from dml.engine.passes.computed import Computed
from dml.engine.passes.rechunk import ScratchCopy, tile_cells
from dml.engine.passes.reorder import reordered
from dml.engine.tasks.planner import group_tiles
from dml.engine.view import View
from dml.storage.derived.stacked import Stacked, stored_size
from dml.storage.derived.taken_rows import GatheredRows
from dml.storage.derived.wrappers import cell_bytes, is_free_to_load, tile_bytes
from dml.storage.source import Source, regular_edges

# A part of a stack is copied if reading its chunks again would add more than this share to every pass.
_MOST_READ_AGAIN = 0.25


@dataclass
class Preparer:
    """Called with a source, it gives one with the same values. It reads nothing, and plans each copy once."""

    budget: Budget
    # Told of each scratch copy, in the order in which they must be filled.
    made: Callable[[ScratchCopy], None]
    # Gives a view's values as tasks of their own, for one that is too large to compute while loading.
    through_dask: Callable[[View], Source]
    copies: list[ScratchCopy] = field(default_factory=list)
    _done: dict[Source, Source] = field(default_factory=dict)

    def __call__(self, source: Source) -> Source:
        if not source.inputs():
            return source
        if source not in self._done:
            prepared = self._prepared(source)
            self._done |= {source: prepared, prepared: prepared}
        return self._done[source]

    def _prepared(self, source: Source) -> Source:
        inputs = [self(inner) for inner in source.inputs()]
        if isinstance(source, GatheredRows) and source.cuts is None and not is_free_to_load(source.inner):
            return reordered(inputs[0], source.rows, self.budget, self._add)
        if inputs != source.inputs():
            source = source.with_inputs(inputs)
        if isinstance(source, Stacked):
            return self._aligned(source)
        if isinstance(source, Computed) and self._is_too_large(source):
            return self.through_dask(source.view)
        return source

    def _is_too_large(self, source: Computed) -> bool:
        read = source.lines_read(0).max() * source.lines_read(1).max() * cell_bytes(source)
        needed = source.load_overhead + tile_bytes(source) + source.streamed * 2 * read
        return needed > self.budget.limit / 2

    def _aligned(self, stack: Stacked) -> Source:
        again = np.array([(stack.times_read(part) - 1) * stored_size(part) for part in stack.parts])
        allowed = _MOST_READ_AGAIN * sum(map(stored_size, stack.parts))
        # The parts that cost least are left as they are.
        order = np.argsort(again)
        parts = list(stack.parts)
        for number in order[again[order].cumsum() > allowed]:
            parts[number] = self._on_grid(parts[number], stack)
        return stack if parts == stack.parts else stack.with_inputs(parts)

    def _on_grid(self, part: Source, stack: Stacked) -> Source:
        axis, cells = stack.axis, tile_cells(part, self.budget)
        spans = group_tiles(part, [np.diff(edges) > 0 for edges in part.edges], None, cells, 1 - axis)[axis]
        lines = max(int(cells / np.diff(stack.across).max()), 1)
        along = np.unique(np.concatenate([span.start + regular_edges(len(span), lines) for span in spans]))
        copy = ScratchCopy(part, (stack.across, along) if axis else (along, stack.across), self.budget)
        self._add(copy)
        return copy

    def _add(self, copy: ScratchCopy) -> None:
        self.copies.append(copy)
        self.made(copy)
