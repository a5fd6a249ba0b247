"""Work that reads no matrix, spread over the threads or the cluster's workers."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from dml.engine.budget import Budget, local_threads
from dml.engine.checkpoint.folder import active
from dml.engine.checkpoint.record_store import RecordStore
from dml.engine.matrix import Matrix
from dml.engine.reduction import Failure, Reduction, merge_states
from dml.engine.solver import Request, Solver, ask
from dml.engine.tasks.execute import execute
from dml.engine.tasks.graph import Graph
from dml.engine.tasks.planner import even_parts
from dml.engine.tasks.workspaces import Workspaces
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.memory import MemorySource
from dml.storage.workspace import Workspace

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Calls(Reduction[list[Any]]):
    """`function(item, workspace)` for each item, one task each. Calls must be pure and safe to repeat.

    They run where the request's matrix would be read, unless they are to stay `here`.
    """

    function: Callable[[Any, Workspace], Any]
    items: Sequence[Any]
    # How many may run at a time in one process.
    at_once: int
    here: bool = False

    def fold(self, state: Any, block: Block) -> None:
        """No block is needed."""

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        return first + second

    def call(self, workspaces: Workspaces, position: int) -> Any:
        with workspaces.reading({}) as reading:
            return self.function(self.items[position], reading.workspace)

    def listed(self, *results: Any) -> list[Any]:
        return list(results)


def run_calls(request: Request, label: str) -> list[Any] | Failure:
    calls = request.reduction
    assert isinstance(calls, Calls)
    try:
        checkpoint = active()
        if checkpoint is None:
            return _run(calls, request, label)
        found, store = {}, None
        if (place := checkpoint.store_for((calls.function, calls.items))) is not None:
            store = place[0]
            found = {name: store.get(name) for name in store.folder.names()}
        names = [str(position) for position in range(len(calls.items))]
        left = [(name, item) for name, item in zip(names, calls.items, strict=True) if not found.get(name)]
        if left:
            checkpoint.restore_scratch()
            rest = replace(calls, function=_Stored(calls.function, store), items=left)
            found.update(zip((name for name, _ in left), _run(rest, request, label), strict=True))
        return [found[name][0] for name in names]
    except Exception as error:
        if not request.may_fail:
            raise
        return Failure(error)


def _run(calls: Calls, request: Request, label: str) -> list[Any]:
    # A stand-in says where the tasks run, without bringing along the tasks of a Dask array.
    place = MemorySource(np.zeros((1, 1)))
    place.in_memory = calls.here or request.matrix.source.in_memory
    if place.in_memory and min(calls.at_once, len(calls.items)) <= 1:
        workspace = Workspace()
        return [calls.function(item, workspace) for item in calls.items]
    graph = Graph(place, calls, min(calls.at_once, Budget.of(place).threads))
    keys = [graph.read(_Call(position), []) for position in range(len(calls.items))]
    return execute(graph, graph.call(Calls.listed, *keys), label)


@dataclass(frozen=True)
class _Stored:
    """Takes a named item, and stores and gives its result in a list, which tells None from nothing."""

    function: Callable[[Any, Workspace], Any]
    store: RecordStore | None

    def __call__(self, named: tuple[str, Any], workspace: Workspace) -> list[Any]:
        result = [self.function(named[1], workspace)]
        if self.store is not None:
            self.store.save(named[0], result)
        return result


@dataclass(frozen=True)
class _Call:
    position: int

    def __call__(self, calls: Calls, workspaces: Workspaces, *_: Any) -> Any:
        return calls.call(workspaces, self.position)


def fold_here(matrix: Matrix, values: Array, reduction: Reduction[Result], rows: int) -> Solver[Result]:
    """Reduce an array that a solver of `matrix` holds, on local threads, `rows` at a time. It is no pass."""
    threads = local_threads() if values.nbytes > 1_000_000 else 1

    def fold(span: range, workspace: Workspace) -> Any:
        state = None
        for part in even_parts(span, rows):
            state = reduction.fold(state, Block.of(values[part.start : part.stop], part.start, 0, workspace))
        return state if state is None else reduction.seal(state)

    spans = even_parts(range(len(values)), -(-len(values) // threads))
    states = yield from ask(matrix, Calls(fold, spans, threads, here=True))
    return reduction.finish(functools.reduce(functools.partial(merge_states, reduction), states))
