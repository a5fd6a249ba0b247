import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.ensemble
import sklearn.linear_model
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

import dml
from dml.ensemble import StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor
from dml.linear_model import LogisticRegression, Ridge
from dml.model_selection import GridSearchCV, cross_val_score
from dml.pipeline import make_pipeline
from dml.preprocessing import StandardScaler
from dml.tree import DecisionTreeRegressor
from tests.support import counted, to_zarr


def data(classes=3):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 5))
    y = X[:, 0] - X[:, 3] + rng.standard_normal(200)
    return X, y, np.array(["a", "b", "c"])[np.digitize(y, [-0.5, 1][: classes - 1])]


def classifiers():
    return [
        ("plain", LogisticRegression()),
        ("gone", "drop"),
        ("scaled", make_pipeline(StandardScaler(), LogisticRegression(C=0.01))),
        ("foreign", GaussianNB()),
    ]


REGRESSORS = [("weak", Ridge(300.0)), ("strong", Ridge())]


def assert_same(ours, theirs, X, stored, methods):
    """scikit-learn's ensemble holds the same members, and calls only their public methods."""
    for method in methods:
        (found,) = dask.compute(getattr(ours, method)(stored))
        expected = getattr(theirs, method)(X)
        found, expected = (one.toarray() if sp.issparse(one) else one for one in (found, expected))
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=1e-6)
        else:
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_voting_equals_scikit_learn(voting, tmp_path):
    X, _, labels = data()
    stored, options = to_zarr(tmp_path / "x.zarr", X, (70, 3)), {"voting": voting, "weights": [1, 9, 1, 2]}
    ours = VotingClassifier(classifiers(), **options).fit(stored, labels)
    theirs = sklearn.ensemble.VotingClassifier(classifiers(), **options).fit(X, labels)
    assert hasattr(ours, "predict_proba") == (voting == "soft")
    assert_same(ours, theirs, X, stored, ["predict", "transform"] + ["predict_proba"] * (voting == "soft"))
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()
    assert isinstance(ours.named_estimators_.foreign, GaussianNB)
    ours.flatten_transform = theirs.flatten_transform = False
    assert_same(ours, theirs, X, stored, ["transform"])


def test_voters_share_a_read(tmp_path):
    X, y, _ = data()
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (70, 3)))
    ours = VotingRegressor(REGRESSORS, weights=[1, 3]).fit(stored, y)
    assert set(reads.values()) == {1}
    theirs = sklearn.ensemble.VotingRegressor(REGRESSORS, weights=[1, 3]).fit(X, y)
    assert_same(ours, theirs, X, stored, ["predict", "transform"])
    assert set(reads.values()) == {3}


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {}),
        (3, {"passthrough": True}),
        (3, {"stack_method": "predict"}),
        (2, {"stack_method": "decision_function"}),
    ],
    ids=str,
)
def test_stacking_equals_scikit_learn(classes, options, tmp_path):
    X, _, labels = data(classes)
    stored = to_zarr(tmp_path / "x.zarr", X, (70, 3))
    members = classifiers()[: 3 if options.get("stack_method") == "decision_function" else 4]
    members += [] if "stack_method" in options else [("regressor", Ridge())]
    ours = StackingClassifier(members, cv=3, **options).fit(stored, labels)
    theirs = sklearn.ensemble.StackingClassifier(members, LogisticRegression(), cv=3, **options).fit(
        X, labels
    )
    assert_same(ours, theirs, X, stored, ["predict", "predict_proba", "decision_function", "transform"])
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()
    assert ours.score(stored, labels) == theirs.score(X, labels)


def test_stacked_ridges_take_two_passes(tmp_path):
    X, y, _ = data()
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (70, 5)))
    ours = StackingRegressor(REGRESSORS)
    assert dml.plan(ours, stored, y).passes == ours.fit(stored, y).report_.passes == 2
    assert set(reads.values()) == {2}


@pytest.mark.parametrize("cv", [KFold(3, shuffle=True, random_state=0), "prefit"])
def test_sparse_passthrough_to_a_foreign_final_model(cv):
    X, y, _ = data()
    X, final = sp.csr_array(X * (X > 0)), sklearn.linear_model.Ridge(tol=1e-12)
    members = [("a", Ridge(30.0).fit(X[:50], y[:50])), ("b", sklearn.linear_model.Lasso(0.1).fit(X, y))]
    ours = StackingRegressor(members, final, cv=cv, passthrough=True).fit(X, y)
    theirs = sklearn.ensemble.StackingRegressor(members, final, cv=cv, passthrough=True).fit(X, y)
    assert sp.issparse(ours.transform(X))
    assert_same(ours, theirs, X, X, ["predict", "transform"])


@pytest.mark.parametrize("member", [Ridge(), sklearn.linear_model.Ridge()], ids=["dml", "scikit-learn"])
def test_prefit_members_refuse_other_columns(member):
    X, y, _ = data()
    frame = pd.DataFrame(X, columns=list("abcde"))
    stack = StackingRegressor([("ridge", member.fit(frame, y))], cv="prefit")
    with pytest.raises(ValueError, match="order"):
        stack.fit(frame[list("edcba")], y)
    with pytest.raises(ValueError, match=r"lacks 1 of the 5.*'e'"):
        stack.fit(frame[list("abcd")], y)


@pytest.mark.parametrize("absent", ["a", "c"])
def test_prefit_members_may_know_more_classes(absent):
    X, _, labels = data()
    member, kept = LogisticRegression().fit(X, labels), labels != absent
    stack = StackingClassifier([("logistic", member)], cv="prefit").fit(X[kept], labels[kept])
    np.testing.assert_allclose(stack.transform(X), member.predict_proba(X))


def test_a_member_that_memorises_is_not_believed():
    X, y, _ = data()
    stack = StackingRegressor([("tree", DecisionTreeRegressor(random_state=0)), ("ridge", Ridge())]).fit(X, y)
    assert abs(stack.final_estimator_.coef_[0]) < 0.25
    assert cross_val_score(stack, X, y, cv=3).mean() > 0.5


def test_members_are_parameters():
    X, y, _ = data()
    grid = {"weak": ["drop", Ridge(1e4)], "strong__alpha": [1.0, 1e4]}
    search = GridSearchCV(VotingRegressor(REGRESSORS), grid, cv=3).fit(X, y)
    assert search.best_params_ == {"weak": "drop", "strong__alpha": 1.0}


@pytest.mark.parametrize(
    ("ensemble", "message"),
    [
        (VotingRegressor([Ridge()]), r"list of \(name, estimator\)"),
        (VotingRegressor([("a", Ridge()), ("a", Ridge())]), "names must differ"),
        (VotingRegressor([("a", "drop")]), "dropped"),
        (VotingRegressor(REGRESSORS, weights=[1]), "each of the 2"),
        (VotingRegressor([("a", LogisticRegression())]), "'a' should be a regressor"),
        (StackingRegressor(REGRESSORS, LogisticRegression()), "final_estimator should be a regressor"),
        (StackingClassifier(REGRESSORS, Ridge()), "final_estimator should be a classifier"),
        (StackingClassifier(REGRESSORS, stack_method="predict_proba"), "'weak' has no predict_proba"),
    ],
)
def test_bad_parameters(ensemble, message):
    with pytest.raises(ValueError, match=message):
        ensemble.fit(data()[0], np.arange(200) % 2)
