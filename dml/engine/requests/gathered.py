"""Requests to call a function on rows gathered in one worker's memory, for code that cannot take blocks."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError, active_cluster
from dml.engine.log import log
from dml.engine.passes.scan import Scanner
from dml.engine.passes.staging import Staging
from dml.engine.passes.to_dask import to_dask
from dml.engine.reduction import Failure, Reduction, Work
from dml.engine.report import Plan
from dml.engine.rows.kept_rows import CollectRows, KeepRows, rows_of
from dml.engine.sample import Sample
from dml.engine.signature import signature
from dml.engine.solver import BaseRequest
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
class OnGatheredRows(BaseRequest):
    """`action(X[rows], rows)` for the rows of `chosen`, called on a worker. Only its result comes back.

    Each task reads its own rows, so nothing piles up on the cluster and no task submits another.
    """

    chosen: Sample
    action: Callable[[Values, Array], Any]
    # What is being done, for the refusal when the rows do not fit.
    purpose: str

    def rows(self) -> Array:
        return rows_of(self.chosen, self.matrix.shape[0])

    def plan(self) -> Plan:
        """Reads nothing, and raises `MemoryLimitError` if the rows do not fit."""
        staging = Staging(Budget.of(self.matrix.source))
        memory = self.place(staging)[1].memory
        return Plan("gathered", 1 + len(staging.unfilled), memory)

    def place(self, staging: Staging) -> tuple[Work, PassPlan]:
        """The work that gathers the rows, as `Staging.place` gives it."""
        view = self.matrix.view
        form = KeepRows(self.rows()).form(view.form)
        # Sparse rows are joined from pieces, and a task that reads a Dask array holds all of its chunks.
        held = self.held_bytes + form.nbytes * (1 if form.density is None else 2)
        held += view.forms[0].nbytes if view.source.streamed else 0
        work = Work(view, _GatherRows(self.chosen, view.form), held_bytes=held, may_fail=self.may_fail)
        try:
            return staging.place(work)
        except MemoryLimitError as error:
            what = f"{self.purpose}, with its {form.shape[0]:,} x {form.shape[1]:,} values on one worker,"
            raise MemoryLimitError(what, error.needed, error.limit) from None


@dataclass(frozen=True, eq=False)
class _GatherRows(Reduction[Values]):
    """One task sees every block, so dense rows go straight to their place in the result."""

    chosen: Sample
    form: Form

    takes_terms = True

    @cached_property
    def _collect(self) -> CollectRows:
        return CollectRows(rows=rows_of(self.chosen, self.form.shape[0]))

    def fold(self, state: Any, block: Block) -> Any:
        if self.form.density is not None:
            return self._collect.fold(state, block)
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


class _Action(NamedTuple):
    """What a worker needs of one request."""

    position: int
    call: Callable[[Values, Array], Any]
    may_fail: bool

    def on(self, values: Values | Failure, rows: Array) -> Any:
        if isinstance(values, Failure):
            return values
        try:
            # Other actions get the same rows. Dense ones are read-only; sparse ones cannot be made so.
            return self.call(values if isinstance(values, np.ndarray) else values.copy(), rows)
        except Exception as error:
            if not self.may_fail:
                raise
            return Failure(error)


class _Gathering(NamedTuple):
    """One task: it gathers some rows once, and calls each of `actions` on them."""

    job: Job
    chosen: Sample
    actions: list[_Action]

    def rows(self) -> Array:
        return rows_of(self.chosen, self.job.works[0].view.form.shape[0])

    def regions(self, plan: PassPlan) -> list[Region]:
        """Those that hold a wanted row."""
        rows, regions = self.rows(), (region for run in plan.runs for region in run)
        return [one for one in regions if np.ptp(np.searchsorted(rows, (one.rows.start, one.rows.stop)))]

    def run(self, workspaces: Workspaces, regions: Sequence[Region], tiles: dict[Hashable, Any]) -> Partial:
        # The task keeps its turn during the calls too, because it still holds the rows.
        with workspaces.reading({}):
            (state,), reads = self.job.fold(Workspaces(1), regions, tiles)
            values = state if isinstance(state, Failure) else self.job.works[0].reduction.finish(state)
            del state
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
            results = []
            for action in self.actions:
                workspaces.stop_if_cancelled()
                results.append((action.position, action.on(values, self.rows())))
        return Partial(results, reads)


@dataclass(frozen=True)
class _Gatherings:
    """Sent once to each worker."""

    tasks: list[_Gathering]

    def join(self, first: Partial, second: Partial) -> Partial:
        return Partial(first.states + second.states, first.reads + second.reads)


@dataclass(frozen=True)
class _RunAt:
    position: int

    def __call__(self, gatherings: _Gatherings, *reading: Any) -> Partial:
        return gatherings.tasks[self.position].run(*reading)


def answer_on_gathered_rows(requests: Sequence[OnGatheredRows], scanner: Scanner) -> list[Any]:
    """The result of each action.

    They run side by side on a cluster. Without one they run in turn, each with all the cores: other
    libraries' estimators may keep global state, such as one random generator.
    """
    same_rows = defaultdict(list)
    for position, request in enumerate(requests):
        action = _Action(position, request.action, request.may_fail)
        same_rows[signature(request.matrix.view), signature(request.chosen)].append(action)
    client = active_cluster()
    # Rows are gathered more than once if that is what it takes to give each of the cluster's threads work.
    repeats = max(math.ceil(2 * sum(client.nthreads().values()) / len(same_rows)), 1) if client else 1
    by_source, shipped = defaultdict(list), {}
    for actions in same_rows.values():
        request = requests[actions[0].position]
        work, plan = request.place(scanner.staging)
        source = work.view.source
        if client and source.in_memory:
            if source not in shipped:
                shipped[source] = DaskSource(to_dask(View(source)))
            work = replace(work, view=View(shipped[source], work.view.transforms))
        for first in range(min(repeats, len(actions))):
            job = Job([work], plan.axis, plan.slab_lines, ahead=plan.ahead)
            by_source[job.source].append((_Gathering(job, request.chosen, actions[first::repeats]), plan))
    scanner.fill_copies()
    results: dict[int, Any] = {}
    for planned in by_source.values():
        results.update(_run(planned, client is not None, scanner))
    return [results[position] for position in range(len(requests))]


def _run(planned: list[tuple[_Gathering, PassPlan]], on_cluster: bool, scanner: Scanner) -> list[Any]:
    source = planned[0][0].job.source
    # A function will want a copy or two of its rows.
    budget, largest = Budget.of(source), max(plan.memory for _, plan in planned)
    at_once = max(min(budget.threads, budget.limit // max(2 * largest, 1)), 1) if on_cluster else 1
    log.info("%s gathers rows in %d task(s), %d at a time in a process", scanner.label, len(planned), at_once)
    scanner.kept.make_room(at_once * 2 * largest)
    graph = Graph(source, _Gatherings([task for task, _ in planned]), at_once)
    keys = [graph.read(_RunAt(position), task.regions(plan)) for position, (task, plan) in enumerate(planned)]
    results, reads = scanner.runner.run_graph(graph, graph.tree(_Gatherings.join, keys), scanner.label)
    scanner.meter.reads += reads
    return results
