"""Memory, and the bytes that pass through the client, do not grow with the rows."""

import tracemalloc
from functools import partial
from unittest import mock

import cloudpickle
import dask
import numpy as np
import pytest
import zarr
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

from benchmarks.many_rows import COEF, JOBS, TREE_JOBS, write_data
from benchmarks.phantom import bytes_moved
from dml.linear_model import Ridge
from dml.linear_model._logistic import fitting
from dml.storage.fs.shared_folder import SharedFolder
from tests.support.awkward import forcing
from tests.support.faults import slow

# As float64, the targets alone would take 24 MB.
ROWS, LIMIT = 3_000_000, 16_000_000


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("rows"), ROWS, 50_000)


@pytest.fixture(autouse=True)
def limited(tmp_path):
    with dask.config.set({"dml.memory-limit": LIMIT, "dml.scratch": str(tmp_path / "scratch")}):
        yield


def peak_and_stop():
    try:
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def warm_up(folder):
    """Imports and compiled kernels are no working memory."""
    small = write_data(folder, 300_000, 50_000)
    for job in JOBS.values():
        job(*small)


def check(results, X, y):
    values, labels = zarr.open_array(X)[:300_000], zarr.open_array(y)[:300_000]
    unexplained = np.linalg.lstsq(np.c_[values, np.ones(len(values))], labels)[1][0] / len(labels)
    assert results["ridge_cv"] == pytest.approx(1 - unexplained / labels.var(), abs=0.005)
    assert results["logistic"] < 3e-4
    assert results["roc_auc"] == pytest.approx(roc_auc_score(labels, values @ COEF), abs=0.003)


@slow
def test_threads_keep_to_a_limit_that_is_smaller_than_y(stores, tmp_path):
    warm_up(tmp_path)
    results = {}
    for name, job in JOBS.items():
        tracemalloc.start()
        results[name] = job(*stores)
        assert peak_and_stop() < 1.15 * LIMIT, name
    check(results, *stores)


@slow
def test_workers_keep_to_a_limit_that_is_smaller_than_y(client, stores, tmp_path):
    warm_up(tmp_path)
    results = {}
    for name, job in JOBS.items():
        client.run(tracemalloc.start)
        results[name] = job(*stores)
        assert (
            max(client.run(lambda: (tracemalloc.get_traced_memory()[1], tracemalloc.stop())[0]).values())
            < 1.15 * LIMIT
        ), name
    check(results, *stores)


def peak_and_result(job, client):
    """The highest peak among this process and the workers."""
    everywhere = client.run if client else lambda function: {}
    everywhere(tracemalloc.start)
    tracemalloc.start()
    result = job()
    peaks = everywhere(lambda: (tracemalloc.get_traced_memory()[1], tracemalloc.stop())[0])
    return max([peak_and_stop(), *peaks.values()]), result


@slow
@pytest.mark.parametrize("where", ["threads", "workers"])
def test_trees_keep_to_a_limit_that_is_smaller_than_y(where, stores, tmp_path, request):
    client, small = (
        request.getfixturevalue("client") if where == "workers" else None,
        write_data(tmp_path, 300_000, 50_000),
    )
    values, labels = (zarr.open_array(path)[:] for path in small)
    references = {
        "forest": ensemble.RandomForestClassifier(1, max_depth=8, random_state=0),
        "adaboost": ensemble.AdaBoostClassifier(n_estimators=1, random_state=0),
    }
    for name, job in TREE_JOBS.items():
        with forcing(codes="scratch space", growth="levels"):
            job(*small, 1)
        peak, accuracy = peak_and_result(partial(job, *stores, 1), client)
        assert peak < 1.15 * LIMIT, name
        reference = references[name].fit(values[:200_000], labels[:200_000])
        assert accuracy == pytest.approx(reference.score(values[200_000:], labels[200_000:]), abs=0.015)


def bytes_through(client, job):
    """The graphs that the client sends, and the results that it gets."""
    sent, get = [], type(client).get

    def counted(self, tasks, *arguments, **options):
        sent.append(len(cloudpickle.dumps(tasks)))
        return get(self, tasks, *arguments, **options)

    with mock.patch.object(type(client), "get", counted):
        received = bytes_moved(client, job)["to the client"]
    assert sent
    return sum(sent) + received


@pytest.mark.parametrize(
    "name", ["ridge_cv", pytest.param("logistic", marks=slow), pytest.param("roc_auc", marks=slow)]
)
def test_bytes_through_the_client_do_not_grow_with_the_rows(client, name, tmp_path):
    def moved(rows):
        # As many chunks, and so tasks, at either size.
        paths = write_data(tmp_path, rows, rows // 4)
        return bytes_through(client, lambda: JOBS[name](*paths))

    # As at any larger size, X is not collected, and the rows drawn for a start are at their cap.
    settings = {"dml.memory-limit": "200MB", "dml.routes": {"logistic": "passes"}}
    with dask.config.set(settings), mock.patch.object(fitting, "_AMPLE_ROWS", 4096):
        assert moved(1_200_000) - moved(300_000) < 900_000 / 20


@pytest.mark.parametrize("name", ["forest", pytest.param("adaboost", marks=slow)])
def test_bytes_through_the_client_do_not_grow_with_the_rows_of_trees(client, name, tmp_path):
    def moved(rows):
        paths = write_data(tmp_path, rows, rows // 4)
        return bytes_through(client, lambda: TREE_JOBS[name](*paths, 2))

    with dask.config.set({"dml.memory-limit": "200MB"}):
        assert moved(1_200_000) - moved(300_000) < 900_000 / 20


def test_a_target_from_memory_is_not_sent_unless_scratch_space_is_private(client, tmp_path):
    X, stored = write_data(tmp_path, 300_000, 100_000)
    y, model = zarr.open_array(stored)[:].astype(float), Ridge()
    expected = Ridge().fit(zarr.open_array(X)[:], y).coef_
    assert bytes_through(client, lambda: model.fit(X, y)) < y.nbytes / 20
    np.testing.assert_allclose(model.coef_, expected, 1e-4)
    # Without its marker, the folder looks to the workers as if it were on another disk.
    with mock.patch.object(SharedFolder, "create", lambda folder: folder.root.make_folder()):
        assert bytes_through(client, lambda: model.fit(X, y)) > y.nbytes
    np.testing.assert_allclose(model.coef_, expected, 1e-4)
