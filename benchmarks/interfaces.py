"""The ways to run a workload. Each is a `Run` once it is given the workload."""

import os
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.definitions import Results, Workload
from benchmarks.meter import Meter
from benchmarks.stores import Store, dask_opener, load

DML_COMMAND = str(Path(sysconfig.get_path("scripts"), "dml"))


def _inputs(store: Store, opener: Callable[[str], Any]) -> tuple[Any, Any]:
    return opener(store.X), opener(store.y) if store.y else None


def _timed(
    workload: Workload, estimator: Any, meter: Meter, inputs: Callable[[], tuple[Any, Any]]
) -> Results:
    with meter:
        results = workload.job(estimator, *inputs())
    if hasattr(estimator, "report_"):
        # A fit that reads nothing leaves the passes of the job to be counted from its reads.
        meter.passes = estimator.report_.passes or None
    return results


def from_path(workload: Workload, store: Store, meter: Meter) -> Results:
    return _timed(workload, workload.estimator(), meter, lambda: _inputs(store, str))


def from_dask(workload: Workload, store: Store, meter: Meter) -> Results:
    opener = dask_opener(sparse=Path(store.X, "indptr").exists())
    return _timed(workload, workload.estimator(), meter, lambda: _inputs(store, opener))


def from_memory(workload: Workload, store: Store, meter: Meter) -> Results:
    """Loading is not timed."""
    inputs = _inputs(store, load)
    return _timed(workload, workload.estimator(), meter, lambda: inputs)


def on_cluster(workload: Workload, store: Store, meter: Meter, workers: int = 2) -> Results:
    """The cluster is running, and has done the job once, so that its workers' imports are not timed."""
    from distributed import Client

    from benchmarks.cluster import local_cluster

    with local_cluster(workers) as cluster, Client(cluster) as client:
        meter.workers = list(client.run(os.getpid).values())
        from_path(workload, store, meter)
        return from_path(workload, store, meter)


def from_command(workload: Workload, store: Store, meter: Meter) -> Results:
    assert workload.command is not None
    output = meter.scratch / "output"
    meter.run_command([DML_COMMAND, *workload.command.arguments(store, output)])
    return workload.command.results(output)


def like_command(workload: Workload, store: Store, meter: Meter) -> Results:
    """The command's job, outputs included, without its start-up."""
    assert workload.command is not None
    estimator, output = workload.estimator(), meter.scratch / "output"
    with meter:
        workload.command.in_python(estimator, store, output)
    return workload.command.results(output)


def with_scikit_learn(workload: Workload, store: Store, meter: Meter) -> Results:
    """Loading is timed."""
    assert workload.scikit_learn is not None
    return _timed(workload, workload.scikit_learn(), meter, lambda: _inputs(store, load))


def second_call(workload: Workload, build: Callable[[], Any], store: Store, meter: Meter) -> Results:
    """Each call has its own copy of the data, which an estimator may be set to overwrite."""
    workload.job(build(), *_inputs(store, load))
    inputs = _inputs(store, load)
    return _timed(workload, build(), meter, lambda: inputs)
