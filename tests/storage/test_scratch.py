"""A scratch copy lasts as long as something needs it, and no longer."""

import gc
import os
import subprocess
import sys
import time

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dml
from dml.neighbors import NearestNeighbors
from dml.preprocessing import Normalizer
from tests.support import to_zarr
from tests.support.faults import PATIENCE_SECONDS, slow

VALUES = np.random.default_rng(0).random((4000, 40))


@pytest.fixture
def scratch(tmp_path):
    """With a limit under which whole rows of a store of columns do not fit."""
    (folder := tmp_path / "scratch").mkdir()
    with dask.config.set({"dml.memory-limit": "1MB", "dml.scratch": str(folder)}, num_workers=1):
        yield folder


@pytest.fixture(params=["threads", pytest.param("cluster", marks=slow)])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def assert_becomes_empty(folder):
    """A cluster's futures are released in the background."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    gc.collect()
    while os.listdir(folder):
        assert time.monotonic() < deadline, os.listdir(folder)
        time.sleep(0.05)


def test_a_lazy_result_that_was_written(scratch, tmp_path, scheduler):
    lazy = Normalizer().fit_transform(to_zarr(tmp_path / "x", VALUES, (4000, 4)))
    dml.write(lazy, tmp_path / "out")
    assert os.listdir(scratch)
    del lazy
    assert_becomes_empty(scratch)
    expected = VALUES / np.linalg.norm(VALUES, axis=1, keepdims=True)
    assert_allclose(dml.open(tmp_path / "out").to_dask().compute(), expected)


def test_a_dropped_neighbours_model(scratch, tmp_path, scheduler):
    model = NearestNeighbors(n_neighbors=1).fit(to_zarr(tmp_path / "x", VALUES, (200, 40)))
    queries = to_zarr(tmp_path / "q", VALUES[:5], (5, 40))
    assert model.kneighbors(queries, return_distance=False).compute().ravel().tolist() == [0, 1, 2, 3, 4]
    assert os.listdir(scratch)
    del model
    assert_becomes_empty(scratch)


@slow
def test_a_future_keeps_the_copy(scratch, tmp_path, client):
    kept = Normalizer().fit_transform(to_zarr(tmp_path / "x", VALUES, (4000, 4))).persist()
    gc.collect()
    assert_allclose(np.linalg.norm(kept.compute(), axis=1), 1)
    del kept
    assert_becomes_empty(scratch)


PROCESSES = """
import concurrent.futures, multiprocessing, os, sys
from dml.storage.scratch.folder import ScratchFolder

kept = []

def make(_=None):
    kept.append(ScratchFolder(sys.argv[1]))
    kept[-1].create()
    return len(os.listdir(sys.argv[1]))

make()
own = os.listdir(sys.argv[1])
for drops in (True, False):
    if not os.fork():
        if drops:
            kept.clear()
        sys.exit()
    os.wait()
    assert os.listdir(sys.argv[1]) == own, "a forked child removed its parent's folder"

context = multiprocessing.get_context("fork")
for pool in (lambda: context.Pool(1), lambda: concurrent.futures.ProcessPoolExecutor(1, context)):
    with pool() as workers:
        assert list(workers.map(make, [0])) == [2]
    assert os.listdir(sys.argv[1]) == own, "a pool's worker left its folder"
"""


@slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_process_removes_only_its_own_copies(tmp_path):
    subprocess.run([sys.executable, "-c", PROCESSES, tmp_path], check=True, timeout=PATIENCE_SECONDS)
    assert not os.listdir(tmp_path)
