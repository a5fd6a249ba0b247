"""The linear models on awkward data, on each route, against textbook solutions in float64 or better."""

from functools import cache, partial
from itertools import combinations
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn.model_selection import KFold

from dml import linear_model as lm
from tests.support.awkward import KINDS, awkward, forcing
from tests.support.exact_fits import Table, least_norm, logistic_objective, penalised, sparse_minimum
from tests.support.faults import slow

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.parametrize("kind", KINDS)]
TALL, WIDE = (1200, 12), (60, 120)
FOLDS = KFold(3, shuffle=True, random_state=0)


class Route(NamedTuple):
    shape: tuple[int, int]
    forced: dict
    # The solvers that it may end with, since a route that proves too coarse goes on in finer arithmetic.
    solvers: tuple[str, ...]
    held: str = "float64"

    def __str__(self):
        return "-".join([*self.forced.values(), "x".join(map(str, self.shape)), self.held])

    def data(self, kind):
        return _data(kind, self.shape, np.float32 if self.held == "float32" else np.float64)

    def fit(self, model, X, y, weights):
        chunks = len(X) // 4, X.shape[1] // (1 if self.shape == TALL else 3)
        X = scipy.sparse.csr_array(X) if self.held == "csr" else da.from_array(X, chunks)
        products = {"products": "float32"} if self.held == "float32" else {}
        with forcing(**self.forced, **products), dask.config.set(scheduler="sync"):
            model.fit(X, y, weights)
        assert model.report_.solver.startswith(self.solvers)
        return model


@cache
def _data(kind, shape, dtype):
    return awkward(kind, *shape, dtype=dtype)


def on(*routes, quick=("float64",)):
    """Each route on float64, float32 and sparse data. All but the `quick` of those are slow tests."""
    held = [route._replace(held=held) for route in routes for held in ("float64", "float32", "csr")]
    cases = [pytest.param(route, id=str(route), marks=() if route.held in quick else slow) for route in held]
    return pytest.mark.parametrize("route", cases)


GRAM = "gram", "tsqr"
RIDGE = (
    Route(TALL, {"ridge": "tall"}, GRAM),
    Route(WIDE, {"ridge": "wide"}, ("dual",)),
    Route(TALL, {"ridge": "iterative"}, ("conjugate_gradient",)),
    Route(WIDE, {"ridge": "iterative"}, ("conjugate_gradient",)),
)
LASSO = Route(TALL, {"lasso": "tall"}, GRAM), Route(WIDE, {"lasso": "wide"}, ("working_set",))
GREEDY = (
    Route(TALL, {"greedy": "tall"}, GRAM),
    Route(WIDE, {"greedy": "wide"}, ("speculate-and-verify",)),
    Route(WIDE, {"greedy": "large"}, ("gram-rows",)),
)
LOGISTIC = (
    Route(TALL, {"logistic": "memory"}, ("newton",)),
    Route(TALL, {"logistic": "passes", "hessian": "full"}, ("newton",)),
    Route(TALL, {"logistic": "passes", "hessian": "blocks"}, ("newton", "lbfgs")),
    Route(TALL, {"logistic": "passes", "hessian": "diagonal"}, ("lbfgs",)),
    Route(WIDE, {"logistic": "wide"}, ("row-products", "working-set")),
)


def assert_is_the_fit(model, table, exact):
    error, estimate = table.distance(model.coef_, exact), model.report_.error_estimate
    assert error <= 1e-4
    assert estimate is None or error <= estimate
    if model.report_.solver.endswith("gram"):
        assert estimate <= 1e-3
    # Through the means, to within the rounding of a column that lies far from zero.
    terms = table.origin * np.append(model.coef_, -1)
    assert abs(terms.sum() + model.intercept_) <= 1e-6 * np.abs(terms).sum()


def held_out_errors(X, y, weights, solve):
    """Mean squared errors of shape (n_models, n_folds). `solve(table, rows)` gives the models."""
    weights, errors = np.ones(len(y)) if weights is None else weights, []
    present = np.flatnonzero(weights)
    for split in FOLDS.split(present):
        train, test = (present[side] for side in split)
        table = Table.of(X[train], y[train], weights[train])
        misses = [table.predict(coef, X[test]) - y[test] for coef in solve(table, train)]
        errors.append(np.average(np.square(misses), axis=1, weights=weights[test]))
    return np.transpose(errors)


def typical(weights):
    return 1.0 if weights is None else weights.mean()


@on(*RIDGE)
def test_least_squares(kind, route):
    X, y, _, weights = route.data(kind)
    table, model = Table.of(X, y, weights), route.fit(lm.LinearRegression(), X, y, weights)
    if route.shape == WIDE:
        rows = slice(None) if weights is None else weights > 0
        exact = least_norm(X[rows], y[rows])
    elif kind == "collinear float32":
        # The first three columns sum to one but for rounding, so the shortest slopes sum to zero.
        basis = scipy.linalg.block_diag(scipy.linalg.null_space(np.ones((1, 3))), np.eye(X.shape[1] - 3))
        exact = basis @ penalised(table._replace(X=table.X @ basis))
    else:
        exact = penalised(table)
    assert_is_the_fit(model, table, exact)


@on(*RIDGE)
def test_ridge(kind, route):
    X, y, _, weights = route.data(kind)
    table, alpha = Table.of(X, y, weights), typical(weights)
    assert_is_the_fit(route.fit(lm.Ridge(alpha), X, y, weights), table, penalised(table, l2=alpha))


@on(*RIDGE, quick=())
def test_ridge_cv(kind, route):
    X, y, _, weights = route.data(kind)
    table, alphas = Table.of(X, y, weights), typical(weights) * np.array([0.3, 100])
    model = route.fit(lm.RidgeCV(alphas, cv=FOLDS, scoring="neg_mean_squared_error"), X, y, weights)
    errors = held_out_errors(X, y, weights, lambda fold, _: [penalised(fold, l2=alpha) for alpha in alphas])
    np.testing.assert_allclose(-model.scores_, errors, rtol=1e-3)
    assert_is_the_fit(model, table, penalised(table, l2=alphas[errors.mean(axis=1).argmin()]))


# For each: the estimators with one penalty and with a search, the L1 share, and the size of a group.
SPARSE = {
    "Lasso": (lm.Lasso, lm.LassoCV, 1.0, 1),
    "ElasticNet": (lm.ElasticNet, lm.ElasticNetCV, 0.5, 1),
    "GroupLasso": (partial(lm.GroupLasso, 3), partial(lm.GroupLassoCV, 3), 1.0, 3),
}


def sparse_reference(name, table, alpha, start):
    *_, share, group = SPARSE[name]
    total = alpha * table.weight
    return sparse_minimum(table, total * share * group**0.5, total * (1 - share), start, group)


@on(*LASSO)
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_penalties(name, kind, route):
    X, y, _, weights = route.data(kind)
    table, model = Table.of(X, y, weights), route.fit(SPARSE[name][0](alpha=0.05), X, y, weights)
    assert_is_the_fit(model, table, sparse_reference(name, table, 0.05, model.coef_))


@on(*LASSO, quick=())
@pytest.mark.parametrize("name", SPARSE)
def test_sparse_penalties_cv(name, kind, route):
    X, y, _, weights = route.data(kind)
    (single, search, *_), table, alphas = SPARSE[name], Table.of(X, y, weights), [0.5, 0.05]
    model = route.fit(search(alphas=alphas, cv=FOLDS), X, y, weights)

    def solve(fold, rows):
        for alpha in alphas:
            start = single(alpha=alpha).fit(X[rows], y[rows], None if weights is None else weights[rows])
            yield sparse_reference(name, fold, alpha, start.coef_)

    errors = held_out_errors(X, y, weights, solve)
    np.testing.assert_allclose(model.mse_path_, errors, rtol=3e-3)
    best = alphas[errors.mean(axis=1).argmin()]
    assert_is_the_fit(model, table, sparse_reference(name, table, best, model.coef_))


@on(*LASSO)
@pytest.mark.parametrize("name", ["Lasso", "GroupLasso"])
def test_the_default_penalties_reach_the_ordinary_columns(name, kind, route):
    X, y, _, weights = route.data(kind)
    search = SPARSE[name][1]
    chosen = route.fit(search(alphas=16, cv=FOLDS), X, y, weights)
    ordinary = route.fit(search(alphas=[0.5, 0.05], cv=FOLDS), X, y, weights)
    assert chosen.mse_path_.mean(axis=1).min() <= 1.5 * ordinary.mse_path_.mean(axis=1).min()


def scores_of(table, before, forward=False):
    """How well each column would serve next: by its correlation with the residual, or by the refit."""
    unit = table.X.astype(float) / table.lengths
    basis = np.linalg.qr(unit[:, before])[0]
    outside = unit - basis @ (basis.T @ unit)
    left = np.linalg.norm(outside, axis=0)
    # A column that only its float32 rounding keeps outside the model is no candidate.
    return (
        np.abs(table.y.astype(float) @ outside) / (np.maximum(left, 1e-6) if forward else 1) * (left > 1e-6)
    )


def assert_is_greedy(model, table, forward=False):
    for step, column in enumerate(model.selected_):
        scores = scores_of(table, model.selected_[:step], forward)
        assert scores[column] >= (1 - 1e-5) * scores.max()
    assert_is_the_fit(model, table, penalised(table, used=model.selected_))


@on(*GREEDY)
@pytest.mark.parametrize("forward", [False, True], ids=["pursuit", "stepwise"])
def test_greedy_selection(forward, kind, route):
    X, y, _, weights = route.data(kind)
    model = lm.StepwiseRegression(10) if forward else lm.OrthogonalMatchingPursuit(n_nonzero_coefs=10)
    assert len(route.fit(model, X, y, weights).selected_) == 10
    assert_is_greedy(model, Table.of(X, y, weights), forward)


@on(*GREEDY, quick=())
def test_pursuit_cv(kind, route):
    X, y, _, weights = route.data(kind)
    model = route.fit(lm.OrthogonalMatchingPursuitCV(max_iter=4, cv=FOLDS), X, y, weights)

    def solve(fold, _):
        columns = []
        for _ in range(4):
            columns.append(scores_of(fold, columns).argmax())
            yield penalised(fold, used=columns)

    errors = held_out_errors(X, y, weights, solve)
    np.testing.assert_allclose(model.mse_path_, errors, rtol=1e-3)
    assert len(model.selected_) == 1 + errors.mean(axis=1).argmin()
    assert_is_greedy(model, Table.of(X, y, weights))


@on(*GREEDY)
def test_matching_pursuit(kind, route):
    X, y, _, weights = route.data(kind)
    table, exact = Table.of(X, y, weights), np.zeros(X.shape[1])
    model = route.fit(lm.MatchingPursuit(n_nonzero_coefs=3), X, y, weights)
    for _ in range(model.n_iter_):
        scores = (table.y - table.X @ exact) @ table.X / table.lengths
        best = np.abs(scores).argmax()
        exact[best] += scores[best] / table.lengths[best]
    assert np.count_nonzero(exact) == 3
    assert_is_the_fit(model, table, exact)


@on(Route(TALL, {}, GRAM))
def test_backward_elimination(kind, route):
    X, y, _, weights = route.data(kind)
    table = Table.of(X, y, weights)
    model = route.fit(lm.StepwiseRegression(4, direction="backward"), X, y, weights)
    # Of columns that are dependent, the last is left out from the start.
    columns = [j for j in range(X.shape[1]) if j != 2 or kind != "collinear float32"]
    while len(columns) > 4:
        fewer = map(list, combinations(columns, len(columns) - 1))
        columns = min(
            fewer,
            key=lambda used: np.linalg.qr(np.c_[table.X[:, used], table.y].astype(float), "r")[-1, -1] ** 2,
        )
    assert sorted(model.selected_) == columns
    assert_is_the_fit(model, table, penalised(table, used=columns))


@on(Route(TALL, {}, GRAM))
def test_best_subset(kind, route):
    X, y, _, weights = route.data(kind)
    table, model = Table.of(X, y, weights), route.fit(lm.BestSubsetRegression(3), X, y, weights)
    factor = np.linalg.qr(np.c_[table.X, table.y].astype(float), "r")
    subsets = combinations(range(X.shape[1]), 3)
    least = min(np.linalg.qr(factor[:, [*used, -1]], "r")[-1, -1] ** 2 for used in subsets)
    exact = penalised(table, used=model.selected_)
    assert table.rss(exact) == pytest.approx(least, rel=1e-6, abs=0)
    assert_is_the_fit(model, table, exact)


@on(*LOGISTIC)
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_logistic_regression(l1_ratio, kind, route):
    X, _, labels, weights = route.data(kind)
    alpha = typical(weights)
    model = route.fit(lm.LogisticRegression(alpha=alpha, l1_ratio=l1_ratio), X, labels, weights)
    penalties = alpha * l1_ratio, alpha * (1 - l1_ratio)
    found, least = logistic_objective(X, labels, weights, *penalties, model.coef_, model.intercept_)
    assert (
        found / least - 1
        <= model.report_.error_estimate
        <= (1000 if model.report_.solver == "lbfgs" else 100) * model.tol**2
    )


COVERED = {
    "BestSubsetRegression",
    "ElasticNet",
    "ElasticNetCV",
    "GroupLasso",
    "GroupLassoCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "MatchingPursuit",
    "OrthogonalMatchingPursuit",
    "OrthogonalMatchingPursuitCV",
    "Ridge",
    "RidgeCV",
    "StepwiseRegression",
}
