from functools import partial

import dask
import numpy as np
import pytest
from sklearn import linear_model as reference
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold

import dml
from dml.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV, enet_path, lasso_path
from dml.linear_model._lasso import wide as lasso_wide
from tests.support import as_storage, counted, to_zarr
from tests.support.awkward import forcing
from tests.support.regression import counts, regression

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
EXACT = {"tol": 1e-13, "max_iter": 100_000}
SHAPES = {"gram": (90, 12), "working_set": (40, 400)}


@pytest.fixture(params=SHAPES)
def solver(request, monkeypatch):
    # Small sets make a small problem take several rounds.
    monkeypatch.setattr(lasso_wide, "_LEAST_GROWTH", 6)
    return request.param


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("zarr3", {"l1_ratio": 1.0}),
        ("csr", {"l1_ratio": 0.5, "fit_intercept": False}),
        ("numpy", {"l1_ratio": 0.9, "positive": True}),
        ("dask-csc", {"l1_ratio": 1.0, "positive": True}),
    ],
)
def test_as_scikit_learn_with_no_trace_of_unweighted_rows(solver, kind, options, tmp_path):
    X, y = regression(*SHAPES[solver], targets=2)
    weights = counts(len(y))
    expected = reference.ElasticNet(0.2, **options, **EXACT).fit(X, y, weights)
    X[weights == 0] = np.nan
    model = ElasticNet(0.2, **options).fit(as_storage(kind, X, (50, 150), tmp_path), y, weights)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-7)
    assert (model.dual_gap_ < 1e-10).all()
    assert model.report_.solver == solver


@pytest.mark.parametrize("kind", ["numpy", "csc"])
def test_cross_validation_is_as_scikit_learn(solver, kind, tmp_path):
    X, y = regression(*SHAPES[solver])
    weights, cv = counts(len(y)) + 0.5, KFold(3, shuffle=True, random_state=0)
    options = {"l1_ratio": [0.5, 1.0], "alphas": 8, "eps": 0.02, "cv": cv}
    model = ElasticNetCV(**options).fit(as_storage(kind, X, None, tmp_path), y, weights)
    expected = reference.ElasticNetCV(**options, **EXACT).fit(X, y, weights)
    np.testing.assert_allclose(model.alphas_, expected.alphas_)
    np.testing.assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-3)
    assert (model.alpha_, model.l1_ratio_) == pytest.approx((expected.alpha_, expected.l1_ratio_))
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-8)


def test_paths(solver):
    X, y = regression(*SHAPES[solver])
    alphas, coefs, gaps = lasso_path(X, y, alphas=10, eps=0.02, tol=1e-8)
    expected = reference.lasso_path(X, y, alphas=10, eps=0.02, **EXACT)
    np.testing.assert_allclose(alphas, expected[0])
    np.testing.assert_allclose(coefs, expected[1], atol=1e-6)
    assert gaps.max() < 1e-6
    centred = enet_path(X, y, alphas=[0.3, 2.0], fit_intercept=True, tol=1e-8)[1]
    np.testing.assert_allclose(centred[:, 1], reference.ElasticNet(0.3, **EXACT).fit(X, y).coef_, atol=1e-6)


def test_search_scoring_and_refit_take_one_pass(tmp_path):
    X, y = regression(300, 10)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (70, 4)))
    model = LassoCV().fit(stored, y)
    assert set(reads.values()) == {1}
    assert model.report_.passes == dml.plan(model, stored, y).passes == 1
    assert model.mse_path_.shape == (100, 5)


def test_very_wide_data_needs_few_passes_and_no_square_array(tmp_path):
    X, y = regression(50, 20_000)
    stored = to_zarr(tmp_path / "x.zarr", X, (50, 2000), compressors=None)
    with dask.config.set({"dml.memory-limit": "40MB"}):
        model, search = Lasso(0.5).fit(stored, y), LassoCV(alphas=[4, 2, 1, 0.5], cv=3).fit(stored, y)
    slopes = (y - model.predict(X)) @ X / 50
    np.testing.assert_allclose(slopes[model.coef_ != 0], 0.5 * np.sign(model.coef_[model.coef_ != 0]))
    assert np.abs(slopes).max() <= 0.5 * (1 + 1e-4)
    assert model.report_.passes <= 4
    assert search.report_.passes <= 3 * model.report_.passes


@forcing(lasso="wide")
def test_a_working_set_too_tall_to_hold_is_read_again(tmp_path):
    X, y = regression(8000, 20)
    with dask.config.set({"dml.memory-limit": "3MB"}):
        model = Lasso(0.1).fit(to_zarr(tmp_path / "x.zarr", X, (2000, 20), compressors=None), y)
    np.testing.assert_allclose(model.coef_, reference.Lasso(0.1, **EXACT).fit(X, y).coef_, atol=1e-9)


def test_collinear_float32_is_as_the_same_array_in_float64():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 1), "f4") + 3e-3 * rng.standard_normal((12_000, 300), "f4")
    y = X[:, :4] @ [30, -20, 10, 5] + 0.01 * rng.normal(size=12_000)
    rough, exact = Lasso(1e-5).fit(X, y), Lasso(1e-5).fit(X.astype(float), y)
    np.testing.assert_allclose(rough.coef_, exact.coef_, atol=1e-4)
    assert np.abs((y - exact.predict(X.astype(float))) @ X / len(y)).max() == pytest.approx(1e-5, rel=1e-3)


def test_degenerate_problems(solver):
    X, y = regression(*SHAPES[solver])
    X[:, 0], X[:, 1] = 3.0, X[:, 2]
    expected = reference.Lasso(0.1, **EXACT).fit(X, y)
    np.testing.assert_allclose(Lasso(0.1).fit(X, y).predict(X), expected.predict(X), atol=1e-7)
    assert Lasso(1e6).fit(X, y).sparse_coef_.nnz == 0
    np.testing.assert_array_equal(LassoCV(alphas=3).fit(X, np.full(len(y), 2.0)).predict(X), 2.0)
    assert not Lasso().fit(np.ones(X.shape), y).coef_.any()
    ridge = reference.Ridge(len(y) * 0.5).fit(X, y)
    np.testing.assert_allclose(ElasticNet(0.5, l1_ratio=0).fit(X, y).coef_, ridge.coef_, atol=1e-9)


def test_an_unfinished_descent_says_so_and_its_gap_bounds_the_loss(solver):
    X, y = regression(*SHAPES[solver])

    def objective(model):
        return np.mean((y - model.predict(X)) ** 2) / 2 + 0.01 * np.abs(model.coef_).sum()

    with pytest.warns(ConvergenceWarning, match="Lasso did not converge"):
        rough = Lasso(0.01, max_iter=2).fit(X, y)
    assert 0 < objective(rough) - objective(Lasso(0.01).fit(X, y)) <= rough.dual_gap_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Lasso(-1), "alpha must be"),
        (ElasticNet(l1_ratio=2), "l1_ratio must be"),
        (ElasticNetCV(l1_ratio=0), "pass alphas as a list"),
        (LassoCV(alphas=[1, np.nan]), "alphas must be"),
        (LassoCV(eps=0), "eps must be"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*regression(20, 5))


def test_a_small_penalty_on_correlated_columns_converges_from_zero():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 40)) @ (np.arange(1, 41)[:, None] ** -0.7 * rng.normal(size=(40, 400)))
    X += 0.1 * rng.normal(size=X.shape)
    y = X[:, :20] @ rng.normal(size=20) + 0.01 * rng.normal(size=len(X))
    X, y = X - X.mean(axis=0), y - y.mean()
    alpha = 1e-4 * np.abs(y @ X).max() / len(y)
    coef = Lasso(alpha).fit(X, y).coef_
    slopes = (y - X @ coef) @ X / (len(y) * alpha)
    assert np.where(coef != 0, np.abs(slopes - np.sign(coef)), np.abs(slopes) - 1).max() < 1e-4


@pytest.mark.parametrize("fit", [LassoCV(alphas=10**9).fit, partial(lasso_path, alphas=10**9)])
def test_a_grid_too_long_to_hold_is_refused_before_reading(fit, tmp_path):
    X, y = regression(90, 12)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (30, 12)))
    with pytest.raises(MemoryError, match="1,000,000,000"):
        fit(stored, y)
    assert not reads
