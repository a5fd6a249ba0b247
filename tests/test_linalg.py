import dask.array as da
import numpy as np
import pytest

from dml import linalg
from tests.support import as_storage
from tests.support.spectra import low_rank, with_singular_values

MATRICES = {
    "plain": lambda: low_rank(500, 12),
    "ill-conditioned": lambda: with_singular_values(500, 12, np.geomspace(1, 1e-12, 12)),
    "graded": lambda: low_rank(500, 12) * np.geomspace(1e-8, 1e8, 12),
    "rank-deficient": lambda: low_rank(500, 4)[:, [0, 1, 1, 2, 0, 3]] * [1, 1, 1, 0, 2, 1],
    "square": lambda: low_rank(12, 12, rank=3, noise=0),
    "zero": lambda: np.zeros((500, 3)),
}


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("kind", ["numpy", "zarr3", "dask-csr"])
def test_tsqr(name, kind, tmp_path):
    X = MATRICES[name]()
    Q, R = linalg.tsqr(as_storage(kind, X, (130, 5), tmp_path))
    assert isinstance(Q, da.Array) == (kind != "numpy")
    Q = np.asarray(Q)
    np.testing.assert_allclose(Q.T @ Q, np.eye(X.shape[1]), atol=1e-12)
    assert np.all(np.linalg.norm(Q @ R - X, axis=0) <= 1e-13 * np.linalg.norm(X, axis=0) + 1e-300)
    np.testing.assert_array_equal(R, np.triu(R))
    assert np.all(np.diag(R) >= 0)


def test_tsqr_refuses_wide_data():
    with pytest.raises(ValueError, match="at least as many rows"):
        linalg.tsqr(np.ones((2, 3)))


@pytest.mark.parametrize("shape", [(300, 20), (20, 300)])
@pytest.mark.parametrize("k", [None, 3])
@pytest.mark.parametrize("noise", [0, 1])
def test_svd(shape, k, noise):
    X = low_rank(*shape, rank=6, noise=noise)
    U, s, Vt = linalg.svd(da.from_array(X, chunks=70), k)
    U, (left, values, right) = U.compute(), np.linalg.svd(X, full_matrices=False)
    np.testing.assert_allclose(s, values[:k], atol=1e-11)
    np.testing.assert_allclose(U * s @ Vt, left[:, :k] * values[:k] @ right[:k], atol=1e-10)
    for rows in (U.T, Vt):
        np.testing.assert_allclose(rows @ rows.T, np.eye(len(s)), atol=1e-12)


def test_float32_stays_float32():
    X = low_rank(50, 4, dtype="float32")
    assert {part.dtype for part in (*linalg.tsqr(X), *linalg.svd(X, 2), linalg.covariance(X))} == {X.dtype}


@pytest.mark.parametrize("kind", ["zarr3", "csc"])
def test_covariance_at_a_large_mean(kind, tmp_path):
    X, counts = low_rank(400, 6) + 1e9, np.arange(400) % 3
    found = linalg.covariance(as_storage(kind, X, (90, 4), tmp_path), sample_weight=counts)
    np.testing.assert_allclose(found, np.cov((X - 1e9).T, fweights=counts), atol=1e-12)
