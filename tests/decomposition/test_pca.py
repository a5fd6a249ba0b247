import tracemalloc

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st

import dml
from dml.decomposition import PCA
from tests.support import STORAGE_KINDS, as_storage, counted, to_zarr
from tests.support.spectra import assert_right, low_rank, standardised, true_variances, with_singular_values

SOLVERS = ("auto", "covariance_eigh", "tsqr", "randomized")
every_solver = pytest.mark.parametrize("solver", SOLVERS)
both_shapes = pytest.mark.parametrize("shape", [(300, 110), (110, 300)], ids=["tall", "wide"])


@both_shapes
@pytest.mark.parametrize("whiten", [False, True])
def test_equals_scikit_learn(shape, whiten):
    X = low_rank(*shape)
    ours, theirs = (
        PCA(6, whiten=whiten).fit(X),
        sklearn.decomposition.PCA(6, whiten=whiten, svd_solver="full").fit(X),
    )
    for name in [
        "components",
        "explained_variance",
        "explained_variance_ratio",
        "singular_values",
        "mean",
        "noise_variance",
    ]:
        np.testing.assert_allclose(getattr(ours, f"{name}_"), getattr(theirs, f"{name}_"), atol=1e-9)
    scores = theirs.transform(X)
    np.testing.assert_allclose(ours.transform(X), scores, atol=1e-9)
    np.testing.assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    if not whiten:
        np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))
        np.testing.assert_allclose(ours.score(da.from_array(X, chunks=70)), theirs.score(X))
        np.testing.assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)


@pytest.mark.parametrize("kind", STORAGE_KINDS)
@both_shapes
def test_every_storage_gives_numpys_result(kind, shape, tmp_path):
    X = low_rank(*shape) * (np.random.default_rng(0).random(shape) < 0.4)
    stored = as_storage(kind, X, (100, 50), tmp_path)
    pca = PCA(0.9, scale=True).fit(stored)
    truth = true_variances(X, scale=True)
    assert pca.n_components_ == np.searchsorted(np.cumsum(truth) / truth.sum(), 0.9) + 1
    assert_right(pca, X)
    np.testing.assert_allclose(pca.transform(stored), standardised(X, True) @ pca.components_.T, atol=1e-9)


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(2, 220), st.integers(1, 220)),
    chunks=st.tuples(st.integers(30, 220), st.integers(30, 220)),
    decay=st.sampled_from([0, 0.5, 2, 6]),
    noise=st.sampled_from([0, 1e-6, 1]),
    count=st.integers(1, 12),
    solver=st.sampled_from(SOLVERS),
    scale=st.booleans(),
    dtype=st.sampled_from(["float32", "float64"]),
)
def test_any_shape_and_spectrum(shape, chunks, decay, noise, count, solver, scale, dtype):
    X = low_rank(*shape, rank=8, decay=decay, noise=noise).astype(dtype)
    assert_right(
        PCA(min(count, *shape), svd_solver=solver, scale=scale).fit(da.from_array(X, chunks=chunks)), X
    )


@every_solver
def test_flat_spectrum(solver):
    X = np.random.default_rng(0).random((1000, 1000) if solver == "auto" else (400, 400))
    assert_right(PCA(5, svd_solver=solver).fit(X), X)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-9])
def test_randomized_on_a_steep_spectrum(tol):
    X = with_singular_values(2000, 200, 0.5 ** np.arange(200))
    assert_right(PCA(10, svd_solver="randomized", tol=tol).fit(X), X)


def test_auto_moves_to_tsqr_when_rounding_hides_a_variance():
    X = with_singular_values(500, 30, 0.5 ** np.arange(30))
    pca = PCA().fit(X)
    assert (pca.report_.solver, pca.report_.passes) == ("tsqr", 2)
    np.testing.assert_allclose(pca.explained_variance_, true_variances(X), rtol=1e-4)


@every_solver
@pytest.mark.parametrize("kind", ["numpy", "dask", "csr"])
def test_float32_far_from_the_origin(solver, kind, tmp_path):
    X = (np.random.default_rng(0).standard_normal((20_000, 10)) * np.linspace(3, 0.3, 10) + 1e4).astype(
        "float32"
    )
    stored = as_storage(kind, X, (7000, 10), tmp_path)
    pca = PCA(svd_solver=solver).fit(stored)
    assert_right(pca, X)
    scores = np.asarray(pca.transform(stored))
    assert scores.dtype == pca.components_.dtype == pca.explained_variance_.dtype == np.float32
    np.testing.assert_allclose(scores, standardised(X) @ pca.components_.T, atol=1e-5)


@both_shapes
def test_int8_is_treated_as_float64(shape):
    X = np.random.default_rng(0).integers(-128, 128, shape, dtype=np.int8)
    pca = PCA(5).fit(X)
    assert_right(pca, X)
    assert pca.transform(X).dtype == np.float64


def test_sparse_data_is_never_densified():
    X = scipy.sparse.random_array((40_000, 30_000), density=2e-5, format="csr", rng=0)
    factor = scipy.sparse.random_array((40_000, 1), density=0.01, rng=1)
    X = (X + factor @ scipy.sparse.random_array((1, 30_000), density=0.003, rng=2)).tocsr()
    with dask.config.set({"dml.memory-limit": "300MB"}):
        pca = PCA(1, scale=True).fit(X)
    assert pca.transform(X).var(ddof=1) == pytest.approx(pca.explained_variance_[0], rel=1e-4)
    assert pca.explained_variance_[0] > 80


@every_solver
@both_shapes
@pytest.mark.parametrize("sparse", [False, True])
def test_weights_equal_repeated_rows_and_multiplied_columns(solver, shape, sparse):
    rng = np.random.default_rng(0)
    X = low_rank(*shape) * (rng.random(shape) < 0.7)
    counts, multipliers = rng.integers(0, 4, shape[0]), rng.random(shape[1]) + 0.5
    repeated = standardised(np.repeat(X, counts, axis=0), scale=True) * multipliers
    X[counts == 0] = np.nan
    pca = PCA(4, scale=True, svd_solver=solver, tol=1e-8)
    pca.fit(scipy.sparse.csr_array(X) if sparse else X, sample_weight=counts, feature_weight=multipliers)
    np.testing.assert_allclose(pca.explained_variance_, true_variances(repeated)[:4], rtol=1e-8)
    scores = pca.transform(np.repeat(X, counts, axis=0))
    np.testing.assert_allclose(scores, repeated @ pca.components_.T, atol=1e-9)


def test_weights_that_sum_to_one_are_relative():
    X, weights = low_rank(200, 5), np.random.default_rng(0).dirichlet(np.ones(200))
    expected = np.linalg.eigvalsh(np.cov(X.T, aweights=weights))[::-1]
    np.testing.assert_allclose(PCA().fit(X, sample_weight=weights).explained_variance_, expected)


def test_inverse_transform_undoes_scaling_weighting_and_whitening():
    X = low_rank(100, 6)
    pca = PCA(scale=True, whiten=True).fit(X, feature_weight=np.arange(1, 7))
    restored = pca.inverse_transform(pca.transform(da.from_array(X, chunks=(30, 4))))
    assert isinstance(restored, da.Array)
    np.testing.assert_allclose(restored, X, atol=1e-10)


@every_solver
@both_shapes
@pytest.mark.parametrize("sparse", [False, True])
def test_constant_columns_and_missing_rank(solver, shape, sparse):
    X = low_rank(*shape, rank=3, noise=0)
    X[:, 5], X[:, 6] = 0.1, 0
    pca = PCA(6, scale=True, whiten=True, svd_solver=solver).fit(scipy.sparse.csr_array(X) if sparse else X)
    truth = true_variances(np.delete(X, [5, 6], axis=1), scale=True)[:6]
    np.testing.assert_allclose(pca.explained_variance_, truth, rtol=1e-4, atol=1e-11)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-12)
    np.testing.assert_allclose(pca.transform(X).std(axis=0, ddof=1), [1, 1, 1, 0, 0, 0], atol=1e-4)


@every_solver
@both_shapes
def test_a_constant_matrix(solver, shape):
    pca = PCA(2, svd_solver=solver, whiten=True).fit(np.full(shape, 0.3))
    assert not pca.explained_variance_.any()
    assert not pca.explained_variance_ratio_.any()
    assert not pca.transform(np.full(shape, 0.3)).any()


@every_solver
@both_shapes
def test_columns_missing_in_every_row_are_left_out(solver, shape):
    X = low_rank(*shape)
    land = np.arange(shape[1]) % 7 == 0
    sea = PCA(3, tol=1e-9).fit(X[:, ~land])
    X[:, land] = np.nan
    stored = da.from_array(X, chunks=(70, 60))
    pca = PCA(3, svd_solver=solver, tol=1e-9).fit(stored)
    np.testing.assert_allclose(pca.explained_variance_ratio_, sea.explained_variance_ratio_)
    assert not pca.components_[:, land].any()
    np.testing.assert_allclose(pca.transform(stored), sea.transform(X[:, ~land]), atol=1e-3)
    assert np.isnan(pca.inverse_transform(np.zeros((1, 3)))[0]).tolist() == land.tolist()


@every_solver
@both_shapes
@pytest.mark.parametrize(
    ("row", "bad", "word"), [(0, np.nan, "NaN"), (104, np.nan, "NaN"), (0, -np.inf, "Infinite")]
)
def test_a_bad_value_is_named(solver, shape, row, bad, word, tmp_path):
    X = low_rank(*shape)
    X[row, 77] = bad
    names = [f"gene{column}" for column in range(shape[1])]
    for kind in ("zarr3", "csr"):
        stored = dml.open(as_storage(kind, X, (50, 50), tmp_path), feature_names=names)
        with pytest.raises(ValueError, match=rf"{word}.* at row {row}, column 77 \(gene77\)"):
            PCA(2, svd_solver=solver).fit(stored)


def test_a_column_missing_in_whole_chunks_only_is_refused():
    X = low_rank(300, 8)
    X[100:200, 3] = np.nan
    with dask.config.set({"dml.memory-limit": "100kB"}), pytest.raises(ValueError, match="row 100, column 3"):
        PCA(2).fit(da.from_array(X, chunks=(100, 8)))


def test_transform_names_a_bad_value_too():
    X = low_rank(300, 8)
    pca = PCA(2).fit(X)
    X[250, 6] = np.nan
    with pytest.raises(ValueError, match="NaN at row 250, column 6"):
        pca.transform(da.from_array(X, chunks=(100, 4))).compute()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 9}, "n_components=9 must be at most"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 1.5}, "share of the variance"),
        ({"svd_solver": "arpack"}, "svd_solver must be one of"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_parameters_are_refused_before_reading(options, message, tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", low_rank(50, 8), (10, 8)))
    with pytest.raises(ValueError, match=message):
        PCA(**options).fit(stored)
    assert not reads


def test_a_failed_fit_leaves_the_earlier_one():
    X = low_rank(50, 8)
    pca = PCA(2).fit(X)
    scores = pca.transform(X)
    with pytest.raises(ValueError, match=r"sample_weight is -1\.0 at row 0"):
        pca.fit(X[:, :4], sample_weight=-np.ones(50))
    np.testing.assert_array_equal(pca.transform(X), scores)


@pytest.mark.parametrize(
    ("shape", "chunks", "passes"), [((900, 40), (100, 15), 1), ((40, 900), (15, 100), 2)]
)
def test_reads(shape, chunks, passes, tmp_path):
    X = low_rank(*shape)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, chunks))
    assert dml.plan(PCA(3), stored).passes == passes
    pca = PCA(3).fit(stored)
    assert (pca.report_.passes, len(reads), set(reads.values())) == (passes, 27, {passes})
    assert pca.report_.bytes_read == passes * X.nbytes
    pca.transform(stored).compute()
    assert set(reads.values()) == {passes + 1}


def test_usarrests(test_data):
    frame = pd.read_csv(test_data / "usarrests" / "USArrests.csv", index_col=0)
    pca = PCA(scale=True).fit(frame)
    np.testing.assert_allclose(
        pca.explained_variance_ratio_, [0.62006039, 0.24744129, 0.0891408, 0.04335752], atol=1e-8
    )
    np.testing.assert_allclose(
        pca.components_[0], [0.53589947, 0.58318363, 0.27819087, 0.54343209], atol=1e-8
    )


def test_hapmap2(test_data, tmp_path):
    data = np.load(test_data / "hapmap2" / "derived_hapmap2.npz")
    dosages = np.where(data["G"] < 0, np.nan, data["G"])[:, data["chrom"] <= 22]
    dosages = dosages[:, ~np.isnan(dosages).all(axis=0)]
    frequency = np.nanmean(dosages, axis=0) / 2
    varied = (frequency > 0) & (frequency < 1)
    X = np.nan_to_num((dosages - 2 * frequency)[:, varied] / np.sqrt(frequency * (1 - frequency))[varied])
    assert X.shape == (279, 8722)
    pca = PCA(6).fit(to_zarr(tmp_path / "x.zarr", X, (279, 1000)))
    np.testing.assert_allclose(
        100 * pca.explained_variance_ratio_, [12.23, 5.84, 1.01, 0.95, 0.84, 0.74], atol=0.005
    )


@pytest.mark.parametrize("shape", [(200, 12), (12, 200)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_randomized_on_a_small_matrix_that_lacks_rank(shape, dtype):
    X = low_rank(*shape, rank=3, noise=0).astype(dtype)
    assert_right(PCA(5, svd_solver="randomized").fit(X), X)


def test_a_sparse_column_of_weights():
    X, counts = low_rank(60, 5), np.arange(60) % 3
    pca = PCA(2).fit(X, sample_weight=scipy.sparse.csr_array(counts[:, None]))
    np.testing.assert_allclose(pca.explained_variance_, true_variances(X.repeat(counts, axis=0))[:2])


@pytest.mark.parametrize("shape", [(5000, 200), (200, 5000)])
def test_score_keeps_to_the_memory_limit(shape, tmp_path):
    X = low_rank(*shape, dtype="float32")
    stored, pca = to_zarr(tmp_path / "x.zarr", X, (200, 200)), PCA(3).fit(X)
    expected = pca.score(stored)
    with dask.config.set({"dml.memory-limit": "12MB"}):
        tracemalloc.start()
        try:
            assert pca.score(stored) == pytest.approx(expected)
            assert tracemalloc.get_traced_memory()[1] < 12e6
        finally:
            tracemalloc.stop()
