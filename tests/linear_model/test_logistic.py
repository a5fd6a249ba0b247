import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import log_softmax
from sklearn import linear_model as reference
from sklearn.exceptions import ConvergenceWarning

import dml
from dml.linear_model import LogisticRegression
from dml.linear_model._logistic import fitting as logistic
from dml.linear_model._logistic import wide as logistic_wide
from dml.model_selection import cross_validate
from tests.support import as_storage, counted, to_zarr
from tests.support.awkward import awkward, forcing
from tests.support.exact_fits import logistic_objective

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning",
    "ignore:.*deprecated:FutureWarning",
    "ignore:Setting penalty",
)


def data(n, p, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1)) + 1
    scores = (X[:, :4] - 1) @ rng.standard_normal((4, classes))
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)


def log_probabilities(model, X):
    scores = X.astype("f8") @ model.coef_.T.astype("f8") + model.intercept_
    return log_softmax(np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores, axis=1)


def objective(model, X, y, alpha=1.0, l1_ratio=0.0):
    penalty = l1_ratio * np.abs(model.coef_).sum() + (1 - l1_ratio) / 2 * (model.coef_**2).sum()
    return alpha * penalty - log_probabilities(model, X)[np.arange(len(y)), y].sum()


def largest_slope(model, X, y, alpha=1.0, l1_ratio=0.0, weights=1.0):
    """Of the objective, by any coefficient: zero at the minimum, and only there."""
    residuals = np.exp(log_probabilities(model, X)) - np.eye(len(model.classes_))[y]
    residuals = (residuals.T * weights)[-len(model.coef_) :]
    slopes = residuals @ X + alpha * (l1_ratio * np.sign(model.coef_) + (1 - l1_ratio) * model.coef_)
    slopes = np.abs(slopes) - alpha * l1_ratio * (model.coef_ == 0)
    return max(slopes.max(), model.fit_intercept * np.abs(residuals.sum(axis=1)).max())


def exact(**options):
    return reference.LogisticRegression(solver="newton-cholesky", tol=1e-12, **options)


@pytest.fixture
def in_passes():
    """Treat small data as large: iterate by passes, with sampled float32 curvature."""
    with forcing(logistic="passes"):
        yield


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("options", [{}, {"C": 0.01}, {"C": np.inf}, {"fit_intercept": False}], ids=str)
def test_equals_scikit_learn(classes, options):
    X, y = data(300, 6, classes)
    labels = np.array(["a", "b", "c", "d"])[y]
    ours, theirs = LogisticRegression(**options).fit(X, labels), exact(**options).fit(X, labels)
    for name in "coef_", "intercept_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-6)
    for name in "predict_proba", "predict_log_proba", "decision_function":
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-5)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("hessian", ["diagonal", "blocks", "full"])
def test_every_curvature_reaches_the_minimum(classes, l1_ratio, hessian):
    X, y = data(2000, 12, classes)
    weights = np.random.default_rng(1).integers(3, size=len(y))
    with forcing(logistic="passes", hessian=hessian):
        model = LogisticRegression(alpha=40, l1_ratio=l1_ratio, tol=1e-7).fit(X, y, weights)
    assert largest_slope(model, X, y, 40, l1_ratio, weights) < 2e-3
    assert (model.coef_ == 0).any() == (l1_ratio > 0)


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr", "csc", "fortran"])
@pytest.mark.parametrize("classes", [2, 3])
def test_few_passes_beat_scikit_learn_in_any_storage(kind, classes, in_passes, tmp_path):
    X, y = data(4000, 10, classes)
    X[np.abs(X) < 0.7] = 0
    model = LogisticRegression().fit(as_storage(kind, X, (1500, 6), tmp_path), y)
    assert objective(model, X, y) <= objective(reference.LogisticRegression().fit(X, y), X, y)
    assert objective(model, X, y) == pytest.approx(objective(exact().fit(X, y), X, y), rel=1e-8)
    assert 1 < model.report_.passes <= 7


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_store_is_kept_only_if_it_fits_many_times_over(kind, l1_ratio, monkeypatch, tmp_path):
    monkeypatch.setattr(logistic, "_SMALL_BYTES", 0)
    X, y = data(8000, 20)
    stored, model = as_storage(kind, X, (1000, 20), tmp_path), LogisticRegression(l1_ratio=l1_ratio)
    for limit, kept in ("100MB", kind == "zarr3"), ("10MB", False):
        with dask.config.set({"dml.memory-limit": limit}):
            assert (dml.plan(model, stored, y).passes == 1) == kept
            assert (model.fit(stored, y).report_.passes == 1) == kept
        assert largest_slope(model, X, y, 1, l1_ratio) < 1e-4 * len(y)


@pytest.mark.parametrize(("shared", "solver"), [(0, "lbfgs"), (30, "row-products")])
def test_wide_data_moves_to_row_products_only_if_iteration_is_slow(shared, solver, monkeypatch):
    # The choice itself is under test, so it is its inputs that are set: large data, and a high price.
    monkeypatch.setattr(logistic, "_SMALL_BYTES", 0)
    for module in logistic, logistic_wide:
        monkeypatch.setattr(module, "row_products_price", lambda *_: 40)
    rng = np.random.default_rng(0)
    X = rng.standard_normal((150, 400)) + rng.standard_normal((150, shared)) @ rng.normal(0, 3, (shared, 400))
    y = (X[:, 0] > 0).astype(int)
    model = LogisticRegression().fit(X, y)
    assert model.report_.solver.startswith(solver)
    assert objective(model, X, y) == pytest.approx(objective(exact().fit(X, y), X, y), rel=1e-6)


def test_passes_run_on_a_cluster(in_passes, tmp_path, client):
    X, y = data(2000, 6, 3)
    model = LogisticRegression().fit(to_zarr(tmp_path / "x.zarr", X, (700, 6)), y)
    np.testing.assert_allclose(model.coef_, exact().fit(X, y).coef_, atol=1e-4)


def test_rows_sorted_by_class_with_one_class_a_chunk(in_passes, tmp_path):
    y = np.repeat([0, 1, 2], 500)
    X = np.random.default_rng(0).standard_normal((1500, 4)) + 2.5 * np.eye(4)[y]
    model = LogisticRegression().fit(to_zarr(tmp_path / "x.zarr", X, (500, 4)), y)
    np.testing.assert_allclose(model.predict_proba(X), exact().fit(X, y).predict_proba(X), atol=1e-4)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_float32_far_from_the_origin_with_unscaled_columns(convert, in_passes):
    X, y = data(3000, 6)
    X = (X * [1, 1e-3, 1e4, 1, 1, 10] + [1e6, 0, 0, 1e4, 0, 1e7]).astype("f4")
    standard = (X - X.mean(axis=0, dtype="f8")) / X.std(axis=0, dtype="f8")
    expected = exact(C=1e12).fit(standard, y).predict_proba(standard)
    found = LogisticRegression(alpha=0).fit(convert(X), y).predict_proba(convert(X))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_nearly_collinear_float32_columns(in_passes):
    X, y = data(3000, 5)
    X[:, 0] = X[:, 4] + 1e-4 * X[:, 0]
    X = X.astype("f4")
    basis = np.linalg.qr(X - X.mean(axis=0, dtype="f8"))[0] * 50
    expected = exact(C=1e12).fit(basis, y).predict_proba(basis)
    np.testing.assert_allclose(LogisticRegression(alpha=0).fit(X, y).predict_proba(X), expected, atol=1e-4)


def test_rare_constant_and_repeated_columns_without_a_penalty(in_passes):
    X, y = data(3000, 5)
    rare = np.isin(np.arange(3000), [*np.flatnonzero(y)[:3], *np.flatnonzero(y == 0)[:2]])
    X = np.column_stack([X, rare])
    padded = np.column_stack([X, X[:, 0], np.full(3000, 7.1)])
    model = LogisticRegression(alpha=0).fit(padded, y)
    np.testing.assert_allclose(
        model.predict_proba(padded), exact(C=1e12).fit(X, y).predict_proba(X), atol=1e-3
    )
    assert model.coef_[0, -1] == 0


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.7, 1])
@pytest.mark.parametrize("intercept", [True, False])
def test_wide_data_in_few_passes(classes, l1_ratio, intercept, tmp_path):
    X, y = data(50, 3000, classes)
    X[1], weights = X[0], np.random.default_rng(1).integers(3, size=50)
    model = LogisticRegression(l1_ratio=l1_ratio, fit_intercept=intercept)
    with dask.config.set({"dml.memory-limit": "3MB"}):
        model.fit(to_zarr(tmp_path / "x.zarr", X, (50, 500)), y, weights)
    assert largest_slope(model, X, y, 1, l1_ratio, weights) < 1e-3
    assert model.report_.passes <= (6 if l1_ratio else 2)


@pytest.mark.parametrize("scale", [1e4, 1e8])
def test_wide_data_with_one_huge_column(scale):
    X, y = data(40, 300)
    X[:, 7] *= scale
    basis = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[2][:-1].T
    narrow = LogisticRegression().fit(X @ basis, y)
    np.testing.assert_allclose(LogisticRegression().fit(X, y).coef_, narrow.coef_ @ basis.T, atol=1e-5)


def test_wide_sparse_data_keeps_sparse():
    X = sp.random_array((600, 40_000), density=5e-4, rng=0, format="csr")
    y = (X @ np.random.default_rng(0).standard_normal(40_000) > 0).astype(int)
    with dask.config.set({"dml.memory-limit": "20MB"}):
        for l1_ratio in 0, 1:
            model = LogisticRegression(alpha=0.3, l1_ratio=l1_ratio).fit(X, y)
            assert largest_slope(model, X, y, 0.3, l1_ratio) < 1e-4 * len(y)


def test_many_classes_keep_to_the_memory_limit(tmp_path):
    X, y = data(2000, 150, 30)
    path, model = to_zarr(tmp_path / "x.zarr", X, (500, 150)), LogisticRegression(alpha=30)
    LogisticRegression().fit(X[:300, :3], y[:300] % 3)  # Compile first.
    with dask.config.set({"dml.memory-limit": "12MB"}):
        assert dml.plan(model, path, y).memory <= 12e6
        tracemalloc.start()
        model.fit(path, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 12e6
    assert largest_slope(model, X, y, 30) < 1e-4 * len(y)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3, 2: 0.5}])
def test_class_and_sample_weights(class_weight):
    X, y = data(300, 5, 3)
    weights = np.random.default_rng(0).integers(4, size=300)
    theirs = exact(class_weight=class_weight).fit(X.repeat(weights, axis=0), y.repeat(weights))
    X[weights == 0] = np.nan
    ours = LogisticRegression(class_weight=class_weight).fit(X, y, weights)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_a_class_with_no_weight_is_never_predicted(classes):
    X, y = data(300, 5, classes)
    found = LogisticRegression().fit(X, y, y != 1).predict_proba(X)
    expected = exact().fit(X[y != 1], y[y != 1]).predict_proba(X) if classes > 2 else 1
    assert not found[:, 1].any()
    np.testing.assert_allclose(np.delete(found, 1, axis=1), expected, atol=1e-6)


def test_spellings_of_the_penalty_agree():
    X, y = data(200, 5)
    for spellings in [
        ({"C": 0.25}, {"alpha": 4}, {"penalty": "l2", "alpha": 4}),
        ({"C": np.inf}, {"alpha": 0, "l1_ratio": 1}, {"penalty": None}),
        ({"penalty": "l1"}, {"l1_ratio": 1}, {"penalty": "elasticnet", "l1_ratio": 1}),
    ]:
        assert len({LogisticRegression(**options).fit(X, y).coef_.tobytes() for options in spellings}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 1, "alpha": 1}, "not both"),
        ({"C": 0}, "C must be"),
        ({"alpha": -1}, "alpha must be"),
        ({"penalty": "l2", "l1_ratio": 0.5}, "contradicts"),
        ({"class_weight": {0: -1}}, "-1.0 for class 0"),
        ({"class_weight": "even"}, "class_weight must be"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(*data(20, 5))


@pytest.mark.parametrize(("shape", "l1_ratio"), [((500, 9), 0), ((20, 90), 0), ((20, 90), 1)])
def test_nan_is_refused_with_its_place(shape, l1_ratio):
    X, y = data(*shape)
    X[17, 8] = np.nan
    route = "passes" if shape[0] > shape[1] else "wide"
    with forcing(logistic=route), pytest.raises(ValueError, match="NaN at row 17, column 8"):
        LogisticRegression(l1_ratio=l1_ratio).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("wholly", [True, False])
@pytest.mark.parametrize("passes", [True, False])
def test_separable_data_is_named(classes, wholly, passes, request):
    if passes:
        request.getfixturevalue("in_passes")
    X, y = data(1500, 5, classes)
    X[:, 4] = y if wholly else (y == 1) & (np.arange(1500) < 60)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = LogisticRegression(alpha=0).fit(X, y)
    assert (model.predict(X) == y)[X[:, 4] == 1].all()
    assert model.n_iter_[0] < 40


def test_not_converging_is_said_and_a_warm_start_goes_on():
    X, y = data(300, 5)
    with pytest.warns(ConvergenceWarning, match="did not converge in 3 iterations"):
        model = LogisticRegression(max_iter=3, warm_start=True).fit(X, y)
    np.testing.assert_allclose(
        model.set_params(max_iter=9).fit(X, y).coef_, exact().fit(X, y).coef_, atol=1e-6
    )
    assert model.n_iter_ < LogisticRegression().fit(X, y).n_iter_


def test_folds_share_their_passes(in_passes, tmp_path):
    X, y = data(3000, 8)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (1000, 8)))
    folds = np.arange(3000) % 4
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(4)]
    scores = cross_validate(LogisticRegression(), stored, y, cv=splits, scoring="neg_log_loss")["test_score"]
    shared = max(reads.values())
    alone = [LogisticRegression().fit(stored, y, folds != fold) for fold in range(4)]
    assert shared <= 2 + max(model.report_.passes for model in alone)
    expected = [
        log_probabilities(model, X)[test, y[test]].mean()
        for model, (_, test) in zip(alone, splits, strict=True)
    ]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_saheart(test_data):
    frame = pd.read_csv(test_data / "saheart/saheart.csv")
    X = frame.assign(famhist=1.0 * (frame.famhist == "Present"))[["tobacco", "ldl", "famhist", "age"]]
    model = LogisticRegression(alpha=0).fit(X, frame.chd)
    assert np.append(model.intercept_, model.coef_).round(3).tolist() == [-4.204, 0.081, 0.168, 0.924, 0.044]


def test_spam(test_data):
    frame = pd.read_csv(test_data / "spam/spam.csv.gz")
    X, y, test = frame.drop(columns=["test", "spam"]), frame.spam, frame.test == 1
    model = LogisticRegression(alpha=0).fit(X[~test], y[~test])
    assert round(100 * (1 - model.score(X[test], y[test])), 1) == 7.6


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_lbfgs_learns_of_the_walls_that_far_batches_make(l1_ratio):
    X, _, labels, _ = awkward("sorted batches", 1200, 12, seed=2)
    with forcing(logistic="memory", hessian="diagonal"):
        model = LogisticRegression(l1_ratio=l1_ratio).fit(X, labels)
    found, least = logistic_objective(X, labels, None, l1_ratio, 1 - l1_ratio, model.coef_, model.intercept_)
    assert found / least - 1 <= model.report_.error_estimate <= 1e-5
