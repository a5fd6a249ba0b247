"""Fits, searches and out-of-fold predictions give the same from vectors that are never loaded."""

from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import feature_selection, model_selection
from sklearn import linear_model as theirs
from sklearn.base import clone, is_classifier

from dml.base import dealing
from dml.feature_selection import SelectKBest, f_classif, f_regression
from dml.kernel_ridge import KernelRidge
from dml.linear_model import (
    LassoCV,
    LogisticRegression,
    OrthogonalMatchingPursuit,
    OrthogonalMatchingPursuitCV,
    Ridge,
    RidgeCV,
)
from dml.metrics import accuracy_score, roc_auc_score
from dml.model_selection import GridSearchCV, cross_val_predict, cross_validate, train_test_split
from dml.pipeline import make_pipeline
from dml.preprocessing import StandardScaler
from dml.tree import DecisionTreeClassifier
from tests.support.awkward import forcing
from tests.support.faults import slow
from tests.support.long_vectors import never_loaded
from tests.support.storage import to_zarr

ROWS = 300
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 4))
Y = 50 + X[:, :2] @ [[1, 0], [-2, 1]] + rng.normal(size=(ROWS, 2))
LABELS, WEIGHTS = np.digitize(Y[:, 0], [49, 51]) * 2, rng.choice([0, 0.5, 2], ROWS)
TIGHT = {"tol": 1e-10}


@pytest.fixture
def stored(tmp_path):
    def store(values, rows=64):
        return to_zarr(tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr", values, (rows, *values.shape[1:]))

    return store


@pytest.mark.parametrize(
    ("model", "y", "routes"),
    [
        (RidgeCV([1, 100], alpha_per_target=True), Y, {}),
        (RidgeCV([1, 100], cv=2, tol=1e-10), Y, {"ridge": "iterative"}),
        (LassoCV(alphas=5, cv=3), Y[:, 0], {}),
        (OrthogonalMatchingPursuit(), Y, {}),
        (KernelRidge(kernel="rbf", n_landmarks=20), Y, {}),
        (OrthogonalMatchingPursuitCV(cv=3), Y[:, 0], {}),
        (LogisticRegression(class_weight={0: 1, 2: 0, 4: 2}, **TIGHT), LABELS, {"logistic": "passes"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_weighted_fit_is_that_of_arrays(model, y, routes, stored):
    with forcing(**routes):
        expected = clone(model).fit(X, y, WEIGHTS)
    gaps = y if is_classifier(model) else np.where(WEIGHTS > 0, y.T, np.nan).T
    data = stored(X, 100), stored(gaps), stored(WEIGHTS, 41)
    with never_loaded(**routes):
        assert model.fit(*data).score(*data) == pytest.approx(expected.score(X, y, WEIGHTS))
    for name in "coef_", "intercept_", "scores_", "mse_path_":
        assert_allclose(getattr(model, name, 0), getattr(expected, name, 0), 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("model", "routes"), [(Ridge(), {"ridge": "wide"}), (LassoCV(alphas=3, cv=2), {"lasso": "wide"})]
)
def test_wide_routes_load_what_they_need(model, routes, stored):
    with forcing(vectors="lazy", **routes):
        model.fit(stored(X), stored(Y[:, 0]), stored(WEIGHTS))
    assert_allclose(model.coef_, clone(model).fit(X, Y[:, 0], WEIGHTS).coef_, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "reference", "y", "scoring"),
    [
        (Ridge(), theirs.Ridge(), Y, ["r2", "neg_mean_absolute_error"]),
        (LogisticRegression(**TIGHT), theirs.LogisticRegression(**TIGHT), LABELS > 0, ["roc_auc", "f1"]),
        (
            LogisticRegression(**TIGHT),
            theirs.LogisticRegression(**TIGHT),
            LABELS,
            ["roc_auc_ovo", "neg_log_loss"],
        ),
    ],
)
def test_cross_validation_is_scikit_learns(model, reference, y, scoring, stored):
    options = {"cv": 3, "scoring": scoring, "return_train_score": True, "error_score": "raise"}
    with never_loaded():
        found = cross_validate(model, stored(X, 100), stored(y), **options)
    for name, expected in model_selection.cross_validate(reference, X, y, **options).items():
        assert "time" in name or found[name] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(("score", "y"), [(f_classif, LABELS), (f_regression, Y[:, 0])])
def test_scores_of_columns(score, y, stored):
    with never_loaded():
        found = SelectKBest(score, k=2).fit(stored(X, 100), stored(y))
        weighted = score(stored(X, 100), stored(y), sample_weight=stored(WEIGHTS))
    assert_allclose(found.scores_, getattr(feature_selection, score.__name__)(X, y)[0])
    assert_allclose(weighted, score(X, y, sample_weight=WEIGHTS))


@slow
def test_a_nested_search_of_a_pipeline_with_groups(stored):
    search = GridSearchCV(
        make_pipeline(StandardScaler(), RidgeCV(cv=2)), {"ridgecv__fit_intercept": [True, False]}, cv=2
    )
    groups = np.arange(ROWS) % 11
    expected = clone(search).fit(X, Y, groups=groups, sample_weight=WEIGHTS)
    with never_loaded():
        search.fit(stored(X, 100), stored(Y), groups=stored(groups), sample_weight=stored(WEIGHTS))
    assert_allclose(search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])


@slow
def test_estimators_and_scorers_that_need_arrays_get_them(stored):
    for model in DecisionTreeClassifier(max_depth=2, random_state=0), theirs.LogisticRegression():
        options = {"cv": 2, "scoring": "average_precision", "error_score": "raise"}
        with forcing(vectors="lazy"):
            found = cross_validate(model, stored(X), stored(LABELS > 0), **options)
        assert_allclose(found["test_score"], cross_validate(model, X, LABELS > 0, **options)["test_score"])


@pytest.mark.parametrize("method", ["predict", "predict_log_proba"])
def test_out_of_fold_predictions_stay_in_scratch_space(method, stored):
    words = np.array(["low", "", "middle", "", "high"])[LABELS]
    with never_loaded():
        found = cross_val_predict(LogisticRegression(**TIGHT), stored(X, 100), words, cv=3, method=method)
        found = found.compute()
    expected = model_selection.cross_val_predict(
        theirs.LogisticRegression(**TIGHT), X, words, cv=3, method=method
    )
    assert_array_equal(found, expected) if method == "predict" else assert_allclose(
        found, expected, atol=1e-4
    )


@slow
def test_a_chain_of_steps_on_a_cluster(client, stored):
    words = np.array(["low", "", "middle", "", "high"])[LABELS]

    def chain(X, y, groups):
        X, _, y, _, groups, _ = train_test_split(X, y, groups, shuffle=False)
        model = LogisticRegression(**TIGHT)
        chances = cross_val_predict(model, X, y, groups=groups, cv=2, method="predict_proba")
        return roc_auc_score(y, chances, multi_class="ovr"), accuracy_score(y, model.fit(X, y).predict(X))

    expected = chain(X, words, np.arange(ROWS) % 7)
    with never_loaded(), mock.patch.object(dealing, "MOST_ROWS_SHUFFLED", 100):
        assert_allclose(
            chain(stored(X, 100), da.from_array(words, 80), stored(np.arange(ROWS) % 7)), expected
        )


@slow
def test_out_of_fold_predictions_outlive_their_checkpoint(stored, tmp_path):
    with dask.config.set({"dml.checkpoint": tmp_path / "kept"}), never_loaded():
        found = cross_val_predict(Ridge(), stored(X, 100), stored(Y), cv=3)
        area = cross_validate(
            LogisticRegression(), stored(X, 100), LABELS > 0, cv=2, scoring="roc_auc", error_score="raise"
        )
    assert_allclose(found.compute(), model_selection.cross_val_predict(theirs.Ridge(), X, Y, cv=3))
    assert (area["test_score"] > 0.9).all()
