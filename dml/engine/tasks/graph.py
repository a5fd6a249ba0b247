"""Build the Dask graph of one pass."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any
from uuid import uuid4

import cloudpickle
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from dml.engine.tasks.blas import blas_shared_by
from dml.engine.tasks.workspaces import READERS_AHEAD, Workspaces
from dml.numerics.arrays import Array
from dml.storage.region import Region, tiles_in
from dml.storage.scratch.kept_array import pickled_for_workers
from dml.storage.source import Source
from dml.storage.workspace import Workspace


class Graph:
    """Tasks that call methods of one `job`, on top of the source's own tasks.

    Keys are fresh each time, because a name says nothing of a store's contents.
    """

    def __init__(
        self,
        source: Source,
        job: Any,
        threads: int,
        lent: list[Workspace] | None = None,
        *,
        reads_ahead: bool = False,
    ) -> None:
        checked = frozenset(version.token for version in source.versions())
        self.source, self.workspaces = source, Workspaces(threads, lent, checked)
        self.tasks_at_once = threads * (READERS_AHEAD if reads_ahead else 1)
        self.tasks: dict[Any, Any] = dict(source.graph())
        self._has_upstream = bool(self.tasks)
        # The tasks that read the source.
        self.readers: list[Hashable] = []
        # The worker for the task that starts with a region, and from that, the worker for each such task.
        self.homes: dict[Region, str] = {}
        self.placed: dict[Hashable, list[str]] = {}
        self._token = uuid4().hex
        self._job, self._workspaces = self._key("job"), self._key("workspaces")
        self.tasks[self._job] = DataNode(self._job, job)
        self.tasks[self._workspaces] = DataNode(self._workspaces, self.workspaces)

    def renew_workspaces_each_run(self) -> None:
        """For a graph that outlives its computation, and must not keep the buffers.

        Nobody awaits its end, so each task checks that the data has not changed.
        """
        self.tasks[self._workspaces] = Task(self._workspaces, Workspaces, self.workspaces.count)

    def wrap_readers(self, wrapper: Callable[..., Any], argument: Any) -> None:
        """Turn each reading task, `function(*inputs)`, into `wrapper(argument, function, *inputs)`."""
        key = self._key("argument")
        self.tasks[key] = DataNode(key, argument)
        for reader in self.readers:
            task = self.tasks[reader]
            self.tasks[reader] = Task(reader, wrapper, TaskRef(key), task.func, *task.args)

    def tasks_for_cluster(self) -> dict[Any, Any]:
        """The same tasks, with the job sealed, and BLAS limited in the worker's thread."""
        # Dask hashes and sends an array as it is, where it would spell out `bytes` as text.
        pickled = np.frombuffer(pickled_for_workers(self.tasks[self._job].value), np.uint8)
        opening = {
            key: Task(key, _on_worker, self.workspaces.count, task.func, *task.args)
            for key, task in self.tasks.items()
            if isinstance(task, Task) and self._job in task.dependencies
        }
        return self.tasks | opening | {self._job: Task(self._job, _SealedJob, pickled)}

    def read(self, method: Callable[..., Any], regions: Sequence[Region], key: Any = None) -> Any:
        """Add `method(job, workspaces, regions, delivered)`."""
        tiles = (tile for region in regions for tile in tiles_in(self.source, region))
        keys = (key for tile in tiles for key in self.source.upstream(tile))
        inputs: list[Any] = list(dict.fromkeys(keys)) if self._has_upstream else []
        key = key or self._key("read")
        refs = map(TaskRef, (self._job, self._workspaces, *inputs))
        self.tasks[key] = Task(key, _Reader(method, regions, inputs), *refs)
        self.readers.append(key)
        if regions and regions[0] in self.homes:
            self.placed[key] = [self.homes[regions[0]]]
        return key

    def call(self, method: Callable[..., Any], *inputs: Any, key: Any = None) -> Any:
        """Add `method(job, *results of inputs)`."""
        key = key or self._key(method.__name__)
        self.tasks[key] = Task(key, method, *map(TaskRef, (self._job, *inputs)))
        return key

    def tree(self, method: Callable[..., Any], keys: Sequence[Any], levels: int = 1) -> Any:
        """Combine neighbours with `method(job, a, b)` in a fixed tree, so that rounding repeats.

        One task does up to `levels` of the tree, which changes no bit.
        """
        if len(keys) == 1:
            return keys[0]
        # The tasks at the bottom are the most, so they get all the levels.
        height = (len(keys) - 1).bit_length()
        parts = [keys]
        for _ in range(height % levels or levels):
            parts = [half for part in parts for half in _halves(part) if half]
        below = [self.tree(method, part, levels) for part in parts]
        return self.call(method if len(below) == 2 else _InTree(method), *below)

    def _key(self, name: str) -> tuple[str, int]:
        return f"dml-{name}-{self._token}", len(self.tasks)


def _halves(items: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


class _InTree:
    """Combines any number of results, as the tasks of a tree would."""

    __name__ = "merge"

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __call__(self, job: Any, *results: Any) -> Any:
        if len(results) == 1:
            return results[0]
        return self.method(job, *(self(job, *half) for half in _halves(results)))


class _SealedJob:
    """Goes from worker to worker as the client pickled it, and is unpickled by the tasks that use it.

    Dask hangs if a transfer fails, as it would on a worker that cannot import the job, or when a running task
    fills a cache in the job while it is pickled.
    """

    def __init__(self, pickled: Array) -> None:
        self._pickled = pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return _SealedJob, (self._pickled,)

    @cached_property
    def job(self) -> Any:
        return cloudpickle.loads(self._pickled)


def _on_worker(threads: int, function: Callable[..., Any], *inputs: Any) -> Any:
    with blas_shared_by(threads):
        return function(*(value.job if isinstance(value, _SealedJob) else value for value in inputs))


class _Reader:
    """Holds the keys of upstream tiles where Dask will not take them for references."""

    def __init__(self, method: Callable[..., Any], regions: Sequence[Region], keys: list[Hashable]) -> None:
        self.method, self.regions, self.keys = method, regions, keys

    def __call__(self, job: Any, workspaces: Workspaces, *tiles: Any) -> Any:
        return self.method(job, workspaces, self.regions, dict(zip(self.keys, tiles, strict=True)))
