"""The kept copy on a cluster: tasks return to it, and it is lent, lost and dropped without harm."""

import os
import signal
import time
from collections import Counter
from unittest import mock

import dask
import numpy as np
import pytest
from distributed import Client
from sklearn import linear_model

import dml
from benchmarks.cluster import local_cluster
from dml.engine.drive import drive
from dml.engine.kept import processes, source
from dml.engine.kept.copy import KeptCopy
from dml.engine.solver import ask
from dml.linear_model import LogisticRegression
from dml.reductions.moments import ColumnMoments
from tests.support import to_zarr
from tests.support.awkward import forcing
from tests.support.faults import (
    PATIENCE_SECONDS,
    failing_if_stalled,
    one_tile_a_region,
    slow,
    threaded_cluster,
)
from tests.support.kept import after_pass, tiles_on_workers
from tests.support.web import serving

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1600, 6))
y = (X[:, 0] - X[:, 3] + RANDOM.standard_normal(1600) > 0).astype(int)
CHUNK_COUNT = 16


def routed(place):
    return forcing(**{"logistic": "passes", "kept-copy": place})


@pytest.fixture
def site(tmp_path):
    to_zarr(tmp_path / "x.zarr", X, (100, 6))
    with serving(tmp_path) as running, one_tile_a_region(), routed(None):
        yield running


def fit(site):
    """The model, and how many chunks were fetched how often."""
    site.requests.clear()
    model = LogisticRegression(tol=1e-10).fit(f"{site.url}/x.zarr", y)
    assert model.report_.passes > 3
    return model, Counter(Counter(site.chunk_requests()).values())


@pytest.mark.parametrize("place", ["memory", pytest.param("disk", marks=slow)])
def test_worker_processes_fetch_each_chunk_once(place, site, client):
    held = []
    with (
        routed(place),
        after_pass(2, lambda: held.extend(tiles_on_workers(client).values())),
    ):
        model, fetches = fit(site)
    assert fetches == {1: CHUNK_COUNT}
    assert sum(held) == CHUNK_COUNT
    assert not any(tiles_on_workers(client).values())
    assert model.report_.bytes_read - model.report_.bytes_from_copy == X.nbytes
    expected = linear_model.LogisticRegression(tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-5)


@pytest.mark.parametrize("place", [pytest.param("memory", marks=slow), "disk"])
def test_tasks_return_to_their_tiles_and_borrow_if_they_are_moved(place, site):
    settled = dask.config.set({"distributed.scheduler.work-stealing": False})
    spying = mock.patch.object(source, "borrow", wraps=source.borrow)
    with settled, threaded_cluster() as cluster, Client(cluster) as client, spying as borrow, routed(place):
        expected, fetches = fit(site)
        assert (fetches, borrow.call_count) == ({1: CHUNK_COUNT}, 0)
        homes, (one, _) = KeptCopy.homes, client.nthreads()

        def crowded(kept, reader, plan):
            found = homes(kept, reader, plan)
            return dict.fromkeys(found, one) if reader.holders_of([(0, 0)]) else found

        with mock.patch.object(KeptCopy, "homes", crowded):
            model, fetches = fit(site)
    assert fetches == {1: CHUNK_COUNT}
    assert borrow.call_count == (model.report_.passes - 1) * CHUNK_COUNT // 2
    np.testing.assert_array_equal(model.coef_, expected.coef_)


def test_a_worker_keeps_to_its_own_disk_limit(site, client):
    def set_limit(limit):
        dask.config.set({"dml.disk-limit": limit})

    matrix, held = dml.open(f"{site.url}/x.zarr"), []
    client.run(set_limit, 2 * X.nbytes // CHUNK_COUNT)
    try:
        with after_pass(1, lambda: held.extend(tiles_on_workers(client).values())):
            drive(ask(matrix, ColumnMoments(), again=1), matrix)
    finally:
        client.run(set_limit, None)
    assert max(held) == 2


def assert_only_its_tiles_are_fetched_again(site, cluster, client, end):
    lost = []

    def lose_a_holder():
        worker, count = max(tiles_on_workers(client).items(), key=lambda pair: pair[1])
        lost.append(count)
        end(worker)

    with failing_if_stalled(cluster):
        with routed("none"):
            expected, _ = fit(site)
        with after_pass(2, lose_a_holder):
            model, fetches = fit(site)
    assert +fetches == +Counter({1: CHUNK_COUNT - lost[0], 2: lost[0]})
    np.testing.assert_array_equal(model.coef_, expected.coef_)


def test_a_worker_that_leaves_costs_a_reread_of_its_tiles(site):
    with threaded_cluster() as cluster, Client(cluster) as client:

        def close(address):
            cluster.sync(next(one for one in cluster.workers.values() if one.address == address).close)

        assert_only_its_tiles_are_fetched_again(site, cluster, client, close)


@slow
def test_so_does_one_that_is_killed(site):
    with mock.patch.dict(os.environ), local_cluster() as cluster, Client(cluster) as client:

        def kill(address):
            os.kill(client.run(os.getpid, workers=[address])[address], signal.SIGKILL)

        assert_only_its_tiles_are_fetched_again(site, cluster, client, kill)


def test_workers_drop_the_copy_of_a_client_that_vanishes(site):
    matrix = dml.open(f"{site.url}/x.zarr")
    with mock.patch.object(processes, "LEASE_SECONDS", 0.02), threaded_cluster() as cluster:
        with Client(cluster) as client, mock.patch.object(KeptCopy, "close", autospec=True) as close:
            drive(ask(matrix, ColumnMoments(), again=1), matrix)
            time.sleep(0.1)
            assert sum(tiles_on_workers(client).values()) == CHUNK_COUNT
            assert close.called
        deadline = time.monotonic() + PATIENCE_SECONDS
        while processes._caches and time.monotonic() < deadline:
            time.sleep(0.02)
        assert not processes._caches
