"""What the tasks of a pass do."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof

from dml.engine.reduction import Failure, Work, merge_states
from dml.engine.report import Reads
from dml.engine.signature import signature
from dml.engine.tasks.fusion import fuse
from dml.engine.tasks.planner import even_parts
from dml.engine.tasks.workspaces import Workspaces
from dml.engine.view import Transform, View
from dml.storage.block import Block, NonFiniteError
from dml.storage.region import LoadedRegion, Region
from dml.storage.source import Reading, Source

# A slab is cut again if it has this many times the entries planned for it, unless they are this few.
_CROWDED, _FEWEST_ENTRIES = 1.25, 1000


class Partial(NamedTuple):
    """One state for each work, over part of the matrix."""

    states: list[Any]
    reads: Reads


@sizeof.register(Partial)
def _bytes_held(value: Any) -> int:
    """Dask places, fetches and spills results by their size, but does not look inside objects."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return sum(map(_bytes_held, value))
    is_state = type(value).__module__.startswith("dml.") and hasattr(value, "__dict__")
    return _bytes_held(vars(value)) if is_state else sizeof(value)


def reads_of(source: Source, regions: Sequence[Region], reading: Reading) -> Reads:
    if not source.counted:
        return Reads()
    cells = sum(len(region.rows) * len(region.columns) for region in regions)
    share = cells / (source.shape[0] * source.shape[1])
    return Reads(share, reading.bytes_read, reading.absent_chunks, bytes_from_copy=reading.bytes_from_copy)


@dataclass
class Job:
    """Sent once to each worker."""

    works: Sequence[Work]
    axis: int
    slab_lines: int
    ahead: int = field(default=0, kw_only=True)
    # Gives the source's tiles in its place, if they are kept from pass to pass.
    kept: Source | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        # Number the transforms, so that views which start alike compute their common start once a block.
        numbers: dict[Hashable, int] = {}
        self._steps = fuse([work.view for work in self.works])
        self._chains = [
            [numbers.setdefault(signature(step), len(numbers)) for step in steps] for steps in self._steps
        ]
        self._order = sorted(range(len(self.works)), key=self._chains.__getitem__)

    @property
    def source(self) -> Source:
        return self.works[0].view.source

    def fold(
        self, workspaces: Workspaces, regions: Sequence[Region], delivered: dict[Hashable, Any]
    ) -> Partial:
        return self.fold_into([None] * len(self.works), workspaces, regions, delivered)

    def fold_into(
        self,
        states: list[Any],
        workspaces: Workspaces,
        regions: Sequence[Region],
        delivered: dict[Hashable, Any],
        after_region: Callable[[int, Reading], None] | None = None,
    ) -> Partial:
        """Add to open `states`, and seal them. `after_region` is told how many regions are done."""
        source = self.kept or self.source
        with workspaces.reading_ahead(delivered, source, regions, self.ahead) as reading:
            for done, region in enumerate(regions, 1):
                loaded = LoadedRegion(source, region, reading)
                for span in self._slabs(region, loaded):
                    workspaces.stop_if_cancelled()
                    self._fold_block(states, loaded.block(region.along(self.axis, span)))
                del loaded
                if after_region is not None:
                    after_region(done, reading)
            for index, work in enumerate(self.works):
                if states[index] is not None and not isinstance(states[index], Failure):
                    states[index] = work.reduction.seal(states[index])
        return Partial(states, reads_of(self.source, regions, reading))

    def merge(self, first: Partial, second: Partial) -> Partial:
        pairs = zip(self.works, first.states, second.states, strict=True)
        return Partial(
            [merge_states(work.reduction, a, b) for work, a, b in pairs], first.reads + second.reads
        )

    def _slabs(self, region: Region, loaded: LoadedRegion) -> Iterator[range]:
        """Spans of at most `slab_lines`, and shorter where sparse lines hold more than the plan expects."""
        density = self.source.density
        before = None if density is None else loaded.entries_before(region, self.axis)
        for span in even_parts(self._clipped(region), self.slab_lines):
            if before is None or density is None:
                yield span
                continue
            most = _CROWDED * self.slab_lines * density * len(region[1 - self.axis])
            entries = before[span.start - region[self.axis].start :][: len(span) + 1]
            parts = max(math.ceil((entries[-1] - entries[0]) / max(most, _FEWEST_ENTRIES)), 1)
            cuts = np.searchsorted(entries, np.linspace(entries[0], entries[-1], parts + 1)[1:-1])
            yield from (
                span[start:stop] for start, stop in pairwise(np.unique([0, *cuts, len(span)]).tolist())
            )

    def _clipped(self, region: Region) -> range:
        """The region's span along the slab axis, less the rows that nobody wants."""
        span = region[self.axis]
        windows = [work.rows or span for work in self.works] if self.axis == 0 else [span]
        start, stop = min(rows.start for rows in windows), max(rows.stop for rows in windows)
        return range(max(span.start, start), min(span.stop, stop))

    def _apply(self, steps: Sequence[Transform], stack: list[Block]) -> Block:
        """The next step's block. A bad value that it refuses is traced to the source's column if possible."""
        *before, step = steps[: len(stack)]
        try:
            return step.apply(stack[-1])
        except NonFiniteError as error:
            error.in_transform = True
            if error.column >= stack[-1].columns.stop:
                raise  # From a step inside this one.
            behind = View(self.source, tuple(before)).source_columns(np.array([error.column]))
            column = int(behind[0]) if behind is not None and len(behind) == 1 else error.column
            cell = stack[0].within(range(error.row, error.row + 1), range(column, column + 1))
            if cell is not None and not np.isfinite(cell.values.sum()):
                error.column, error.source_width = column, self.source.shape[1]
            raise

    def _fold_block(self, states: list[Any], block: Block) -> None:
        done: list[int] = []
        stack = [block]  # The block after each of the transforms in `done`.
        for index in self._order:
            work, chain = self.works[index], self._chains[index]
            if work.rows and (work.rows.start >= block.rows.stop or work.rows.stop <= block.rows.start):
                continue
            if isinstance(states[index], Failure):
                continue
            while done != chain[: len(done)]:
                del stack[-1], done[-1]
            try:
                while len(done) < len(chain) and stack[-1].shape[0]:
                    last = len(done) == len(chain) - 1
                    stack[-1].room = work.reduction.room(stack[-1].rows) if last else None
                    stack.append(self._apply(self._steps[index], stack))
                    done.append(chain[len(done)])
                if (part := stack[-1].within(work.rows, work.columns)) is not None:
                    states[index] = work.reduction.fold(states[index], part)
            except Exception as error:
                if not work.may_fail:
                    raise
                # The traceback would keep the blocks alive.
                states[index] = Failure(error.with_traceback(None))
