import dask
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA as Reference
from zarr.storage import LocalStore

import dml
from dml.decomposition import PCA
from dml.storage.zarr import sparse as zarr_sparse
from tests.support.cells import counts
from tests.support.counting import CountingStore

VALUES = counts()


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(zarr_sparse, "_TILE_ENTRIES", 200)


def store(path, matrix, chunk=150, index_type="i4", **options):
    attributes = {"encoding-type": f"{matrix.format}_matrix", "shape": list(matrix.shape)}
    group = zarr.create_group(path, attributes=attributes, zarr_format=options.pop("version", 3))
    group.create_array("data", data=matrix.data, chunks=(chunk,), **options)
    group.create_array("indices", data=matrix.indices.astype(index_type), chunks=(chunk,), **options)
    group.create_array("indptr", data=matrix.indptr.astype(index_type), chunks=(32,))
    return group


def loaded(*source, **options):
    return dml.open(*source, **options).to_dask().compute().toarray()


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("f4", {"version": 2}),
        ("u2", {"chunk": 13, "shards": (130,), "index_type": "i8"}),
        ("f8", {"chunk": 10_000, "index_type": "u4"}),
    ],
)
def test_values_and_pca_match_the_dense_matrix(tmp_path, kind, dtype, options):
    store(tmp_path, kind(VALUES.astype(dtype)), **options)
    assert_array_equal(loaded(tmp_path), VALUES)
    assert_array_equal(loaded(tmp_path, transpose=True), VALUES.T)
    truth = Reference(3).fit(VALUES.astype("f8"))
    assert_allclose(PCA(3).fit(tmp_path).components_, truth.components_, atol=1e-5)


def test_a_task_decodes_each_chunk_once(tmp_path):
    store(tmp_path, sp.csr_array(VALUES))
    counting = CountingStore(LocalStore(tmp_path, read_only=True))
    X = dml.open(counting)
    assert all(key.startswith("indptr") for key in counting.reads)
    assert len(X.source.edges[0]) > 5
    assert PCA(2).fit(X).report_.passes == 1
    assert set(counting.reads.values()) == {1}


def test_the_other_axis_is_reached_through_scratch(tmp_path):
    values = sp.random_array((40_000, 50), density=0.4, format="csc", rng=0)
    store(tmp_path, values, chunk=20_000)
    with dask.config.set({"dml.memory-limit": "8MB"}):
        pca = PCA(2, svd_solver="covariance_eigh").fit(tmp_path)
    assert pca.report_.passes == 2
    assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(np.cov(values.toarray().T))[:-3:-1])


def test_unsorted_and_repeated_indices_are_summed(tmp_path):
    store(tmp_path, sp.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 3, 4]), shape=(3, 3)))
    assert loaded(tmp_path).tolist() == [[2, 0, 4], [0, 0, 0], [0, 4, 0]]


def test_a_matrix_with_no_entries(tmp_path):
    store(tmp_path, sp.csr_array((4, 3)))
    assert_array_equal(loaded(tmp_path), np.zeros((4, 3)))


@pytest.mark.parametrize(
    ("member", "place", "value", "message"),
    [
        ("indices", 300, 40, r"indices\[300\] is 40, outside 0 to 39"),
        ("indices", 0, -1, "is -1, outside"),
        ("indptr", 50, 1, "does not rise"),
        ("indptr", 90, 10**6, "counts 1,000,000 entries"),
    ],
)
def test_damage_is_named(tmp_path, member, place, value, message):
    store(tmp_path, sp.csr_array(VALUES))[member][place] = value
    with pytest.raises(OSError, match=message):
        PCA(2).fit(tmp_path)


def test_an_absent_chunk_is_an_error(tmp_path):
    store(tmp_path, sp.csr_array(VALUES.astype("i4")))
    (tmp_path / "data/c/2").unlink()
    with pytest.raises(FileNotFoundError, match=r"c/2 of .*data is absent"):
        loaded(tmp_path)
    assert loaded(tmp_path, absent_chunks="fill").sum() == VALUES.sum() - VALUES[VALUES > 0][300:450].sum()
