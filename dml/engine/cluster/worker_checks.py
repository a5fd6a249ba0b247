"""Refuse a cluster whose workers lack this version of dml, or do not see the client's data.

Workers are asked once for each store. One that joins later reports by itself, which stops the pass.
"""

import inspect
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from distributed import WorkerPlugin

from dml.engine.cluster import probe
from dml.storage.source import Source

_SAMPLED_FILES = 4
_REMEMBERED_STORES = 8
_PATIENCE_SECONDS = 10

_vets: WeakKeyDictionary[Any, "_Vet"] = WeakKeyDictionary()
# Finding the stores behind a Dask array visits its whole graph.
_stores: WeakKeyDictionary[Source, list[str]] = WeakKeyDictionary()
_lock = threading.Lock()


class WorkerError(OSError):
    """The cluster cannot do the work. The message says which part, and why."""


def workers_of(client: Any) -> list[dict[str, Any]]:
    """What the scheduler knows of each worker, once there is one: plans depend on their sizes."""
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]):
        # A waiting task makes an adaptive cluster grow from nothing.
        task = client.submit(int, pure=False)
        try:
            task.result(_PATIENCE_SECONDS)
        except TimeoutError:
            warnings.warn(f"Waiting for a first worker at {client.scheduler.address}", stacklevel=2)
            task.result()
    return list(workers.values())


def check_workers(client: Any, source: Source) -> None:
    """Raise `WorkerError` if a worker that is there now is unfit to read `source`."""
    with _lock:
        if source not in _stores:
            _stores[source] = sorted(filter(os.path.isabs, source.locations()))
        if client not in _vets:
            _vets[client] = _Vet(client)
        _vets[client].ask(client, _stores[source])
        _vets[client].raise_problem(_stores[source])


@contextmanager
def vetted(client: Any, source: Source) -> Iterator[Callable[[list[Any]], None]]:
    """Raise `WorkerError` if a worker is unfit to read `source`, now or during the block.

    Gives a function that takes futures, to be cancelled as soon as an unfit worker joins.
    """
    futures: list[Any] = []
    check_workers(client, source)
    vet, stores = _vets[client], _stores[source]

    def guard(submitted: list[Any]) -> None:
        futures.extend(submitted)
        vet.raise_problem(stores)

    vet.passes[id(futures)] = stores, futures
    try:
        yield guard
    except Exception:
        vet.raise_problem(stores)
        raise
    finally:
        del vet.passes[id(futures)]
    vet.raise_problem(stores)


class _Vet:
    """What one client has asked of its workers, and what they have answered."""

    def __init__(self, client: Any) -> None:
        self.passes: dict[int, tuple[list[str], list[Any]]] = {}
        self._topic, self._edition = probe.PREFIX + client.id, 0
        self._samples: dict[str, dict[str, str]] | None = None
        self._problems: dict[str, str] = {}
        client.subscribe_topic(self._topic, self._hear)

    def ask(self, client: Any, stores: list[str]) -> None:
        """Sends nothing if these very files were found in order before."""
        from dml import __version__

        wanted, known = {store: _sample(store) for store in stores}, self._samples
        if known is not None and wanted.items() <= known.items() and not self._problem(stores):
            return
        others = [item for item in (known or {}).items() if item[0] not in wanted]
        samples = dict(others[-_REMEMBERED_STORES:]) | wanted
        self._samples, self._edition, self._problems = None, self._edition + 1, {}
        if problem := client.run_on_scheduler(_Sent("scheduler_problem"), __version__):
            raise WorkerError(problem)
        plugin = _Sent("Probe(*arguments)", self._topic, self._edition, __version__, samples)
        # A worker that dies just now is no reason to fail; the probe has reached the others.
        with suppress(OSError):
            client.register_plugin(plugin, name=self._topic)
        for event in client.get_events(self._topic):
            self._note(event)
        self._samples = samples

    def raise_problem(self, stores: list[str]) -> None:
        if problem := self._problem(stores):
            raise WorkerError(problem) from None

    def _problem(self, stores: list[str]) -> str | None:
        return next(filter(None, map(self._problems.get, [probe.SOFTWARE, *stores])), None)

    def _note(self, event: Any) -> None:
        _, (edition, problems) = event
        if edition == self._edition:
            self._problems = problems | self._problems

    async def _hear(self, event: Any) -> None:
        self._note(event)
        for stores, futures in list(self.passes.values()):
            if futures and self._problem(stores):
                await futures[0].client.cancel(futures, asynchronous=True)


class _Sent(WorkerPlugin):
    """Unpickles as the value of `expression` in probe.py."""

    def __init__(self, expression: str, *arguments: Any) -> None:
        self.expression, self.arguments = expression, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        scope = {"__name__": "dml_probe", "source": inspect.getsource(probe), "arguments": self.arguments}
        return eval, (f"exec(source) or {self.expression}", scope)


def _sample(store: str) -> dict[str, str]:
    """Digests of a store's metadata and first few chunks, or of the archive that holds it."""
    path = Path(store)
    named = (path / "zarr.json", path / ".zarray", path, *path.parents)
    digests = {}
    for file in (*islice(filter(os.path.isfile, named), 1), *islice(_files_in(store), _SAMPLED_FILES)):
        with suppress(OSError):
            digests[str(file)] = probe.digest(str(file))
    return digests


def _files_in(folder: str) -> Iterator[str]:
    """Lazily, unlike `os.walk`: a folder may hold millions of chunks."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if not entry.name.startswith("."):
                yield from _files_in(entry.path) if entry.is_dir() else [entry.path]
