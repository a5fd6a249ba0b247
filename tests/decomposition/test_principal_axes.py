"""The routes that large data takes, on small data."""

import re

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from dml.decomposition import PCA, TruncatedSVD
from dml.decomposition._svd import principal_axes
from dml.decomposition._svd import sketched as sketched_spectrum
from tests.support import counted, to_zarr
from tests.support.awkward import forcing
from tests.support.spectra import assert_right, low_rank, true_variances, with_singular_values


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(sketched_spectrum, "_FEWEST_COLUMNS", 128)
    with forcing(products="float32"):
        yield


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("shape", [(3000, 150), (150, 3000)])
@pytest.mark.parametrize("case", ["mild", "steep", "genotypes", "duplicates", "huge", "tiny"])
def test_float32_products_are_trusted_only_when_they_can_be(solver, shape, case):
    rng = np.random.default_rng(0)
    X = {
        "mild": lambda: low_rank(*shape),
        "steep": lambda: with_singular_values(*shape, 0.3 ** np.arange(20)),
        "genotypes": lambda: rng.binomial(2, 0.1 + 0.2 * (low_rank(*shape, rank=8) > 0)),
        "duplicates": lambda: np.tile(low_rank(shape[0], 10, decay=3, noise=1e-3), shape[1] // 10),
        "huge": lambda: low_rank(*shape) * 1e20,
        "tiny": lambda: low_rank(*shape) * 1e-24,
    }[case]().astype("float32")
    pca = PCA(8, svd_solver=solver).fit(X)
    assert_right(pca, X)
    if case == "mild" and solver == "auto":
        assert pca.report_.passes == 1 + (shape[0] < shape[1])
        assert pca.report_.error_estimate > 1e-6


def tall_store(X, tmp_path):
    return counted(to_zarr(tmp_path / "x.zarr", X, (2500, X.shape[1]), compressors=None))


@pytest.fixture(scope="module")
def tall():
    return low_rank(40_000, 160, rank=10, noise=0.3, dtype="float32")


def gram_variances(X, scale=False):
    return np.linalg.eigvalsh((np.corrcoef if scale else np.cov)(X.T.astype(float)))[::-1]


@pytest.mark.parametrize("scale", [False, True])
def test_the_sketch_reads_each_chunk_once(tall, scale, tmp_path):
    X = tall * np.geomspace(1, 1e3 if scale else 1, 160, dtype="float32")
    stored, reads = tall_store(X, tmp_path)
    pca = PCA(4, scale=scale).fit(stored)
    assert (pca.report_.solver, pca.report_.passes, set(reads.values())) == ("sketched_covariance", 1, {1})
    assert_right(pca, X, gram_variances(X, scale))


def test_the_sketch_without_centring(tall, tmp_path):
    svd = TruncatedSVD(4).fit(tall_store(tall, tmp_path)[0])
    truth = np.linalg.eigvalsh(tall.T.astype(float) @ tall)[::-1][:4]
    assert svd.report_.solver == "sketched_covariance"
    np.testing.assert_allclose(svd.singular_values_**2, truth, rtol=svd.report_.error_estimate)


@pytest.mark.parametrize("case", ["sorted", "flat"])
def test_rows_that_do_not_suit_the_sketch_still_take_one_pass(tall, case, tmp_path):
    X = (
        tall[np.argsort(tall[:, 0])]
        if case == "sorted"
        else np.random.default_rng(0).random(tall.shape, "float32")
    )
    stored, reads = tall_store(X, tmp_path)
    pca = PCA(4).fit(stored)
    assert (pca.report_.solver, set(reads.values())) == ("covariance_eigh", {1})
    assert_right(pca, X, gram_variances(X))


@pytest.mark.parametrize("rows", [1, 2, 5000])
@pytest.mark.parametrize("strength", [0.9, 1.1, 5])
def test_a_component_that_only_the_middle_rows_have_is_found(tall, rows, strength, tmp_path):
    rng, X = np.random.default_rng(0), tall.copy()
    size = np.sqrt(strength * gram_variances(tall)[3] * len(X) / rows / 160)
    X[20_000 : 20_000 + rows] += size * np.outer(rng.choice([-1, 1], rows), rng.standard_normal(160))
    assert_right(PCA(4).fit(tall_store(X, tmp_path)[0]), X, gram_variances(X))


@pytest.mark.parametrize("strength", [1.02, 1.5, 100])
@pytest.mark.parametrize("transpose", [False, True])
def test_krylov_finds_a_component_that_the_first_rows_lack(strength, transpose):
    rng, X = np.random.default_rng(0), low_rank(1200, 700, noise=0.1)
    size = np.sqrt(strength * true_variances(X)[4] * 12 / 700)
    X[-100:] += size * np.outer(rng.choice([-1, 1], 100), rng.standard_normal(700))
    X = X.T if transpose else X
    assert_right(PCA(5, svd_solver="randomized").fit(X), X)


def test_krylov_stops_after_one_pass_when_a_wider_block_holds_the_signal():
    X = low_rank(2400, 900, rank=40, noise=0.05, dtype="float32")
    pca = PCA(5, svd_solver="randomized").fit(X)
    assert pca.report_.bytes_read < 2.1 * X.nbytes
    assert_right(pca, X)


def test_krylov_restarts_within_a_small_memory_limit():
    X = np.random.default_rng(0).standard_normal((700, 600)) * np.linspace(1, 1.5, 600)
    with dask.config.set({"dml.memory-limit": "7MB"}):
        pca = PCA(3).fit(da.from_array(X, chunks=(50, 600)))
    assert pca.report_.solver == "randomized"
    assert_right(pca, X)


def test_krylov_grows_until_it_reaches_a_share():
    X = low_rank(600, 500, rank=60, decay=0.3, noise=0.1)
    pca = PCA(0.9, svd_solver="randomized").fit(X)
    assert pca.n_components_ == PCA(0.9, svd_solver="tsqr").fit(X).n_components_ > 24
    assert_right(pca, X)


def test_a_solver_that_cannot_converge_says_so(monkeypatch):
    monkeypatch.setattr(principal_axes, "MOST_STEPS", 3)
    X = np.random.default_rng(0).random((400, 400))
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        pca = PCA(5, svd_solver="randomized").fit(X)
    error = np.abs(pca.explained_variance_ / true_variances(X)[:5] - 1).max()
    assert pca.tol < error <= pca.report_.error_estimate


def test_the_log_gives_the_route_and_why_the_others_lost(caplog):
    with caplog.at_level("INFO", "dml"), dask.config.set({"dml.memory-limit": "50MB"}):
        PCA(3).fit(low_rank(3000, 150))
    assert re.search(r"SVD takes covariance_eigh on 150 columns: about .* s, .* limit of 50 MB", caplog.text)
    assert re.search(r"SVD rejects covariance_eigh on 3,000 rows: about .* s, against .* s", caplog.text)


def test_the_log_gives_a_route_that_does_not_fit_in_memory(caplog):
    caplog.set_level("INFO", "dml")
    with dask.config.set({"dml.memory-limit": "5MB"}), pytest.raises(MemoryError):
        PCA(3, svd_solver="tsqr").fit(low_rank(600, 500))
    assert re.search(r"SVD rejects tsqr on 500 columns: .* needs 16 MB .* limit is 5 MB", caplog.text)


def test_the_log_gives_each_step_up_in_precision(caplog):
    X = with_singular_values(3000, 150, 0.3 ** np.arange(20)).astype(np.float32)
    with caplog.at_level("INFO", "dml"):
        PCA(8, svd_solver="covariance_eigh").fit(X)
    verdicts = re.findall(r"SVD (\w+) the result of covariance_eigh in (\w+): .* most (\S+),", caplog.text)
    assert [verdict[:2] for verdict in verdicts] == [("rejects", "float32"), ("takes", "float64")]
    assert float(verdicts[0][2]) > 1e-4 > float(verdicts[1][2])
