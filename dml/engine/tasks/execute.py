"""Run a graph on the active cluster or on threads, with progress and a clean stop."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.task_spec import Task, TaskRef
from tqdm.auto import tqdm

from dml.engine import settings
from dml.engine.budget import cluster_for
from dml.engine.cluster.worker_checks import WorkerCheck, run_if_fit
from dml.engine.tasks.blas import blas_shared_by, limited_pool
from dml.engine.tasks.graph import Graph
from dml.storage.versions import check_all

_MOST_TICKS = 100
# A pass shorter than this draws no bar.
_QUIET_SECONDS = 0.5
# How often a pass on a cluster moves its bar, and looks for workers that have joined.
_POLL_SECONDS = 0.25


def execute(graph: Graph, key: Any, label: str) -> Any:
    """Compute `key`, or a list of keys. After an error or Ctrl-C, no local task is still running."""
    versions = graph.source.versions()
    try:
        result = _compute(graph, key, label)
    except Exception as error:
        # A change explains any other error, but a server that has just failed is not asked again.
        check_all(version for version in versions if not (version.is_remote and isinstance(error, OSError)))
        raise
    check_all(versions)
    return result


def _compute(graph: Graph, key: Any, label: str) -> Any:
    watched = graph.readers[:: -(-len(graph.readers) // _MOST_TICKS)] if settings.progress() else []
    client = cluster_for(graph.source)
    try:
        with _progress_bar(len(watched), label) as bar:
            if client is not None:
                return _on_cluster(client, graph, key, watched, bar)
            return _on_threads(graph, key, set(watched), bar)
    finally:
        graph.workspaces.cancel()


@contextmanager
def _progress_bar(total: int, label: str) -> Iterator[Any]:
    if not total:
        yield None
        return
    style = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=total, desc=label, bar_format=style, leave=False, delay=_QUIET_SECONDS) as bar:
        yield bar


def _on_threads(graph: Graph, key: Any, watched: set[Any], bar: Any) -> Any:
    def advance(finished: Any, *_: Any) -> None:
        if finished in watched:
            bar.update()

    callbacks = [(None, None, None, advance, None)] if watched else None
    if not graph.source.in_memory and dask.config.get("scheduler", None) is not None:
        chosen = dask.base.get_scheduler()
        if chosen is dask.local.get_sync:
            return chosen(graph.tasks, key, callbacks=callbacks)
    threads, at_once = graph.workspaces.count, min(graph.tasks_at_once, len(graph.tasks))
    with blas_shared_by(threads) as limit, limited_pool(at_once, limit.share) as pool:
        try:
            return dask.threaded.get(graph.tasks, key, pool=pool, callbacks=callbacks)
        finally:
            graph.workspaces.cancel()


def _on_cluster(client: Any, graph: Graph, key: Any, watched: list[Any], bar: Any) -> Any:
    check_workers = WorkerCheck(client, graph.source)
    check_workers()
    graph.wrap_readers(run_if_fit, check_workers.expected)
    # A future of the reader itself would pin its state in memory.
    ticks = {(f"tick-{name}", index): (name, index) for name, index in watched}
    tasks = graph.tasks_for_cluster()
    tasks |= {tick: Task(tick, _nothing, TaskRef(reader)) for tick, reader in ticks.items()}
    keys = key if isinstance(key, list) else [key]
    with _placing(graph):
        results, progress = client.get(tasks, [keys, list(ticks)], sync=False)
    try:
        with blas_shared_by(graph.workspaces.count):
            waiting = list(results)
            while waiting:
                result = waiting[0]
                with suppress(TimeoutError):
                    result.exception(_POLL_SECONDS)
                if result.cancelled():
                    # The scheduler may be gone, and asking it for the workers would wait for a timeout.
                    break
                if result.done():
                    waiting = waiting[1:] if result.status == "finished" else []
                # Also after the end: a worker that joined may have caused the error, or read other data.
                check_workers()
                if progress:
                    bar.update(sum(tick.done() for tick in progress) - bar.n)
            if result.status != "finished":
                result.result()
            values = [one.result() for one in results]
            return values if isinstance(key, list) else values[0]
    finally:
        client.cancel([*results, *progress])


def _placing(graph: Graph) -> AbstractContextManager[Any]:
    """A wish, not a demand: a task still moves if its worker dies or another is idle."""
    if not graph.placed or "workers" in dask.get_annotations():
        return nullcontext()
    return dask.annotate(workers=defaultdict(list, graph.placed).__getitem__, allow_other_workers=True)


def _nothing(_: Any) -> None:
    return None
