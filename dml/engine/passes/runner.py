"""Run the tasks of a pass, or a list of calls. A checkpoint wraps this to keep their results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from dml.engine.budget import Budget
from dml.engine.tasks.execute import execute
from dml.engine.tasks.graph import Graph
from dml.engine.tasks.workspaces import Workspaces
from dml.storage.memory import MemorySource
from dml.storage.region import Region
from dml.storage.source import Source
from dml.storage.workspace import Workspace

Call: TypeAlias = Callable[[Any, Workspace], Any]


@dataclass(frozen=True)
class Pass:
    """`fold(job, workspaces, regions, tiles)` for each of `runs`, and `merge(job, a, b)` of the results."""

    source: Source
    job: Any
    fold: Callable[..., Any]
    merge: Callable[..., Any]
    runs: Sequence[Sequence[Region]]
    threads: int
    # With the runs, all that decides the result.
    subject: Any
    lent: list[Workspace] | None = None
    state_bytes: int = 0
    reads_ahead: bool = False
    # The worker that should take the run that starts with a region.
    homes: dict[Region, str] = field(default_factory=dict)
    # The levels of the tree that one task merges.
    merge_levels: int = 1

    def empty_graph(self) -> Graph:
        graph = Graph(self.source, self.job, self.threads, self.lent, reads_ahead=self.reads_ahead)
        graph.homes = self.homes
        return graph

    def graph(self) -> tuple[Graph, Any]:
        """The graph, and the key of the merged result."""
        graph = self.empty_graph()
        return graph, graph.tree(
            self.merge, [graph.read(self.fold, run) for run in self.runs], self.merge_levels
        )


class Runner:
    """Does all the work that it is given, and keeps nothing."""

    def run_pass(self, work: Pass, label: str) -> Any:
        """The merged result: a `Partial` for a scan, and `Reads` for a copy."""
        if work.source.in_memory and len(work.runs) == 1:
            # A graph would take longer than a fit of a small array.
            return work.fold(work.job, Workspaces(1, work.lent), work.runs[0], {})
        return execute(*work.graph(), label)

    def run_passes(self, passes: Sequence[Pass], label: str) -> list[Any]:
        """The result of each. They have one source and one plan, and run side by side."""
        if len(passes) == 1:
            return [self.run_pass(passes[0], label)]
        graph = replace(passes[0], job=[work.job for work in passes]).empty_graph()
        keys = [
            graph.tree(
                _ForJob(at, work.merge), [graph.read(_ForJob(at, work.fold), run) for run in work.runs]
            )
            for at, work in enumerate(passes)
        ]
        return list(execute(graph, keys, label))

    def run_calls(
        self, function: Call, items: Sequence[Any], at_once: int, here: bool, label: str
    ) -> list[Any]:
        """`function(item, workspace)` for each item: on the active cluster, unless they must stay `here`."""
        if here and min(at_once, len(items)) <= 1:
            workspace = Workspace()
            return [function(item, workspace) for item in items]
        # A graph runs where its source is read. A stand-in spares bringing the tasks of a Dask array along.
        place = MemorySource(np.zeros((1, 1)))
        place.in_memory = here
        graph = Graph(place, _CallList(function, items), min(at_once, Budget.of(place).threads))
        keys = [graph.read(_CallAt(position), []) for position in range(len(items))]
        return execute(graph, graph.call(_listed, *keys), label)

    def restore_scratch(self) -> None:
        """Make sure of the scratch files of the passes so far."""

    def run_graph(self, graph: Graph, key: Hashable, label: str) -> Any:
        """For tasks whose results are not plain data, and so cannot be kept."""
        return execute(graph, key, label)


@dataclass(frozen=True)
class _ForJob:
    """Calls a method of one job in a list."""

    position: int
    method: Callable[..., Any]
    __name__ = "merge"

    def __call__(self, jobs: Sequence[Any], *inputs: Any) -> Any:
        return self.method(jobs[self.position], *inputs)


@dataclass(frozen=True)
class _CallList:
    function: Call
    items: Sequence[Any]


@dataclass(frozen=True)
class _CallAt:
    position: int

    def __call__(self, calls: _CallList, workspaces: Workspaces, *_: Any) -> Any:
        with workspaces.reading({}) as reading:
            return calls.function(calls.items[self.position], reading.workspace)


def _listed(_: Any, *results: Any) -> list[Any]:
    return list(results)
