"""The memory planner: cut one pass into regions, slabs and tasks that fit the budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise, product

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.reduction import Panels, Work
from dml.engine.signature import signature
from dml.engine.tasks.task_count import FEWEST_TASKS, Effort
from dml.engine.tasks.workspaces import READERS_AHEAD
from dml.engine.view import Reach, View
from dml.numerics.arrays import Array
from dml.storage.derived.wrappers import tile_bytes
from dml.storage.region import Region
from dml.storage.source import Source

# Small tiles are read in groups of up to this size, so that Python's overhead vanishes.
REGION_BYTES, _LEAST_REGION_BYTES = 16_000_000, 3_000_000
# Enough for a thread to take 600 MB a second from a store that answers in 50 ms.
_AHEAD_BYTES = 32_000_000
# Small slabs stay in cache from one step to the next; large ones spread the fixed cost of a fold.
_SLAB_BYTES = 24_000_000, 128_000_000
# Eight of these arrive at a worker in about the time that a few tasks take to schedule.
_SMALL_STATES = 2_000_000


@dataclass(frozen=True)
class PassPlan:
    """It follows from shapes and settings alone, so a rerun adds the same numbers in the same order."""

    # A task loads the regions of one run in turn.
    runs: list[list[Region]]
    # A region is folded in slabs of at most `slab_lines` along `axis`.
    axis: int
    slab_lines: int
    threads: int
    memory: int
    # The bytes that a task may fetch from a remote source before it needs them.
    ahead: int = 0
    # Each band of the states has a task for each run.
    bands: int = 1
    # What all the tasks would take on one thread.
    seconds: float = 0.0

    @property
    def tasks(self) -> int:
        return self.bands * len(self.runs)


def plan_pass(works: Sequence[Work], budget: Budget, bands: int = 1) -> PassPlan:
    """Plan one pass for `works`, which have one source and do not need both rows and columns.

    Under pressure it gives up the number of tasks, then large slabs, then threads. A cluster gives up
    its many tasks last, since workers would be idle. With `bands`, the works are those of one band.
    """
    source = works[0].view.source
    whole_axis = next((1 - work.panels.value for work in works if work.panels.value is not None), None)
    states = [work.reduction.state_bytes(work.view.form) for work in works]
    held = sum(work.held_bytes + 2 * work.reduction.gathered_bytes(work.view.form) for work in works)
    swept = [work.reduction.fold_bytes(work.view.form) for work in works]
    steps = (pair for work in works for pair in zip(work.view.transforms, work.view.forms, strict=False))
    fixed = sum(swept) + sum(step.apply_bytes(form) for step, form in steps)
    slab_bytes = max(np.clip(16 * fixed, *_SLAB_BYTES), 4 * max(swept))
    held += _held_by_transforms(works)
    cell_bytes = max(works[0].view.forms[0].cell_bytes, 1e-3)
    # A small store is still cut into enough regions to share among threads.
    grouped = np.clip(works[0].view.forms[0].nbytes / FEWEST_TASKS, _LEAST_REGION_BYTES, REGION_BYTES)
    wanted = _wanted_tiles(works)
    lines = (source.lines_read(axis)[wanted[axis] | (axis == whole_axis)].sum() for axis in (0, 1))
    effort = Effort.of(works, math.prod(map(float, lines)) * cell_bytes, bands)
    # Large states call for large regions, but not for fewer than there should be tasks.
    grouped = max(grouped, min(2 * max(states), effort.bytes_read / max(effort.long_tasks, 1)))
    spans_of = cache(lambda size: group_tiles(source, wanted, whole_axis, size / cell_bytes))
    needed = 0
    rounds = (True, False) if budget.on_cluster else (False,)
    for keeps_tasks, (threads, squeeze) in product(rounds, _concessions(budget.threads)):
        spans = spans_of(min(grouped, budget.limit / (8 * threads)) / squeeze)
        count = len(spans[0]) * len(spans[1])
        extent = [max(map(len, spans[axis])) for axis in (0, 1)]
        axis = _slab_axis(works, whole_axis, extent)
        line = extent[1 - axis] * cell_bytes + max(_line_bytes(work, extent[1 - axis]) for work in works)
        slab_lines = int(np.clip(slab_bytes / squeeze // line, 1, extent[axis]))
        loaded = extent[0] * extent[1] * cell_bytes
        read = _most_read(source, 0, spans[0]) * _most_read(source, 1, spans[1]) * cell_bytes
        ahead = _ahead_bytes(source, read, squeeze)
        # The best number of tasks, then one whose states take less memory.
        best = count if source.streamed else replace(effort, bytes_read=count * read).tasks(count)
        counts = [best] if source.streamed else [best, min(best, threads)]
        if keeps_tasks and bands * best > 8 * budget.threads:
            counts = counts[:1] if squeeze <= 8 else []
        for tasks in counts:
            busy = min(threads, bands * tasks)
            # Dask may load the next tiles of a streamed source while a task works on these.
            tiles = 2 * read if source.streamed else loaded
            each = tiles + source.load_overhead + slab_lines * line + max(states)
            started = min(bands * tasks, busy * (READERS_AHEAD if ahead else 1))
            # Answers that are still arriving also take the connections' buffers.
            fetched = started * ahead + min(started * ahead, _AHEAD_BYTES)
            waiting = _waiting_bytes(effort, bands * tasks, started, replace(budget, threads=threads))
            needed = int(held + busy * each + fetched + waiting)
            if needed <= budget.limit:
                regions = [Region(rows, columns) for rows in spans[0] for columns in spans[1]]
                cuts = [-(-len(regions) * task // tasks) for task in range(tasks + 1)]
                runs = [regions[start:stop] for start, stop in pairwise(cuts)]
                return PassPlan(runs, axis, slab_lines, busy, needed, ahead, bands, bands * effort.seconds)
    height, width = (int(np.diff(edges).max()) for edges in source.edges)
    raise MemoryLimitError(f"A pass over chunks of {height:,} x {width:,}", needed, budget.limit)


def _waiting_bytes(effort: Effort, tasks: int, started: int, budget: Budget) -> int:
    """The states of the tasks that have started, and of those that wait to be merged."""

    def size(count: int) -> int:
        # They cover different rows, so only one of them can straddle each border between two folds.
        return min(count * effort.state_bytes, count * effort.state_bytes_a_task + effort.state_bytes)

    count = min(tasks + (tasks > 1), started + math.ceil(math.log2(tasks)) + 1)
    if budget.on_cluster and tasks > 8 * budget.threads and size(count) > budget.limit / 4:
        # Fewer tasks would leave workers idle. The states that wait longest can go to their disks.
        count = min(count, started + 2)
    return size(count)


def merge_levels(works: Sequence[Work], plan: PassPlan, budget: Budget) -> int:
    """Merging eight small states in one task spares a cluster most merges and their round trips."""
    size = sum(work.result_bytes for work in works)
    # Up to seven wait at each of four heights, in the memory that a kept copy leaves.
    has_room = size <= _SMALL_STATES and 32 * size <= (budget.limit - plan.memory) / 4
    return 3 if budget.on_cluster and has_room else 1


def _held_by_transforms(works: Sequence[Work]) -> int:
    sizes: dict[object, int] = {}
    for step in (step for work in works for step in work.view.transforms):
        if size := step.held_bytes:
            key = step.fusion_key() if step.nested else signature(step)
            sizes[key] = max(size, sizes.get(key, 0))
    return sum(sizes.values())


def _ahead_bytes(source: Source, loaded: float, squeeze: int) -> int:
    if not source.is_remote:
        return 0
    return math.ceil(min(2 * loaded, max(_AHEAD_BYTES, tile_bytes(source)) / squeeze))


def _concessions(threads: int) -> Iterator[tuple[int, int]]:
    """Threads, and the factor by which regions and slabs shrink, from the fastest to the leanest."""
    while threads > 1:
        yield from ((threads, squeeze) for squeeze in (1, 2, 3, 4, 8, 32))
        threads = threads * 3 // 4
    yield from ((1, squeeze) for squeeze in (1, 2, 4, 8, 32, 128, 1024))


def _slab_axis(works: Sequence[Work], whole_axis: int | None, extent: list[int]) -> int:
    if whole_axis is not None:
        return 1 - whole_axis
    # Cutting across rows is free for C-ordered tiles, so only a thin strip is cut across its columns.
    strip = extent[1] > 256 * extent[0]
    return int(strip and not any(work.view.needs_whole_rows for work in works))


def _line_bytes(work: Work, length: int) -> float:
    total = 0.0
    for step, (before, after) in zip(work.view.transforms, pairwise(work.view.forms), strict=True):
        total += length * before.cell_bytes * max(8 / before.dtype.itemsize, 2)
        length = length if step.reach is Reach.TILE else after.shape[1]
        total += length * after.cell_bytes
    return total + work.reduction.line_bytes(length, work.view.form)


def _wanted_tiles(works: Sequence[Work]) -> list[Array]:
    """For each axis, a mask of the tiles that some work looks at."""
    edges = works[0].view.source.edges
    rows, columns = (np.zeros(len(cuts) - 1, bool) for cuts in edges)
    for work in works:
        span = work.rows or range(edges[0][-1])
        rows |= (edges[0][1:] > span.start) & (edges[0][:-1] < span.stop)
        window = None if work.columns is None else np.arange(work.columns.start, work.columns.stop)
        columns |= tiles_with_columns(work.view, window) | (work.panels is Panels.ROWS)
    return [rows, columns]


def tiles_with_columns(view: View, columns: Array | None = None) -> Array:
    """A mask of the source's tile columns behind those columns of the view. One is always kept."""
    edges, needed = view.source.edges[1], view.source_columns(columns)
    mask = np.diff(edges if needed is None else np.searchsorted(needed, edges)) > 0
    mask[np.argmax(np.diff(edges) > 0)] |= not mask.any()
    return mask


def group_tiles(
    source: Source, wanted: list[Array], whole_axis: int | None, cells: float, first: int = 1
) -> list[list[range]]:
    """For each axis, spans of neighbouring wanted tiles, making regions of up to `cells` cells.

    Regions grow along `whole_axis` or, if there is none, along `first`, before they grow along the other.
    """
    spans: list[list[range]] = [[], []]
    first = first if whole_axis is None else whole_axis
    lines = [source.lines_read(axis) for axis in (0, 1)]
    if whole_axis is None:
        spans[first] = _spans(
            source.edges[first], lines[first], wanted[first], cells / lines[1 - first].max()
        )
    else:
        spans[first] = [range(source.shape[first])]
    length = cells / _most_read(source, first, spans[first])
    spans[1 - first] = _spans(source.edges[1 - first], lines[1 - first], wanted[1 - first], length)
    return spans


def _spans(edges: Array, lines: Array, wanted: Array, length: float) -> list[range]:
    spans: list[range] = []
    total = 0
    for start, stop, read in zip(
        *(part[wanted].tolist() for part in (edges[:-1], edges[1:], lines)), strict=True
    ):
        if spans and spans[-1].stop == start and total + read <= length:
            spans[-1], total = range(spans[-1].start, stop), total + read
        elif stop > start:
            spans.append(range(start, stop))
            total = read
    return spans


def _most_read(source: Source, axis: int, spans: list[range]) -> float:
    """The most lines that are read for one of those spans of whole tiles."""
    before = np.append(0, source.lines_read(axis).cumsum())
    tiles = np.searchsorted(source.edges[axis], [(span.start, span.stop) for span in spans])
    return float(np.diff(before[tiles]).max())


def even_parts(span: range, longest: int) -> list[range]:
    """`span` cut into the fewest nearly equal parts of at most `longest`."""
    count = math.ceil(len(span) / longest)
    return [span[len(span) * part // count : len(span) * (part + 1) // count] for part in range(count)]
