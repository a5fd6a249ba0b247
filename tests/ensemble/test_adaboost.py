import dask
import numpy as np
import pytest
from sklearn import ensemble as reference
from sklearn import linear_model, pipeline
from sklearn import tree as reference_tree
from sklearn.base import clone

import dml
from dml.ensemble import AdaBoostClassifier, AdaBoostRegressor
from dml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.support import counted, to_zarr
from tests.support.trees import assert_same_trees, mixed_data


@pytest.mark.parametrize(("classes", "depth", "rate"), [(2, 1, 1.0), (3, 1, 0.5), (3, 3, 1.0)])
def test_samme_is_that_of_scikit_learn(classes, depth, rate):
    X, _, labels = mixed_data(1500)
    X, labels = X[:, :-1], np.array(list("abc"))[np.minimum(labels, classes - 1)]
    weights, options = (
        np.random.default_rng(0).gamma(2, size=len(X)),
        {"n_estimators": 12, "learning_rate": rate},
    )
    ours = AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth), **options).fit(X, labels, weights)
    theirs = reference.AdaBoostClassifier(reference_tree.DecisionTreeClassifier(max_depth=depth), **options)
    theirs.fit(X, labels, weights)
    for name in ("estimator_weights_", "estimator_errors_", "feature_importances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-8)
    for method in ("decision_function", "predict_proba"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-8)
        staged = (list(getattr(model, f"staged_{method}")(X)) for model in (ours, theirs))
        np.testing.assert_allclose(*staged, atol=1e-8)
    np.testing.assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    np.testing.assert_allclose(*(list(model.staged_score(X, labels, weights)) for model in (ours, theirs)))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_regression_follows_druckers_recursion(loss):
    X, y, _ = mixed_data(1501, missing=0.02)
    X[:, 0] += X[:, -1]
    model = AdaBoostRegressor(n_estimators=8, loss=loss, learning_rate=0.7, random_state=0).fit(X, y)
    each, weights = np.array([member.predict(X) for member in model.estimators_]), np.ones(len(X))
    assert len(each) == 8
    for predicted, say in zip(each, model.estimator_weights_, strict=True):
        relative = np.abs(predicted - y) / np.abs(predicted - y).max()
        losses = {"linear": relative, "square": relative**2, "exponential": 1 - np.exp(-relative)}[loss]
        error = np.average(losses, weights=weights)
        assert say == pytest.approx(0.7 * np.log((1 - error) / error))
        weights *= (error / (1 - error)) ** (0.7 * (1 - losses))
    median = np.quantile(each, 0.5, axis=0, weights=model.estimator_weights_, method="inverted_cdf")
    np.testing.assert_array_equal(model.predict(X), median)
    assert list(model.staged_score(X, y))[-1] == pytest.approx(model.score(X, y))


def test_regression_is_as_accurate_as_scikit_learns():
    (X, y, _), (new, truth, _) = mixed_data(2000), mixed_data(2000, seed=1)
    theirs = reference.AdaBoostRegressor(n_estimators=20, random_state=0).fit(X, y).score(new, truth)
    assert AdaBoostRegressor(n_estimators=20, random_state=0).fit(X, y).score(new, truth) > theirs - 0.03


def test_all_rounds_share_two_reads_and_little_memory_changes_nothing(tmp_path):
    X, _, labels = mixed_data(30_000, width=40, missing=0.02)
    array, reads = counted(to_zarr(tmp_path / "x.zarr", X.astype("f4"), (10_000, 8), compressors=None))
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=3, random_state=0).fit(
        array, labels
    )
    assert set(reads.values()) == {2}
    with dask.config.set({"dml.memory-limit": "5.4MB"}):
        small = clone(model).fit(array, labels)
    assert small.report_.solver == "histograms-out-of-core"
    assert_same_trees(small, model)


@pytest.mark.parametrize("library", [dml.linear_model, linear_model], ids=["dml", "scikit-learn"])
def test_any_estimator_can_be_boosted(library):
    X, _, labels = mixed_data(400)
    X /= X.std(axis=0)
    ours = AdaBoostClassifier(library.LogisticRegression(tol=1e-10), n_estimators=3).fit(X, labels)
    theirs = reference.AdaBoostClassifier(linear_model.LogisticRegression(tol=1e-10), n_estimators=3).fit(
        X, labels
    )
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


def test_scikit_learns_pipeline_of_dml_steps_is_boosted_as_dmls():
    X, _, labels = mixed_data(200)
    steps = dml.preprocessing.StandardScaler(), DecisionTreeClassifier(max_depth=2)
    models = [
        AdaBoostClassifier(library.make_pipeline(*steps), n_estimators=3, random_state=0).fit(X, labels)
        for library in (pipeline, dml.pipeline)
    ]
    np.testing.assert_array_equal(*(model.predict_proba(X) for model in models))


def test_a_member_that_never_saw_a_class_votes_for_the_right_ones():
    X, _, labels = mixed_data(300)
    model, kept = (
        AdaBoostClassifier(reference_tree.DecisionTreeClassifier(max_depth=2), n_estimators=3),
        labels > 0,
    )
    expected = clone(model).fit(X[kept], labels[kept]).estimator_errors_
    np.testing.assert_allclose(model.fit(X, labels, kept).estimator_errors_, expected)
    assert set(model.predict(X)) == {1, 2}


def test_rows_of_weight_zero_do_not_exist():
    X, y, _ = mixed_data(600)
    kept, model = np.arange(600) % 3 > 0, AdaBoostRegressor(n_estimators=5, random_state=0)
    without = clone(model).fit(X[kept], y[kept])
    np.testing.assert_allclose(model.fit(X, np.where(kept, y, 1e9), kept).predict(X), without.predict(X))


def test_a_perfect_member_ends_the_rounds_and_a_useless_first_one_is_refused():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    assert len(AdaBoostClassifier().fit(X, [0, 0, 1, 1]).estimators_) == 1
    with pytest.raises(ValueError, match="no better than chance"):
        AdaBoostClassifier().fit(X, [0, 1, 1, 0])
    with pytest.raises(ValueError, match="should be a classifier"):
        AdaBoostClassifier(DecisionTreeRegressor()).fit(X, [0, 0, 1, 1])
