"""PCA and the SVD on awkward data, on each route, against LAPACK's SVD in float64."""

import dask
import numpy as np
import pytest
import scipy.sparse

import dml
from dml.decomposition import PCA, TruncatedSVD
from tests.support import to_zarr
from tests.support.awkward import KINDS, awkward, forcing

COUNT = 4
# The shape, the solver asked for, the routes forced, and how X is held.
ROUTES = {
    "tall": ((1500, 30), "auto", {}, "float64"),
    "tall, float32 products": ((1500, 30), "auto", {"products": "float32"}, "float32"),
    "tall, sparse": ((1500, 30), "auto", {}, "csr"),
    "wide": ((60, 400), "auto", {}, "float64"),
    "wide, float32 products": ((60, 400), "auto", {"products": "float32"}, "float32"),
    "tsqr": ((1500, 30), "tsqr", {}, "float64"),
    "krylov": ((400, 150), "auto", {"svd": "randomized"}, "float64"),
    "krylov, float32 products": ((400, 150), "auto", {"svd": "randomized", "products": "float32"}, "float32"),
    "sketched": ((4200, 64), "auto", {"svd": "sketched_covariance", "products": "float32"}, "float32"),
}


def stored(X, held, tmp_path):
    if held == "csr":
        return scipy.sparse.csr_array(X)
    return to_zarr(tmp_path / "x.zarr", X, (len(X) // 8, X.shape[1] // 2))


def squared_singular_values(X, weights, centre):
    X, weights = X.astype(np.float64), np.ones(len(X)) if weights is None else weights
    X = X - np.average(X, axis=0, weights=weights) if centre else X
    _, values, axes = np.linalg.svd(np.sqrt(weights)[:, None] * X, full_matrices=False)
    return values[:COUNT] ** 2, axes[:COUNT]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", [PCA, TruncatedSVD])
def test_each_variance_is_within_its_estimate(model, kind, route, tmp_path, caplog):
    shape, solver, forced, held = ROUTES[route]
    X, _, _, weights = awkward(kind, *shape, dtype=np.float32 if held == "float32" else np.float64)
    model = PCA(COUNT, svd_solver=solver) if model is PCA else TruncatedSVD(COUNT, algorithm=solver)
    if kind == "huge column" and route.startswith("wide") and isinstance(model, TruncatedSVD):
        # Uncentred, that column is 1e12 times the others, which leaves a factor of the rows too few digits.
        with pytest.raises(ValueError, match="Column 0 varies"):
            model.fit(stored(X, held, tmp_path))
        return
    with forcing(**forced), caplog.at_level("INFO", "dml"):
        model.fit(stored(X, held, tmp_path), sample_weight=weights)
    # A route that proves too coarse is left for another, so it may show only in the log.
    assert all(name in caplog.text for name in forced.values()) or isinstance(model, TruncatedSVD)
    squares, axes = squared_singular_values(X, weights, isinstance(model, PCA))
    error = np.abs(model.singular_values_.astype(np.float64) ** 2 / squares - 1).max()
    # The attributes have the precision of X, and the reference's small values lose digits to its largest.
    rounding = 4 * np.finfo(model.singular_values_.dtype).eps + 1e-14 * np.sqrt(squares[0] / squares[-1])
    assert error <= model.report_.error_estimate + rounding
    assert model.report_.error_estimate <= model.tol
    assert abs(model.components_[0] @ axes[0]) > 0.99 or squares[1] > 0.9 * squares[0]


def beside_nanoseconds(rows, width):
    """Data with a column of times, and the variances that are left once that column is projected out."""
    X = awkward("heavy tails", rows, width).X
    X[:, 7] = 1.7e18 + 1e16 * np.random.default_rng(1).normal(size=rows)
    centred = X - X.mean(axis=0)
    times, rest = centred[:, 7] / np.linalg.norm(centred[:, 7]), np.delete(centred, 7, axis=1)
    singular = np.linalg.svd(rest - np.outer(times, times @ rest), compute_uv=False)
    return X, singular[: COUNT - 1] ** 2 / (rows - 1)


def test_a_huge_column_costs_the_others_no_digits(tmp_path):
    X, expected = beside_nanoseconds(1500, 30)
    pca = PCA(COUNT).fit(stored(X, "float64", tmp_path))
    np.testing.assert_allclose(pca.explained_variance_[1:], expected, rtol=1e-10)
    assert pca.report_.error_estimate < 1e-10


def test_variances_that_no_route_within_the_limit_can_give_are_refused(tmp_path):
    X, _ = beside_nanoseconds(1000, 1000)
    with dask.config.set({"dml.memory-limit": "12MB"}), pytest.raises(ValueError, match="Column 7 varies"):
        PCA(COUNT).fit(stored(X, "float64", tmp_path))


@pytest.mark.parametrize("kind", KINDS)
def test_the_covariance_is_right_entry_by_entry(kind, tmp_path):
    X, _, _, weights = awkward(kind, 1500, 12, dtype=np.float32)
    found = dml.linalg.covariance(stored(X, "float32", tmp_path), sample_weight=weights)
    expected = np.cov(X.astype(np.float64), rowvar=False, aweights=weights)
    scale = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    np.testing.assert_allclose(found / scale, expected / scale, atol=1e-6)


COVERED = {"PCA", "TruncatedSVD"}
