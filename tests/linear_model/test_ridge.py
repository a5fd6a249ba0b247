import dask
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from sklearn import linear_model as reference
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit

import dml
from dml.linear_model import Ridge, RidgeCV
from dml.linear_model._ridge.systems import GramSystem
from tests.support import as_storage, counted, to_zarr
from tests.support.awkward import forcing
from tests.support.regression import counts, regression

ALPHAS = [0.01, 3.0, 30.0, 300.0, 1e4]
SHAPES = {"gram": (90, 12), "dual_gram": (40, 400), "conjugate_gradient": (90, 12)}


@pytest.fixture(params=SHAPES)
def solver(request):
    with forcing(ridge="iterative" if request.param == "conjugate_gradient" else None):
        yield request.param


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["numpy", "csr", "zarr3"])
def test_as_scikit_learn_with_no_trace_of_unweighted_rows(solver, kind, intercept, tmp_path):
    X, y = regression(*SHAPES[solver], targets=2)
    weights = counts(len(y))
    expected = reference.Ridge(np.array([0.5, 20.0]), fit_intercept=intercept).fit(X, y, weights)
    X[weights == 0] = np.nan
    model = Ridge([0.5, 20.0], fit_intercept=intercept, tol=1e-8)
    model.fit(as_storage(kind, X, (50, 150), tmp_path), y, weights)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-7)
    np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-6)
    assert model.report_.solver == solver


@pytest.mark.parametrize(
    ("cv", "scoring", "intercept"),
    [
        (KFold(4, shuffle=True, random_state=0), "r2", True),
        (TimeSeriesSplit(2), "neg_mean_squared_error", False),
    ],
)
def test_scores_are_those_of_a_grid_search(solver, cv, scoring, intercept):
    X, y = regression(*SHAPES[solver])
    weights = counts(len(y)) + 0.5
    model = RidgeCV(ALPHAS, cv=cv, scoring=scoring, fit_intercept=intercept, tol=1e-8).fit(X, y, weights)
    search = GridSearchCV(reference.Ridge(fit_intercept=intercept), {"alpha": ALPHAS}, cv=cv, scoring=scoring)
    search.fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(model.scores_.mean(axis=1), search.cv_results_["mean_test_score"], rtol=1e-6)
    assert (model.alpha_, model.best_score_) == pytest.approx(
        (search.best_params_["alpha"], search.best_score_)
    )
    np.testing.assert_allclose(model.coef_, search.best_estimator_.coef_, atol=1e-6)


def test_leaving_one_out_with_a_penalty_for_each_target():
    X, y = regression(20, 6, targets=2)
    y[:, 1] = np.random.default_rng(0).normal(size=20)
    model = RidgeCV(ALPHAS, cv=LeaveOneOut(), alpha_per_target=True).fit(X, y)
    expected = reference.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, y)
    assert list(model.alpha_) == list(expected.alpha_)
    assert model.alpha_[0] != model.alpha_[1]
    np.testing.assert_allclose(model.coef_, expected.coef_)


def test_groups_reach_the_splitter():
    (X, y), groups = regression(60, 6), np.arange(60) % 7
    model = RidgeCV(ALPHAS, cv=GroupKFold(3)).fit(X, y, groups=groups)
    expected = reference.RidgeCV(ALPHAS, cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    assert model.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize(("shape", "passes"), [((300, 10), 1), ((30, 400), 2)])
def test_search_scoring_and_refit_share_their_passes(shape, passes, tmp_path):
    X, y = regression(*shape)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (70, 150)))
    model = RidgeCV(ALPHAS).fit(stored, y)
    assert set(reads.values()) == {passes}
    assert model.report_.passes == dml.plan(model, stored, y).passes == passes


def test_a_grid_search_takes_one_pass_and_one_factorisation_a_fold(tmp_path, monkeypatch):
    X, y = regression(300, 10)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (70, 10)))
    made, original = [], scipy.linalg.lapack.dsytrd
    monkeypatch.setattr(scipy.linalg.lapack, "dsytrd", lambda *a, **k: made.append(1) or original(*a, **k))
    search = dml.model_selection.GridSearchCV(Ridge(), {"alpha": ALPHAS}).fit(stored, y)
    assert set(reads.values()) == {1}
    assert 5 <= len(made) <= 6
    assert search.best_score_ == pytest.approx(
        reference.RidgeCV(ALPHAS, cv=5).fit(X, y).best_score_, rel=1e-10
    )


def test_a_near_perfect_fit_is_scored_from_predictions():
    X, _ = regression(200, 5)
    y = X.sum(axis=1) + 1e-7 * np.random.default_rng(0).normal(size=200)
    options = {"cv": 3, "scoring": "neg_mean_squared_error"}
    model, expected = RidgeCV([1e-9], **options).fit(X, y), reference.RidgeCV([1e-9], **options).fit(X, y)
    assert model.best_score_ / expected.best_score_ == pytest.approx(1, rel=1e-6)
    assert model.report_.passes == 2


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_columns_in_very_different_units():
    X, y = regression(200, 6)
    X *= 10.0 ** np.array([-4, 8, 0, 6, -2, 0])
    model = RidgeCV(ALPHAS, cv=3).fit(X, y)
    search = GridSearchCV(reference.Ridge(solver="cholesky"), {"alpha": ALPHAS}, cv=3).fit(X, y)
    np.testing.assert_allclose(model.scores_.mean(axis=1), search.cv_results_["mean_test_score"], rtol=1e-9)


def test_wide_rows_that_nearly_repeat_move_to_a_factor():
    X, y = regression(30, 400)
    X[:5] = X[5:10] + 1e-5 * np.random.default_rng(0).normal(size=(5, 400))
    model = RidgeCV([1e-9], cv=KFold(3, shuffle=True, random_state=0)).fit(X, y)
    search = GridSearchCV(reference.Ridge(solver="svd"), {"alpha": [1e-9]}, cv=model.cv).fit(X, y)
    assert model.report_.solver == "dual_tsqr"
    assert model.best_score_ == pytest.approx(search.best_score_, rel=1e-5)
    np.testing.assert_allclose(
        model.coef_, search.best_estimator_.coef_, atol=1e-7 * np.abs(model.coef_).max()
    )


def test_less_memory_costs_passes_and_not_accuracy(tmp_path):
    X, y = regression(600, 300)
    stored = to_zarr(tmp_path / "x.zarr", X, (100, 300))
    roomy = RidgeCV([3e3, 3e4]).fit(stored, y)
    for limit, solver in [("6MB", "gram"), ("2MB", "conjugate_gradient")]:
        with dask.config.set({"dml.memory-limit": limit}):
            plan, model = dml.plan(roomy, stored, y), RidgeCV([3e3, 3e4]).fit(stored, y)
        assert plan.solver == model.report_.solver == solver
        assert model.report_.passes > 1
        np.testing.assert_allclose(model.scores_, roomy.scores_, atol=1e-4)


@pytest.mark.parametrize(("penalty", "solver"), [(10.0, "conjugate_gradient"), (1e-6, "gram")])
def test_very_sparse_data_is_iterated_on_until_that_proves_slow(penalty, solver, monkeypatch):
    monkeypatch.setattr("dml.numerics.costs.MEMORY_PASS_SECONDS", 0)
    rng = np.random.default_rng(0)
    X, y = scipy.sparse.random_array((420, 400), density=0.02, rng=rng), rng.normal(size=420)
    model = Ridge(penalty).fit(X, y)
    expected = reference.Ridge(penalty, solver="svd").fit(X.toarray(), y).coef_
    assert model.report_.solver in (solver, solver.replace("gram", "tsqr"))
    assert np.linalg.norm(model.coef_ - expected) <= 1e-4 * np.linalg.norm(expected)


def test_positive():
    X, y = regression(100, 12)
    expected = reference.Ridge(5.0, positive=True, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(Ridge(5.0, positive=True).fit(X, y).coef_, expected.coef_, atol=1e-4)


@forcing(ridge="iterative")
def test_an_unfinished_iteration_says_so():
    with pytest.warns(ConvergenceWarning, match="Ridge did not converge"):
        Ridge(max_iter=2).fit(*regression(50, 10))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge(-1), "alpha must be a number at least 0"),
        (Ridge(np.inf), "alpha must be finite"),
        (Ridge([1, 2]), "alpha has 2 values, but y has 1"),
        (RidgeCV([]), "alphas must be"),
        (RidgeCV(scoring="accuracy"), "GridSearchCV"),
    ],
)
def test_bad_parameters(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*regression(20, 5))


@pytest.mark.parametrize(
    ("decay", "alphas", "reductions"),
    [(1.0, [0.1, 1.0, 3.0], 0), (0.97, [1e-3, 1.0, 1e4], 1), (1.0, [3.0, 1.0], 1)],
)
def test_penalties_share_a_krylov_space_while_it_is_accurate(decay, alphas, reductions, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(900, 200)) * decay ** np.arange(200), rng.normal(size=(900, 1))
    made, original = [], scipy.linalg.lapack.dsytrd
    monkeypatch.setattr(scipy.linalg.lapack, "dsytrd", lambda *a, **k: made.append(1) or original(*a, **k))
    gram, right = X.T @ X, X.T @ y
    system = GramSystem(gram, right, np.diag(gram), 1e6)
    for alpha in alphas:
        expected = np.linalg.solve(gram + alpha * np.eye(200), right)
        assert np.linalg.norm(system.solve(alpha).values - expected) < 1e-9 * np.linalg.norm(expected)
    assert len(made) == reductions


def test_the_candidates_of_a_wide_search_share_one_system_a_fold(monkeypatch):
    X, y = regression(40, 400)
    made, original = [], GramSystem.__init__
    monkeypatch.setattr(GramSystem, "__init__", lambda *a: made.append(1) or original(*a))
    ours = dml.model_selection.GridSearchCV(Ridge(), {"alpha": ALPHAS}).fit(X, y)
    theirs = GridSearchCV(reference.Ridge(), {"alpha": ALPHAS}).fit(X, y)
    assert len(made) == 6
    assert dml.plan(ours, X, y).passes == ours.report_.passes == 4
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "RidgeCV", "Lasso", "ElasticNet"])
def test_one_column_of_targets_gives_scikit_learns_shapes(name):
    X, y = regression(30, 6)
    ours, theirs = (getattr(home, name)().fit(X, y[:, None]) for home in (dml.linear_model, reference))
    assert ours.coef_.shape == theirs.coef_.shape
    assert ours.predict(X).shape == theirs.predict(X).shape
