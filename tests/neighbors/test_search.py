import copy
import gc
import pickle
import shutil

import dask
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as reference
from threadpoolctl import threadpool_limits

import dml
from dml.neighbors import NearestNeighbors
from dml.neighbors._search import nearest_rows
from dml.storage.scratch.kept_array import pickled_for_workers
from tests.support import as_storage, to_zarr


@pytest.fixture
def scratch(tmp_path):
    """A limit under which `rows` stay on disk."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    with dask.config.set({"dml.memory-limit": "1MB", "dml.scratch": str(folder)}, num_workers=1):
        yield folder


def rows(width=40, seed=0):
    """Many of their distances tie."""
    return np.random.default_rng(seed).integers(0, 3, (40_000 // width, width)).astype("f4")


def nearest(distances, k):
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, 1).astype("f4"), order


@pytest.mark.parametrize(
    ("kind", "width", "chunks"),
    [("zarr3", 40, (130, 16)), ("dask", 3, (5000, 3)), ("dask-csr", 40, (300, 40))],
)
def test_rows_on_disk_give_the_exact_neighbours_and_ties(kind, width, chunks, scratch, tmp_path):
    X, Q = rows(width), rows(width, 1)[:60]
    stored = as_storage(kind, X, chunks, tmp_path)
    model = NearestNeighbors(n_neighbors=6).fit(stored)
    assert model.report_.solver == dml.plan(model, stored).solver == "on-disk"
    found = dask.compute(*model.kneighbors(to_zarr(tmp_path / "q.zarr", Q, (25, 2))))
    np.testing.assert_equal(found, nearest(cdist(Q, X), 6))
    del model
    gc.collect(0)
    assert not list(scratch.iterdir())


def test_each_row_is_left_out_even_among_its_duplicates(monkeypatch):
    monkeypatch.setattr(nearest_rows, "_PAIRS_A_THREAD", 1)
    X = rows(3)[:150]
    distances = cdist(X, X) + np.diag(np.full(150, np.inf))
    model = NearestNeighbors(n_neighbors=4).fit(X)
    with threadpool_limits(2):
        np.testing.assert_equal(model.kneighbors(), nearest(distances, 4))
    graph = model.kneighbors_graph(mode="distance")
    assert graph.nnz == 600
    np.testing.assert_array_equal(graph.indices.reshape(-1, 4), np.sort(nearest(distances, 4)[1]))
    np.testing.assert_array_equal(np.sort(graph.data.reshape(-1, 4)), nearest(distances, 4)[0])
    with pytest.raises(ValueError, match="only 149 other rows"):
        model.kneighbors(n_neighbors=150)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_cosine_with_rows_of_zeros(form):
    X = np.random.default_rng(0).normal(size=(40, 6))
    X[[3, 30]] = 0
    found = NearestNeighbors(metric="cosine").fit(form(X[:20])).kneighbors_graph(form(X[20:]), 20, "distance")
    expected = (
        reference.NearestNeighbors(metric="cosine").fit(X[:20]).kneighbors_graph(X[20:], 20, "distance")
    )
    np.testing.assert_allclose(found.toarray(), expected.toarray(), atol=1e-14)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_model_owns_its_rows_and_notices_when_they_change(form, scratch, tmp_path):
    X, Q, saved = rows(), rows(seed=1)[:9], tmp_path / "model.zarr"
    expected, given = nearest(cdist(Q, X), 5), form(X)
    model = NearestNeighbors().fit(given)
    given *= 0
    dml.save(model, saved)
    shutil.rmtree(scratch)
    with pytest.raises(OSError, match="removed, replaced or damaged"):
        model.kneighbors(Q)
    loaded = dml.load(saved)
    dml.save(loaded, saved, overwrite=True)
    np.testing.assert_equal(loaded.kneighbors(Q), expected)
    structure = dml.open(saved, array="structure").to_dask().compute().tobytes()
    assert b"kept-" in structure
    assert str(tmp_path).encode() not in structure
    dml.save(NearestNeighbors().fit(form(rows(seed=2))), saved, overwrite=True)
    with pytest.raises(OSError, match="removed, replaced or damaged"):
        loaded.kneighbors(Q)


def test_copies_share_the_rows_on_disk_and_pickles_hold_them(scratch):
    X = rows()
    model, expected = NearestNeighbors().fit(X), nearest(cdist(X[:9], X), 5)
    pickled, twin = pickle.dumps([model, copy.copy(model)]), copy.deepcopy(model)
    assert len(pickled) < 1.5 * X.nbytes
    with dask.config.set({"dml.memory-limit": "100kB"}), pytest.raises(MemoryError, match=r"dml\.save"):
        pickle.dumps(model)
    del model
    gc.collect(0)
    np.testing.assert_equal(twin.kneighbors(X[:9]), expected)
    del twin
    gc.collect(0)
    assert not list(scratch.iterdir())
    np.testing.assert_equal(pickle.loads(pickled)[1].kneighbors(X[:9]), expected)


def test_workers_are_sent_no_rows_that_are_on_disk(scratch):
    assert len(pickled_for_workers(NearestNeighbors().fit(rows()))) < rows().nbytes / 10


def test_the_rows_outlast_a_checkpoint(scratch, tmp_path):
    X = rows()
    with dask.config.set({"dml.checkpoint": str(tmp_path / "checkpoint")}):
        model = NearestNeighbors().fit(to_zarr(tmp_path / "x.zarr", X, (250, 40)))
    np.testing.assert_equal(model.kneighbors(X[:9]), nearest(cdist(X[:9], X), 5))


def test_a_missing_value_is_named():
    X = rows()[:30]
    model = NearestNeighbors().fit(X)
    X[21, 7] = np.nan
    for call in (model.kneighbors, model.fit):
        with pytest.raises(ValueError, match="NaN at row 21, column 7"):
            call(X)


def test_the_routes_are_logged_with_their_sizes(caplog, scratch):
    with caplog.at_level("INFO", "dml"):
        NearestNeighbors().fit(rows())
        assert "rejects rows in memory: they take 0.16 MB, and 0.125 MB fit" in caplog.text
        assert "takes rows on disk" in caplog.text
        with dask.config.set({"dml.memory-limit": "100MB"}):
            NearestNeighbors().fit(rows(4)).kneighbors(rows(4)[:3])
    assert "takes rows in memory" in caplog.text
    assert "takes a k-d tree: 10,000 dense rows of 4 columns" in caplog.text
