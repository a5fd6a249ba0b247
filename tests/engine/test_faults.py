"""Workers that die, retire and join, and a client that is killed with its scheduler."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest
import zarr
from distributed import Client, SchedulerPlugin, Worker

import dml
from benchmarks.cluster import local_cluster
from dml.decomposition import PCA
from dml.ensemble import RandomForestRegressor
from tests.support import to_zarr
from tests.support.faults import (
    HERE,
    PATIENCE_SECONDS,
    failing_if_stalled,
    one_tile_a_region,
    slow,
    spilling_trees,
    threaded_cluster,
)

X = np.random.default_rng(0).standard_normal((20_000, 24))
y = X[:400, 0] - X[:400, 3]


def several_passes(folder):
    path = to_zarr(folder / "x.zarr", X[:4000].reshape(480, 200), (60, 200))
    return lambda: PCA(2, svd_solver="randomized").fit(path).components_


def staged_copy(folder):
    path = to_zarr(folder / "x.zarr", X, (20_000, 1))

    def job():
        with dask.config.set({"dml.memory-limit": "3MB"}):
            fitted = PCA(2).fit(path)
        assert fitted.report_.passes > 1
        return fitted.components_

    return job


def forest(folder):
    path = to_zarr(folder / "x.zarr", X[:400], (50, 24))

    def job():
        with spilling_trees():
            return RandomForestRegressor(4, random_state=0).fit(path, y).predict(X[:400])

    return job


def writing(folder):
    path = to_zarr(folder / "x.zarr", X, (500, 24))

    def job():
        with dask.config.set({"dml.memory-limit": "3MB"}):
            dml.write(path, folder / "out.zarr", overwrite=True)
        written = zarr.open_array(folder / "out.zarr")[...]
        np.testing.assert_array_equal(written, X)
        return written

    return job


class Fault(SchedulerPlugin):
    """Counts finished readers, and at one of them calls `action` with the worker that holds its result."""

    name = "fault"

    def __init__(self, at=None, action=None):
        self.at, self.action, self.finished = at, action, 0

    def transition(self, key, start, finish, *_, worker=None, **__):
        if (start, finish) == ("processing", "memory") and key[0].startswith("dml-read"):
            self.finished += 1
            if self.finished == self.at:
                self.action(worker)


def assert_unharmed(job, cluster, action, seed, folder, keeps):
    plugins = cluster.scheduler.plugins
    scratch = dask.config.set({"dml.scratch": str(folder / "scratch")})
    with scratch, failing_if_stalled(cluster), one_tile_a_region():
        plugins["fault"] = calm = Fault()
        expected = job()
        plugins["fault"] = fault = Fault(np.random.default_rng(seed).integers(2, calm.finished - 2), action)
        with dask.config.set({"dml.checkpoint": str(folder / "kept") if keeps else None}):
            np.testing.assert_array_equal(job(), expected)
    assert fault.finished > fault.at
    assert not [*folder.glob("scratch/*"), *folder.glob("kept/*")]


@slow
def test_a_stall_is_reported():
    with threaded_cluster() as cluster, Client(cluster) as client:
        stuck = client.submit(int, key="stuck", workers=["absent"])
        with pytest.raises(pytest.fail.Exception, match="'stuck' no-worker"), failing_if_stalled(cluster, 1):
            stuck.result(60)


@pytest.mark.parametrize(
    "make", [staged_copy, *(pytest.param(make, marks=slow) for make in (several_passes, forest, writing))]
)
def test_one_worker_retires_and_a_smaller_one_joins(make, tmp_path):
    with threaded_cluster() as cluster, Client(cluster) as client:
        changes = []

        async def change(worker):
            joined = await Worker(cluster.scheduler_address, nthreads=2, memory_limit="3GB", **HERE)
            assert await cluster.scheduler.retire_workers([worker])
            return joined

        def action(worker):
            changes.append(asyncio.ensure_future(change(worker)))

        async def close():
            await (await changes[0]).close()

        assert_unharmed(make(tmp_path), cluster, action, 0, tmp_path, keeps=False)
        client.sync(close, callback_timeout=PATIENCE_SECONDS)


@slow
@pytest.mark.parametrize("make", [several_passes, forest])
def test_states_that_wait_on_a_workers_disk_change_nothing(make, tmp_path):
    job, results, spills = make(tmp_path), [], []
    for target in (False, 1e-9):
        chosen = {"distributed.worker.memory.target": target, "temporary-directory": str(tmp_path)}
        with dask.config.set(chosen), threaded_cluster() as cluster, Client(cluster):
            with failing_if_stalled(cluster), one_tile_a_region():
                results.append(job())
            counts = (worker.data.cumulative_metrics for worker in cluster.workers.values())
            spills.append(sum(count["disk-write", "count"] for count in counts))
    assert spills[1] > spills[0]
    np.testing.assert_array_equal(*results)


@pytest.fixture(scope="module")
def own_cluster():
    # LocalCluster gives up for good on a worker that takes longer than this to restart, by default 15 s.
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patient, mock.patch.dict(os.environ), local_cluster() as cluster:
        yield cluster


@slow
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("make", [several_passes, staged_copy, forest, writing])
def test_a_killed_worker_changes_nothing(make, seed, own_cluster, tmp_path):
    killed = []

    def kill(worker):
        (nanny,) = (nanny for nanny in own_cluster.workers.values() if nanny.worker_address == worker)
        os.kill(nanny.pid, signal.SIGKILL)
        killed.append(worker)

    with Client(own_cluster) as client:
        client.wait_for_workers(2, timeout=PATIENCE_SECONDS)
        assert_unharmed(make(tmp_path), own_cluster, kill, seed, tmp_path, keeps=bool(seed))
        assert killed[0] not in client.nthreads()


SCRIPT = """
import faulthandler, signal, sys
import numpy as np, zarr
from distributed import Client
from benchmarks.cluster import local_cluster
from dml.decomposition import PCA
from dml.ensemble import RandomForestRegressor
from tests.support.faults import LoggingStore, one_tile_a_region, spilling_trees

faulthandler.register(signal.SIGUSR1)
if __name__ == "__main__":
    name, log, most = sys.argv[1:]
    X = zarr.open_array(LoggingStore(zarr.storage.LocalStore("x.zarr"), log, int(most)), mode="r")
    with local_cluster() as cluster, Client(cluster), one_tile_a_region(), spilling_trees():
        if name == "pca":
            result = PCA(2).fit(X).components_
        else:
            result = RandomForestRegressor(2, random_state=0).fit(X, np.load("y.npy")).predict(X[:50])
    np.save(f"{log}.npy", result)
"""


@slow
@pytest.mark.parametrize("name", ["pca", "forest"])
def test_a_rerun_resumes_after_the_client_and_the_scheduler_are_killed(name, tmp_path):
    to_zarr(tmp_path / "x.zarr", X[:400], (5, 24))
    np.save(tmp_path / "y.npy", y)
    (tmp_path / "fit.py").write_text(SCRIPT)
    places = {"PYTHONPATH": str(Path(__file__).parents[2]), "DASK_DML__SCRATCH": str(tmp_path / "scratch")}
    places["DASK_TEMPORARY_DIRECTORY"] = str(tmp_path)

    def run(log, most=10**6, kept="kept"):
        (tmp_path / log).touch()
        command, reads = [sys.executable, "fit.py", name, log, str(most)], (tmp_path / log).stat
        environment = os.environ | places | {"DASK_DML__CHECKPOINT": kept}
        with subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True) as process:
            try:
                started = time.time()
                while process.poll() is None and reads().st_size <= most:
                    time.sleep(0.02)
                    if time.time() > max(started, reads().st_mtime) + 2 * PATIENCE_SECONDS:
                        os.killpg(process.pid, signal.SIGUSR1)
                        time.sleep(1)
                        pytest.fail(f"The {log} run stalled; each process wrote its stacks to stderr")
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == (0 if reads().st_size <= most else -signal.SIGKILL)
        return reads().st_size

    whole = run("whole", kept="")
    run("killed", int(0.8 * whole))
    assert 0.1 * whole < run("resumed") < 0.3 * whole
    np.testing.assert_array_equal(np.load(tmp_path / "resumed.npy"), np.load(tmp_path / "whole.npy"))
    assert not [*tmp_path.glob("scratch/*"), *tmp_path.glob("kept/*")]
