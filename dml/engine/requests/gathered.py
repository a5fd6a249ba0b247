"""Call functions on rows gathered in one worker's memory, for code that cannot work block by block."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError, active_cluster
from dml.engine.checkpoint.folder import active
from dml.engine.kept_rows import CollectRows, KeepRows, rows_of
from dml.engine.passes.staging import Staging
from dml.engine.passes.to_dask import to_dask
from dml.engine.reduction import Failure, Reduction, Work
from dml.engine.report import Meter, Reads
from dml.engine.sample import Sample
from dml.engine.signature import signature
from dml.engine.tasks.execute import execute
from dml.engine.tasks.graph import Graph
from dml.engine.tasks.job import Job, Partial
from dml.engine.tasks.planner import PassPlan
from dml.engine.tasks.workspaces import Workspaces
from dml.engine.view import Form, View
from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.dask_array import DaskSource
from dml.storage.region import Region


@dataclass(frozen=True, eq=False)
class OnGatheredRows(Reduction[Any]):
    """`action(X[rows], rows)` for the rows of `chosen`, called on a worker. Only its result comes back.

    Each task reads its own rows, so nothing piles up on the cluster and no task submits another.
    """

    chosen: Sample
    action: Callable[[Values, Array], Any]
    form: Form
    # What is being done, for the refusal when the rows do not fit.
    purpose: str

    takes_terms = True

    def rows(self) -> Array:
        return rows_of(self.chosen, self.form.shape[0])

    @cached_property
    def _collect(self) -> CollectRows:
        return CollectRows(rows=self.rows())

    def fold(self, state: Any, block: Block) -> Any:
        if self.form.density is not None:
            return self._collect.fold(state, block)
        # One task sees every block, so dense rows go straight to their place.
        keep = KeepRows(self._collect.rows)
        state = np.zeros(keep.form(self.form).shape, self.form.dtype) if state is None else state
        kept = keep.apply(block)
        state[kept.rows, kept.columns] += kept.dense()
        return state

    def merge(self, first: Any, second: Any) -> Any:
        return first + second if self.form.density is None else self._collect.merge(first, second)

    def finish(self, state: Any) -> Values:
        return state if self.form.density is None else self._collect.finish(state)

    def line_bytes(self, length: int, form: Form) -> float:
        return length * form.cell_bytes


@dataclass
class _Calls:
    """Sent once to each worker. A task makes the calls of one group, which share their rows."""

    groups: list[tuple[Job, list[tuple[int, Work]]]]

    def run(self, workspaces: Workspaces, group: int, regions: Sequence[Region], tiles: Any) -> Partial:
        job, members = self.groups[group]
        # The place is held during the calls too, because the rows are.
        with workspaces.reading({}):
            (state,), reads = job.fold(Workspaces(1), regions, tiles)
            values = state if isinstance(state, Failure) else job.works[0].reduction.finish(state)
            del state
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
            results = []
            for index, work in members:
                workspaces.stop_if_cancelled()
                results.append((index, _call(work, values)))
        return Partial(results, reads)

    def join(self, first: Partial, second: Partial) -> Partial:
        return Partial(first.states + second.states, first.reads + second.reads)


@dataclass(frozen=True)
class _Run:
    group: int

    def __call__(
        self, calls: _Calls, workspaces: Workspaces, regions: Sequence[Region], tiles: dict[Hashable, Any]
    ) -> Partial:
        return calls.run(workspaces, self.group, regions, tiles)


def _call(work: Work, values: Any) -> Any:
    if isinstance(values, Failure):
        return values
    gathering = _gathering(work)
    try:
        return gathering.action(values if isinstance(values, np.ndarray) else values.copy(), gathering.rows())
    except Exception as error:
        if not work.may_fail:
            raise
        return Failure(error)


def place_gathering(work: Work, staging: Staging) -> tuple[Work, PassPlan]:
    """As `Staging.place`, counting the gathered rows."""
    gathering = _gathering(work)
    form = KeepRows(gathering.rows()).form(gathering.form)
    # Sparse rows are joined from pieces, and a task that reads a Dask array holds all of its chunks.
    held = form.nbytes * (1 if form.density is None else 2)
    held += work.view.forms[0].nbytes if work.view.source.streamed else 0
    try:
        return staging.place(replace(work, held_bytes=work.held_bytes + held))
    except MemoryLimitError as error:
        what = f"{gathering.purpose}, with its {form.shape[0]:,} x {form.shape[1]:,} values on one worker,"
        raise MemoryLimitError(what, error.needed, error.limit) from None


def _gathering(work: Work) -> OnGatheredRows:
    assert isinstance(work.reduction, OnGatheredRows)
    return work.reduction


def call_on_gathered(works: Sequence[Work], staging: Staging, meter: Meter, label: str) -> list[Any]:
    """The results of works whose reduction is `OnGatheredRows`.

    They run side by side on a cluster. Without one they run in turn, each with all the cores: other
    libraries' estimators may keep global state, such as one random generator.
    """
    families: dict[object, list[tuple[int, Work]]] = defaultdict(list)
    for index, work in enumerate(works):
        families[signature(work.view), signature(_gathering(work).chosen)].append((index, work))
    client = active_cluster()
    slots = sum(client.nthreads().values()) if client else 0
    cuts = max(math.ceil(2 * slots / len(families)), 1)
    by_source, shipped = defaultdict(list), {}
    for members in families.values():
        work, plan = place_gathering(members[0][1], staging)
        source = work.view.source
        if client and source.in_memory:
            if source not in shipped:
                shipped[source] = DaskSource(to_dask(View(source)))
            work = replace(work, view=View(shipped[source], work.view.transforms))
        for cut in range(min(cuts, len(members))):
            by_source[work.view.source].append((work, plan, members[cut::cuts]))
    while staging.unfilled:
        meter.reads += staging.unfilled.pop(0).fill(f"{label}: rechunking")
    if (checkpoint := active()) is not None:
        # These results are other libraries' objects, which no checkpoint holds.
        checkpoint.restore_scratch()
    results: dict[int, Any] = {}
    for tasks in by_source.values():
        found, reads = _run(tasks, client is not None, label)
        results.update(found)
        meter.reads += reads
    return [results[index] for index in range(len(works))]


def _run(tasks: list[tuple[Work, PassPlan, Any]], on_cluster: bool, label: str) -> tuple[list[Any], Reads]:
    source = tasks[0][0].view.source
    # A function will want a copy or two of its rows.
    budget, largest = Budget.of(source), max(plan.memory for _, plan, _ in tasks)
    at_once = max(min(budget.threads, budget.limit // max(2 * largest, 1)), 1) if on_cluster else 1
    calls = _Calls(
        [
            (Job([work], plan.axis, plan.slab_lines, ahead=plan.ahead), members)
            for work, plan, members in tasks
        ]
    )
    graph = Graph(source, calls, at_once)
    keys = [graph.read(_Run(group), _regions(*task[:2])) for group, task in enumerate(tasks)]
    return execute(graph, graph.tree(_Calls.join, keys), label)


def _regions(work: Work, plan: PassPlan) -> list[Region]:
    """The regions that hold a wanted row."""
    rows = _gathering(work).rows()
    regions = (region for run in plan.runs for region in run)
    return [one for one in regions if np.ptp(np.searchsorted(rows, (one.rows.start, one.rows.stop)))]
