"""Run a pass so that a rerun can take it up: store parts of its merge tree, and start from those stored.

The tree and the order of folding are those of a pass with no checkpoint, so the bits are the same.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dml.engine.budget import cluster_for
from dml.engine.checkpoint.folder import Checkpoint
from dml.engine.checkpoint.record_store import RecordStore
from dml.engine.passes.runner import Call, Pass, Runner
from dml.engine.reduction import Failure
from dml.engine.report import Reads
from dml.engine.tasks.graph import Graph
from dml.engine.tasks.job import Job, Partial, reads_of
from dml.engine.tasks.workspaces import Workspaces
from dml.engine.view import View
from dml.storage.region import Region
from dml.storage.scratch.folder import ScratchFolder
from dml.storage.source import Reading
from dml.storage.workspace import Workspace

# A pass is stored in about this many steps for each thread, which bounds the work in flight that is lost.
_STEPS_A_THREAD = 16
# Beyond one thread's steps, a step reads at least this many times what it stores.
_READ_PER_STORED = 8
# Merged states are stored at every third level, where one replaces eight.
_LEVELS = 3
_SCRATCH = "scratch"


class ResumingRunner(Runner):
    """Stores what it computes in a checkpoint, and computes only what it does not find there."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def restore_scratch(self) -> None:
        self._checkpoint.restore_scratch()

    def run_graph(self, graph: Graph, key: Hashable, label: str) -> Any:
        self._checkpoint.restore_scratch()
        return super().run_graph(graph, key, label)

    def run_calls(
        self, function: Call, items: Sequence[Any], at_once: int, here: bool, label: str
    ) -> list[Any]:
        store, _ = self._checkpoint.store_for((function, items)) or (None, None)
        found = {name: store.get(name) for name in store.folder.names()} if store else {}
        named = {str(position): item for position, item in enumerate(items)}
        if left := {name: item for name, item in named.items() if not found.get(name)}:
            self._checkpoint.restore_scratch()
            results = super().run_calls(
                _StoredCall(function, store), list(left.items()), at_once, here, label
            )
            found.update(zip(left, results, strict=True))
        return [found[name][0] for name in named]

    def run_passes(self, passes: Sequence[Pass], label: str) -> list[Any]:
        """In turn, so that each is stored whole before the next begins."""
        return [self.run_pass(work, label) for work in passes]

    def run_pass(self, work: Pass, label: str) -> Any:
        spans = (span for run in work.runs for region in run for span in region)
        bounds = np.fromiter((bound for span in spans for bound in (span.start, span.stop)), np.int64)
        found = self._checkpoint.store_for((work.subject, bounds, np.array([len(run) for run in work.runs])))
        if found is None:
            return self.run_graph(*work.graph(), label)
        store, folders = found
        root, stored = _name(range(len(work.runs))), set(store.folder.names())
        if root in stored and (result := store.get(root)) is not None:
            if folders and store.get(_SCRATCH) != _contents(folders):
                # Often the passes that read these files are stored too, and then nobody needs them.
                self._checkpoint.defer_refill(folders, partial(self._refill, work, store, folders, label))
            return _as_resumed(result)
        if not all(_contents(folders)):
            store.forget(stored)
            stored = set()
        for folder in folders:
            folder.create()
        tree = _RemainingTasks(work, store, stored)
        result = self.run_graph(tree.graph, tree.add(range(len(work.runs)), 0)[0], label)
        if root in (left := set(store.folder.names())):
            store.forget(left - {root})
        if folders:
            store.save(_SCRATCH, _contents(folders))
        return result

    def _refill(self, work: Pass, store: RecordStore, folders: list[ScratchFolder], label: str) -> None:
        """Run a stored pass again, for the scratch files that it writes."""
        for folder in folders:
            folder.create()
        again = super().run_pass(work, label)
        self._checkpoint.read_again(again.reads if isinstance(again, Partial) else again)
        store.save(_SCRATCH, _contents(folders))


def _contents(folders: list[ScratchFolder]) -> list[Any]:
    return [folder.contents() for folder in folders]


@dataclass(frozen=True)
class _StoredCall:
    """Takes a named item, and stores and gives its result in a list, which tells None from nothing."""

    function: Call
    store: RecordStore | None

    def __call__(self, named: tuple[str, Any], workspace: Workspace) -> list[Any]:
        result = [self.function(named[1], workspace)]
        if self.store is not None:
            self.store.save(named[0], result)
        return result


class _RemainingTasks:
    """The graph of what is left of a pass."""

    def __init__(self, work: Pass, store: RecordStore, stored: set[str]) -> None:
        self.graph = work.empty_graph()
        self._work, self._store, self._stored = work, store, stored
        client = cluster_for(work.source)
        threads = max(sum(client.nthreads().values()) if client else work.threads, 2)
        affordable = View(work.source).form.nbytes // max(_READ_PER_STORED * work.state_bytes, 1)
        steps = max(min(_STEPS_A_THREAD * threads, affordable), _STEPS_A_THREAD)
        self._tasks_a_step = max(len(work.runs) // steps, 1)
        self._steps_a_task = math.ceil(steps / len(work.runs)) if isinstance(work.job, Job) else 1

    def add(self, tasks: range, depth: int, keep: bool = True) -> tuple[Any, list[str]]:
        """The key of the merged result of `tasks`, and the records that it leaves in this run."""
        work, store, name = self._work, self._store, _name(tasks)
        if name in self._stored and store.is_intact(name):
            # It stays until the pass ends: if its worker dies, it is loaded again.
            return self.graph.call(_Load(store, name)), []
        if len(tasks) == 1:
            if not keep:
                return self.graph.read(work.fold, work.runs[tasks.start]), []
            fold = _Fold(work.fold, store, name, self._steps_a_task, _begun(name) in self._stored)
            return self.graph.read(fold, work.runs[tasks.start]), [name]
        is_step, half = len(tasks) <= self._tasks_a_step, len(tasks) // 2
        (first, ours), (second, theirs) = (
            self.add(part, depth + 1, keep and not is_step) for part in (tasks[:half], tasks[half:])
        )
        below = ours + theirs
        if keep and (is_step or depth == 0 or (depth % _LEVELS == 0 and len(below) > 2)):
            return self.graph.call(_Merge(work.merge, store, name, below), first, second), [name]
        return self.graph.call(work.merge, first, second), below


@dataclass
class _Load:
    store: RecordStore
    name: str
    __name__ = "load"

    def __call__(self, _: Any) -> Any:
        return _as_resumed(self.store.load(self.name))


@dataclass
class _Merge:
    merge: Callable[..., Any]
    store: RecordStore
    name: str
    covered: list[str]
    __name__ = "merge"

    def __call__(self, job: Any, first: Any, second: Any) -> Any:
        return _keep(self.store, self.name, self.merge(job, first, second), self.covered)


@dataclass
class _Fold:
    """A task that is a large share of its pass stores its open states on the way, in `steps`."""

    fold: Callable[..., Any]
    store: RecordStore
    name: str
    steps: int
    was_begun: bool

    def __call__(
        self, job: Any, workspaces: Workspaces, regions: Sequence[Region], tiles: dict[Hashable, Any]
    ) -> Any:
        begun = _begun(self.name)
        if not self.was_begun and min(self.steps, len(regions)) == 1:
            return _keep(self.store, self.name, self.fold(job, workspaces, regions, tiles), [])
        nothing = 0, Partial([None] * len(job.works), Reads())
        first, earlier = self.store.get(begun, nothing) if self.was_begun else nothing
        states, before = _as_resumed(earlier)
        step, left = max(len(regions) // self.steps, 1), regions[first:]

        def save(done: int, reading: Reading) -> None:
            if done % step == 0 and done < len(left):
                so_far = Partial(states, before + reads_of(job.source, left[:done], reading))
                if not _has_failed(so_far):
                    self.store.save(begun, (first + done, so_far))

        reads = job.fold_into(states, workspaces, left, tiles, save).reads
        return _keep(self.store, self.name, Partial(states, before + reads), [begun])


def _keep(store: RecordStore, name: str, result: Any, covered: list[str]) -> Any:
    if not _has_failed(result):
        store.save(name, result, covered)
    return result


def _has_failed(result: Any) -> bool:
    """A rerun tries a failed work again."""
    return isinstance(result, Partial) and any(isinstance(state, Failure) for state in result.states)


def _as_resumed(result: Any) -> Any:
    if isinstance(result, Partial):
        return result._replace(reads=_as_resumed(result.reads))
    return replace(result, bytes_resumed=result.bytes_read)


def _name(tasks: range) -> str:
    return f"{tasks.start}-{tasks.stop}"


def _begun(name: str) -> str:
    return f"{name}-begun"
