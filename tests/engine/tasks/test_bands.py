"""Large Grams are cut into bands, so that a cluster has tasks for all its workers."""

from unittest import mock

import dask
import numpy as np
import pytest
import zarr
from sklearn import linear_model
from sklearn.model_selection import KFold

import dml
from dml.decomposition import PCA
from dml.linear_model import Ridge, RidgeCV
from dml.numerics.summaries import GramBand
from tests.support.awkward import forcing
from tests.support.clusters import pretend_cluster, unwritten


@pytest.mark.parametrize("chunks", [(5_000, 5_000), (20_000, 5_000), (10_000, 1_000)])
@pytest.mark.parametrize(("memory", "threads"), [(8e9, 1), (8e9, 4), (64e9, 8)])
def test_ridge_cv_on_200_gb_fills_a_cluster(tmp_path, chunks, memory, threads):
    X = unwritten(tmp_path, (10_000_000, 5_000), chunks)
    with pretend_cluster(memory, threads, client_memory=16e9):
        plan = dml.plan(RidgeCV(), X)
    assert plan.solver == "gram"
    assert plan.tasks >= 800
    assert plan.passes <= 4


def test_consecutive_folds_need_no_bands_where_shuffled_ones_do(tmp_path):
    X = unwritten(tmp_path, (10_000_000, 5_000), (5_000, 5_000))
    with pretend_cluster(64e9, 8, client_memory=16e9):
        plain, shuffled = (dml.plan(RidgeCV(cv=KFold(5, shuffle=flag)), X) for flag in (False, True))
    assert plain.passes == 1 < shuffled.passes
    assert min(plain.tasks, shuffled.tasks) >= 800


@pytest.mark.parametrize("solver", ["auto", "covariance_eigh"])
@pytest.mark.parametrize("threads", [1, 4])
def test_pca_on_a_terabyte_fills_a_cluster_of_small_workers(tmp_path, solver, threads):
    X = unwritten(tmp_path, (25_000_000, 10_000), (2_500, 10_000))
    with pretend_cluster(8e9, threads):
        plan = dml.plan(PCA(10, svd_solver=solver), X)
    assert plan.tasks >= 800
    assert plan.memory <= 4e9
    assert plan.passes <= 8


def test_a_gram_larger_than_a_worker_goes_to_a_large_client(tmp_path):
    X = unwritten(tmp_path, (1_000_000, 20_000), (1_000, 20_000))
    with pretend_cluster(4e9, 1, client_memory=64e9):
        assert dml.plan(Ridge(), X).solver == "gram"


def test_the_plan_does_not_follow_the_live_workers(tmp_path):
    X = unwritten(tmp_path, (2_000_000, 3_000), (5_000, 3_000))
    plans = []
    for workers in (1, 500):
        with pretend_cluster(8e9, 4, workers=workers):
            plans.append([dml.plan(model, X) for model in (RidgeCV(), PCA(300))])
    assert plans[0] == plans[1]


@pytest.mark.parametrize(("width", "count"), [(1, 3), (2, 3), (7, 2), (100, 8)])
def test_bands_cover_the_gram_and_share_its_arithmetic(width, count):
    values = np.random.default_rng(0).normal(size=(9, width))
    bands = GramBand.covering(width, count)
    totals = [band.add_row(band.of(values[1:], 0), values[0]) for band in bands]
    np.testing.assert_allclose(GramBand.joined(totals), values.T @ values, atol=1e-13)
    assert [total.nbytes for total in totals] == [band.nbytes(width) for band in bands]
    assert sum(band.operations(width, None) for band in bands) == pytest.approx(width)


@pytest.fixture
def small_tasks():
    with mock.patch("dml.engine.tasks.planner._LEAST_REGION_BYTES", 1):
        yield


def stored(tmp_path, shape, chunks):
    rng = np.random.default_rng(1)
    X = rng.normal(size=shape) * rng.uniform(1, 3, shape[1]) + 100 + np.arange(shape[0])[:, None] / 50
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=chunks)
    return X, X[:, :3] + rng.normal(size=(shape[0], 3)), rng.integers(3, size=shape[0]), tmp_path / "x.zarr"


@pytest.mark.parametrize(
    ("shape", "chunks", "route"), [((300, 23), (40, 9), "tall"), ((31, 200), (12, 30), "wide")]
)
@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_in_bands(tmp_path, small_tasks, shape, chunks, route, intercept):
    X, y, weights, path = stored(tmp_path, shape, chunks)
    expected = linear_model.Ridge(50, fit_intercept=intercept, solver="svd").fit(X, y, weights)
    with forcing(gram="bands", ridge=route):
        model = Ridge(50, fit_intercept=intercept)
        plan, found = dml.plan(model, path, y), model.fit(path, y, weights)
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-8)
    assert plan.passes == found.report_.passes == 3 + (route == "wide")


@pytest.mark.parametrize(("shape", "chunks"), [((300, 23), (40, 9)), ((31, 500), (12, 70))])
def test_pca_in_bands(tmp_path, small_tasks, shape, chunks):
    X, _, _, path = stored(tmp_path, shape, chunks)
    with forcing(gram="bands"):
        found = PCA(4, svd_solver="covariance_eigh").fit(path)
    _, values, vectors = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    np.testing.assert_allclose(found.singular_values_, values[:4], rtol=1e-10)
    np.testing.assert_allclose(np.abs(found.components_), np.abs(vectors[:4]), atol=1e-8)
    assert found.report_.passes >= 3


def test_folds_in_bands_give_the_same_bits_on_threads_on_workers_and_with_a_checkpoint(
    tmp_path, small_tasks, request
):
    X, y, _, path = stored(tmp_path, (300, 23), (40, 9))
    options = {"alphas": [1, 30, 1000], "cv": KFold(4, shuffle=True, random_state=0)}
    expected = linear_model.RidgeCV(**options, scoring="neg_mean_squared_error").fit(X, y[:, 0])

    def fit(**settings):
        with forcing(gram="bands"), dask.config.set(num_workers=1, **settings):
            return RidgeCV(**options).fit(path, y[:, 0])

    found, kept = fit(), fit(dml__checkpoint=str(tmp_path / "kept"))
    assert found.alpha_ == expected.alpha_
    assert found.report_.passes == 3
    np.testing.assert_allclose(found.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_array_equal(kept.coef_, found.coef_)
    request.getfixturevalue("client")
    np.testing.assert_array_equal(fit().coef_, found.coef_)


def test_a_bad_value_is_named_from_any_band(tmp_path, small_tasks, client):
    _, y, _, path = stored(tmp_path, (300, 23), (40, 9))
    zarr.open_array(path, mode="r+")[211, 1] = np.nan
    with forcing(gram="bands"), pytest.raises(ValueError, match="row 211"):
        Ridge().fit(path, y)
