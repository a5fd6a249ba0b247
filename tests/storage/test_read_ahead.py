import threading
from collections import Counter
from concurrent.futures import Future

import dask
import numpy as np
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.reduction import Work
from dml.engine.tasks import planner as layout
from dml.engine.view import View
from dml.preprocessing import FunctionTransformer, StandardScaler
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading

VALUES = np.random.default_rng(0).normal(size=(48, 6))
MB = 1_000_000


def test_requests_start_in_order_while_their_answers_fit():
    started = {}

    def start(number):
        started[number] = Future()
        if number != 3:
            started[number].set_result(-number)
        return started[number]

    with ReadAhead(3 * MB) as ahead:
        for number in range(9):
            ahead.expect([number], lambda number=number: start(number), MB)
        assert list(started) == [0, 1, 2]
        assert ahead.take(1) == -1
        assert list(started) == [0, 1, 2, 3]
        assert ahead.take(8) == -8
        assert list(started) == [0, 1, 2, 3, 8]
    assert started[3].cancelled()


def test_the_next_region_and_the_next_task_are_fetched_while_one_is_computed(site, tmp_path, monkeypatch):
    """Eight tasks of three regions, on one thread. No region is finished before two more are asked for."""
    values = np.random.default_rng(0).normal(size=(24 * 100, 100))
    zarr.create_array(tmp_path / "x", data=values, chunks=(100, 100), compressors=None)
    monkeypatch.setattr(layout, "REGION_BYTES", 80_000)
    asked, leads = threading.Condition(), []

    def note(path, query):
        with asked:
            asked.notify_all()

    def compute(block):
        if len(block) == 100:
            with asked:
                wanted = min(len(leads) + 3, 24)
                assert asked.wait_for(lambda: len(site.chunk_requests()) >= wanted, timeout=10)
            leads.append(len(site.chunk_requests()) - len(leads) - 1)
        return block

    site.answer = note
    with dask.config.set(num_workers=1):
        scaler = dml.pipeline.make_pipeline(FunctionTransformer(compute), StandardScaler()).fit(
            f"{site.url}/x"
        )
    assert_allclose(scaler[-1].mean_, values.mean(0))
    assert len(leads) == 24
    assert max(leads) <= 4, "two tasks, with room for two regions each"
    assert set(Counter(site.chunk_requests()).values()) == {1}


def test_the_plan_counts_what_is_fetched_ahead_and_gives_it_up_under_pressure(site, tmp_path):
    zarr.create_array(tmp_path / "x", shape=(10**6, 250), chunks=(1000, 250), dtype="f4")

    def plan(source, limit):
        return layout.plan_pass([Work(View(dml.open(source).source), Collect(0))], Budget(limit, 2))

    local, remote = plan(tmp_path / "x", 10**9), plan(f"{site.url}/x", 10**9)
    assert (local.ahead, remote.ahead) == (0, 32 * MB)
    assert remote.memory >= local.memory + 4 * remote.ahead
    tight = plan(f"{site.url}/x", 40 * MB)
    assert 4 * tight.ahead < tight.memory <= 40 * MB


def store_sparse(path):
    group, matrix = zarr.create_group(path), scipy.sparse.csr_array(VALUES)
    group.attrs.update({"encoding-type": "csr_matrix", "shape": VALUES.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(50,))


@pytest.mark.parametrize(
    ("store", "options"),
    [
        (lambda path: zarr.create_array(path, data=VALUES, chunks=(9, 4)), {"missing_value": 9}),
        (lambda path: zarr.create_array(path, data=VALUES.T, chunks=(4, 9)), {"transpose": True}),
        (lambda path: zarr.create_array(path, data=VALUES.reshape(48, 2, 3), chunks=(24, 2, 2)), {}),
        (lambda path: zarr.create_array(path, data=VALUES, chunks=(6, 3), shards=(24, 6)), {}),
        (store_sparse, {}),
    ],
    ids=["decoded", "transposed", "flattened", "sharded", "sparse"],
)
def test_loading_takes_just_what_was_expected(site, tmp_path, store, options):
    store(tmp_path / "x")
    source = dml.open(f"{site.url}/x", **options).source
    tiles = list(np.ndindex(*(len(edges) - 1 for edges in source.edges)))
    reading = Reading()
    source.expect(tiles, reading.ahead)
    reading.ahead.expect = lambda *_: pytest.fail("a request came late")
    for i, j in tiles:
        (tile,) = source.load([(i, j)], reading)
        part = VALUES[slice(*source.edges[0][i : i + 2]), slice(*source.edges[1][j : j + 2])]
        assert_array_equal(tile.toarray() if source.density else tile, part)
    assert not reading.ahead._requests


def test_neighbours_in_a_shard_share_a_request(site, tmp_path):
    zarr.create_array(tmp_path / "x", data=VALUES, chunks=(2, 6), shards=(48, 6))
    assert_allclose(StandardScaler().fit(f"{site.url}/x").mean_, VALUES.mean(0))
    assert len(site.chunk_requests()) == 3, "the index, and each half of the chunks"


def test_opening_asks_for_the_metadata_of_a_level_at_once(site, tmp_path):
    dml.write(VALUES, tmp_path / "x", row_names=range(48), feature_names=range(6))
    levels = [["/x"], ["/x/X", "/x/obs", "/x/call_genotype"], ["/x/row", "/x/feature"]]
    barriers, seen = {}, set()
    for nodes in levels:
        barriers |= dict.fromkeys(nodes, threading.Barrier(5 * len(nodes)))

    def wait_for_the_level(path, query):
        # The look at the matrix's version goes with the last level, and does not wait.
        if (node := path.rpartition("/")[0]) in barriers and path not in seen:
            seen.add(path)
            barriers[node].wait(timeout=10)

    site.answer = wait_for_the_level
    assert dml.open(f"{site.url}/x").shape == VALUES.shape
    assert len(seen) == 30
    assert (len(site.requests), len(site.samples)) == (32, 1)
