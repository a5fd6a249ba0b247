import hashlib
import pickle
import tracemalloc
from functools import partial

import dask
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
from scipy.spatial.distance import pdist

import dml
from dml.random_projection import (
    GaussianRandomProjection,
    OrthogonalRandomProjection,
    SparseRandomProjection,
    distortion,
)
from dml.random_projection import _seeded_product as seeded_product
from dml.random_projection._random_maps import normal_rows, sign_rows
from tests.support import as_storage, counted, to_zarr
from tests.support.parity import dense

every_kind = pytest.mark.parametrize(
    "kind", [GaussianRandomProjection, SparseRandomProjection, OrthogonalRandomProjection]
)
X = np.random.default_rng(0).poisson(0.5, (70, 150)).astype(float)


def digest(values, dtype):
    return hashlib.sha256(values.astype(dtype).tobytes()).hexdigest()[:16]


def test_the_matrices_never_change():
    """Saved models hold only a seed: a change here would silently change their output."""
    columns = np.r_[0:3000, 2**33]
    assert digest(normal_rows(7, columns, 301), "<f4") == "e95f13a2cc38580a"
    assert digest(np.stack(sign_rows(7, columns, 301, 8)), "<i8") == "a396174c1baceb5b"
    row = np.arange(1.0, 13)[None, :]
    gaussian = GaussianRandomProjection(3, random_state=7).fit_transform(row)
    np.testing.assert_allclose(gaussian[0], [-16.228803, -1.727441, 16.822277], atol=1e-6)
    sparse = SparseRandomProjection(10, random_state=7).fit_transform(row)
    np.testing.assert_allclose(sparse[0] * 8**0.5, [-22, -2, -38, -22, 0, 34, 62, 0, -15, -1], atol=1e-12)


def test_entries_have_their_distributions():
    normal = normal_rows(0, np.arange(4000), 50)
    assert scipy.stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(normal.T) - np.eye(50)).max() < 0.08
    signs = dense(SparseRandomProjection(64, random_state=0).fit(np.ones((2, 4000))).components_)
    assert ((signs != 0).sum(axis=0) == 8).all()
    assert scipy.stats.chisquare(np.r_[(signs > 0).sum(axis=1), (signs < 0).sum(axis=1)]).pvalue > 0.01
    basis = OrthogonalRandomProjection(30, random_state=0).fit(X).components_
    np.testing.assert_allclose(basis @ basis.T, 5 * np.eye(30), atol=1e-12)


@every_kind
@pytest.mark.parametrize(
    ("storage", "dtype"), [("fortran", "f8"), ("zarr3", "f4"), ("dask", "i1"), ("dask-csc", "f8")]
)
def test_equals_the_product_with_its_components(kind, storage, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(seeded_product, "_PIECE_ENTRIES", 200)
    monkeypatch.setattr("dml.random_projection.projections._LARGEST_KEPT", 0)
    model = kind(21, random_state=1).fit(X)
    scores = model.transform(as_storage(storage, X.astype(dtype), (66, 70), tmp_path))
    assert scores.dtype == dense(scores).dtype == ("f4" if dtype == "f4" else "f8")
    np.testing.assert_allclose(dense(scores), X @ model.components_.T, atol=1e-4 if dtype == "f4" else 1e-12)


def test_sparse_input_gives_sparse_output_unless_told_otherwise():
    assert sp.issparse(SparseRandomProjection(20).fit_transform(sp.csr_array(X)))
    assert not sp.issparse(SparseRandomProjection(20, dense_output=True).fit_transform(sp.csr_array(X)))


@pytest.mark.parametrize("kind", [GaussianRandomProjection, SparseRandomProjection])
def test_millions_of_columns_need_no_matrix(kind):
    wide = sp.csr_array(([1.0, 2.0], ([0, 1], [5, 2_999_999])), shape=(3, 3_000_000))
    with dask.config.set({"dml.memory-limit": "200MB"}):
        model = kind(512, random_state=0).fit(wide)
        lengths = np.linalg.norm(dense(model.transform(wide)), axis=1)
    np.testing.assert_allclose(lengths, [1, 2, 0], rtol=0.1)
    assert len(pickle.dumps(model)) < 2000
    with dask.config.set({"dml.memory-limit": "200MB"}), pytest.raises(MemoryError, match="512 x 3,000,000"):
        OrthogonalRandomProjection(512).fit(wide)


def test_long_dense_rows_keep_to_the_memory_limit():
    model = SparseRandomProjection(64, random_state=0).fit(wide := np.ones((2, 200_000), "f4"))
    model.transform(wide)
    with dask.config.set({"dml.memory-limit": "12MB"}):
        tracemalloc.start()
        model.transform(wide)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6


@pytest.mark.parametrize("seed", range(3))
def test_eps_holds_on_every_pair_of_one_hot_rows(seed):
    rows = sp.eye_array(1500, format="csr")

    def worst(**options):
        scores = dense(SparseRandomProjection(eps=0.3, random_state=seed, **options).fit_transform(rows))
        assert scores.shape[1] == 812
        return np.abs(scores @ scores.T - np.eye(1500)).max()

    assert worst() <= 0.3 < worst(density=8 / 812)


def test_auto_refuses_to_add_columns():
    with pytest.raises(ValueError, match="3,641 components, but X has n_features=150"):
        GaussianRandomProjection().fit(X)


@every_kind
@pytest.mark.parametrize("storage", ["zarr3", "dask-csr"])
def test_nan_is_refused_with_its_place(kind, storage, tmp_path):
    holed = X.copy()
    holed[41, 123] = np.nan
    stored = as_storage(storage, holed, (30, 100), tmp_path)
    with pytest.raises(ValueError, match="NaN at row 41, column 123"):
        kind(5).fit_transform(stored).compute()


def test_distortion_equals_a_direct_calculation(tmp_path):
    rows = np.vstack([X[:40], X[:1]])
    model = GaussianRandomProjection(30, random_state=0).fit(rows)
    before, after = (pdist(values, "sqeuclidean") for values in (rows, model.transform(rows)))
    errors = np.abs(after[before > 0] / before[before > 0] - 1)
    stored = as_storage("dask-csr", rows, (16, 64), tmp_path)
    for found in (distortion(stored, model), distortion(rows, model.transform(stored))):
        assert (found.max, found.mean, found.n_pairs) == pytest.approx((errors.max(), errors.mean(), 819))


@every_kind
def test_verify_draws_again_on_one_pass(kind, tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (30, 100)))
    if kind is SparseRandomProjection:
        # Otherwise the first draw would depend on eps.
        kind = partial(kind, density=0.2)
    first, seed = max(
        (kind(80, eps=0.99, verify=True, random_state=seed).fit(X).distortion_.max, seed) for seed in range(3)
    )
    model = kind(80, eps=0.999 * first, verify=True, random_state=seed).fit(stored)
    assert set(reads.values()) == {1}
    assert model.n_draws_ > 1
    dml.save(model, tmp_path / "model.zarr")
    assert distortion(X, dml.load(tmp_path / "model.zarr")).max == pytest.approx(model.distortion_.max)
    assert model.distortion_.max < first
    with pytest.raises(ValueError, match="None of 20 draws"):
        kind(3, verify=True, random_state=0).fit(X)


@every_kind
@pytest.mark.parametrize("keep", [False, True])
def test_inverse_transform_projects_back_to_the_scores(kind, keep):
    model = kind(12, compute_inverse_components=keep, random_state=0).fit(X)
    scores = model.transform(X)
    np.testing.assert_allclose(model.transform(model.inverse_transform(scores)), scores, atol=1e-10)
