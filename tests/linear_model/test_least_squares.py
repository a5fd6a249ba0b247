import re

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from sklearn import linear_model as reference

from dml.linear_model import LinearRegression, Ridge
from tests.support import as_storage, to_zarr
from tests.support.awkward import forcing
from tests.support.regression import counts, regression

NIST_DIGITS = {
    "Norris": 11,
    "Pontius": 11,
    "NoInt1": 14,
    "NoInt2": 14,
    "Longley": 10,
    "Filip": 6.5,
    "Wampler1": 8.5,
    "Wampler2": 12,
    "Wampler3": 8.5,
    "Wampler4": 7,
    "Wampler5": 5,
}


def nist(path):
    lines = path.read_text().splitlines()
    certified = {
        int(found[1]): float(found[2]) for line in lines if (found := re.match(r"\s*B(\d+)\s+(\S+)", line))
    }
    table = np.loadtxt(lines[60:])
    X = table[:, 1:] if table.shape[1] > 2 else table[:, 1:] ** np.arange(1, max(certified) + 1)
    return X, table[:, 0], certified


@pytest.mark.parametrize("name", NIST_DIGITS)
def test_nist_digits_in_any_row_order_and_chunking(name, test_data, tmp_path):
    X, y, certified = nist(test_data / "nist" / f"{name}.dat")
    rng = np.random.default_rng(0)
    orders = [np.arange(len(y)), np.arange(len(y))[::-1], *(rng.permutation(len(y)) for _ in range(12))]
    for number, order in enumerate(orders):
        data = as_storage("dask", X[order], (1 + 2 * number, 3), tmp_path) if number < 4 else X[order]
        model = LinearRegression(fit_intercept=0 in certified).fit(data, y[order])
        found = np.append(model.intercept_, model.coef_)[list(certified)]
        np.testing.assert_allclose(found, list(certified.values()), rtol=10.0 ** -NIST_DIGITS[name])


def test_prostate(test_data):
    table = pd.read_csv(test_data / "prostate" / "prostate.csv")
    X = table.loc[:, "lcavol":"pgg45"]
    X, y, train = (X - X.mean()) / X.std(), table["lpsa"], table["train"].isin(["T", True, "TRUE"])
    model = LinearRegression().fit(X[train], y[train])
    published = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    np.testing.assert_allclose(np.append(model.intercept_, model.coef_), published, atol=5e-4)
    assert np.mean((model.predict(X[~train]) - y[~train]) ** 2) == pytest.approx(0.521, abs=5e-4)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("shape", "solver", "passes"),
    [((80, 6), "tsqr", 1), ((2500, 100), "gram", 1), ((20, 50), "tsqr", 1), ((30, 400), "dual_gram", 2)],
)
def test_as_scikit_learn(shape, solver, passes, intercept):
    (X, y), weights = regression(*shape, targets=2), counts(shape[0])
    model = LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    expected = reference.LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-9)
    np.testing.assert_allclose(model.singular_[: model.rank_], expected.singular_[: expected.rank_])
    assert (model.report_.solver, model.report_.passes) == (solver, passes)


@pytest.mark.parametrize("shape", [(60, 8), (2500, 100), (30, 400)])
def test_dependent_columns_and_rows_give_the_least_norm(shape):
    X, y = regression(*shape)
    X[:, 0], X[:, 1], X[:, 2] = 5.0, 100 * X[:, 3], X[:, 4] - X[:, 5]
    X[0] = X[1]
    expected, _, rank, _ = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-12)
    model = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-8)
    assert model.rank_ == rank


def test_rank_depends_on_neither_units_nor_origin():
    X, y = regression(200, 6)
    X[:, 5] = X[:, 3] + X[:, 4]
    plain, units = LinearRegression().fit(X, y), np.array([1e-14, 1e14, 1, 1, 1, 1])
    moved = LinearRegression().fit((X + 1e5) * units, y)
    assert plain.rank_ == moved.rank_ == 5
    np.testing.assert_allclose(moved.coef_ * units, plain.coef_, atol=1e-8)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(1e-6)], ids=repr)
def test_collinear_float32_is_as_the_same_array_in_float64(model, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12_000, 1), "f4") + 1e-3 * rng.standard_normal((12_000, 300), "f4") + 10
    y = X @ rng.normal(size=300) + 0.01 * rng.normal(size=12_000)
    centred = np.vstack([X - X.mean(axis=0, dtype="f8"), getattr(model, "alpha", 0) ** 0.5 * np.eye(300)])
    expected = np.linalg.lstsq(centred, np.pad(y - y.mean(), (0, 300)))[0]
    model.fit(to_zarr(tmp_path / "x.zarr", X, (5000, 300), compressors=None), y)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-5)
    assert model.coef_.dtype == np.float32
    assert model.report_.passes > 1


def test_int8_columns_leave_the_targets_their_digits():
    rng = np.random.default_rng(0)
    X = rng.integers(-100, 100, (500, 4), dtype=np.int8)
    model = LinearRegression().fit(X, 1e6 + X @ [1e-3, 2e-3, 0, -1e-3])
    np.testing.assert_allclose(model.coef_, [1e-3, 2e-3, 0, -1e-3], atol=1e-12)


def test_positive_is_non_negative_least_squares():
    X, y = regression(100, 12)
    model = LinearRegression(positive=True, fit_intercept=False).fit(X, y)
    np.testing.assert_allclose(model.coef_, scipy.optimize.nnls(X, y)[0], atol=1e-10)


@forcing(ridge="iterative")
def test_the_iteration_also_finds_the_least_norm():
    X, y = regression(12, 30)
    model = LinearRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_, reference.LinearRegression().fit(X, y).coef_, atol=1e-9)
    assert model.report_.solver == "conjugate_gradient"
