"""Refuse a cluster whose workers lack this version of dml, or do not see the client's data."""

import json
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any
from weakref import WeakKeyDictionary

import dml
from dml.engine.cluster import probe
from dml.storage.source import Source

_PATIENCE_SECONDS = 10
# `resolve_name` gives this where dml is installed. Being Python's own, it can also be sent where dml is not.
_VERSION = "dml:__version__"

# For each client and each thing that it has checked, the addresses at which that was in order.
_passed: WeakKeyDictionary[Any, dict[Hashable, set[str]]] = WeakKeyDictionary()
# Finding the stores behind a Dask array visits its whole graph.
_stores: WeakKeyDictionary[Source, list[str]] = WeakKeyDictionary()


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


class WorkerCheck:
    """Calling it raises `WorkerError` if a worker is unfit to read `source`.

    Each worker is asked once about each store, so a pass can afford to call it often for those that join.
    """

    def __init__(self, client: Any, source: Source) -> None:
        if source not in _stores:
            _stores[source] = sorted(filter(os.path.isabs, source.locations()))
        self._client, self._passed = client, _passed.setdefault(client, defaultdict(set))
        self._samples = {store: probe.sample(store) for store in _stores[source]}
        # For `run_if_fit`. As text, it can be sent to a worker that lacks dml.
        self.expected = json.dumps([dml.__version__, self._samples])

    def __call__(self) -> None:
        self._check_scheduler()
        workers = set(self._client.nthreads())
        self._check(workers, _VERSION, _version_problem, resolve_name, _VERSION)
        if self._samples:
            subject = hash(self.expected)
            self._check(workers, subject, lambda found: found, probe.difference_on_worker, self._samples)

    def _check_scheduler(self) -> None:
        """It needs dml too, to unpickle the graph."""
        address = self._client.scheduler.address
        if address not in self._passed[_VERSION]:
            try:
                found = self._client.run_on_scheduler(resolve_name, _VERSION)
            except (ImportError, AttributeError) as error:
                found = error
            if problem := _version_problem(found):
                raise WorkerError(f"The scheduler at {address} {problem}")
            self._passed[_VERSION].add(address)

    def _check(
        self, workers: set[str], subject: Hashable, problem_of: Callable[[Any], Any], *call: Any
    ) -> None:
        unchecked = sorted(workers - self._passed[subject])
        answers = self._client.run(*call, workers=unchecked, on_error="return") if unchecked else {}
        for worker, answer in answers.items():
            if isinstance(answer, OSError):
                # It has just died, which is no reason to fail.
                continue
            if problem := problem_of(answer):
                raise WorkerError(f"The worker at {worker} {problem}") from None
            self._passed[subject].add(worker)


def run_if_fit(expected: str, function: Callable[..., Any], *inputs: Any) -> Any:
    """Run a task, unless this worker would fail the `WorkerCheck` that gave `expected`.

    A worker that joins takes tasks before the client has checked it, and a checkpoint would keep its results.
    """
    _require(expected)
    return function(*inputs)


@lru_cache
def _require(expected: str) -> None:
    version, samples = json.loads(expected)
    if version != dml.__version__:
        raise WorkerError(f"A worker has dml {dml.__version__}, but the client has {version}.")
    if problem := probe.difference(samples):
        raise WorkerError(f"A worker {problem}")


def _version_problem(found: Any) -> str | None:
    if isinstance(found, Exception):
        return f"lacks dml. Install dml {dml.__version__} for the Python that runs it. ({found})"
    if found != dml.__version__:
        return f"has dml {found}, but the client has {dml.__version__}. Install the same version on both."
    return None
