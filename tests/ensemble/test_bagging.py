import re

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.linear_model
import sklearn.neighbors
import sklearn.tree
from sklearn.metrics import r2_score

import dml
from dml.ensemble import AdaBoostRegressor, BaggingClassifier, BaggingRegressor, RandomForestClassifier
from dml.linear_model import Lasso, LogisticRegression, OrthogonalMatchingPursuit, Ridge
from dml.model_selection import cross_val_predict
from dml.pipeline import make_pipeline
from dml.preprocessing import PolynomialFeatures, StandardScaler
from dml.tree import DecisionTreeClassifier
from tests.support import counted, to_zarr

pytestmark = pytest.mark.filterwarnings("ignore:.*no out-of-bag prediction")


def data(n=300, p=6):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)).round(1)
    y = 2 * X[:, 0] - X[:, 3] + 0.5 * rng.standard_normal(n)
    return X, y, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]


def by_hand(bagging, reference, X, y, method="predict"):
    """The answers of `reference`, fitted to copies of each member's rows and columns."""
    draws = zip(bagging.estimators_samples_, bagging.estimators_features_, strict=True)
    return np.array(
        [getattr(reference.fit(X[rows][:, used], y[rows]), method)(X[:, used]) for rows, used in draws]
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_samples": 90, "max_features": 4},
        {"bootstrap": False, "max_samples": 0.5, "bootstrap_features": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("chunks", [(70, 6), (300, 2)])
def test_equals_ridges_on_resampled_rows(options, chunks, tmp_path):
    X, y, _ = data()
    stored = to_zarr(tmp_path / "x.zarr", X, chunks)
    bagging = BaggingRegressor(Ridge(), 12, oob_score=True, random_state=0, **options).fit(stored, y)
    answers = by_hand(bagging, sklearn.linear_model.Ridge(), X, y)
    np.testing.assert_allclose(bagging.predict(stored).compute(), answers.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(bagging.predict_std(stored).compute(), answers.std(axis=0), atol=1e-9)
    seen = np.array([np.isin(np.arange(300), rows) for rows in bagging.estimators_samples_])
    expected = np.ma.array(answers, mask=seen).mean(axis=0)
    np.testing.assert_allclose(bagging.oob_prediction_, expected.filled(np.nan), atol=1e-9)
    assert bagging.oob_score_ == pytest.approx(r2_score(y[~seen.all(axis=0)], expected.compressed()))
    size = {None: 300, 90: 90, 0.5: 150}[bagging.max_samples]
    assert np.mean([len(rows) for rows in bagging.estimators_samples_]) == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize("oob_score", [False, True])
def test_fifty_ridges_share_their_read(oob_score, tmp_path):
    X, y, _ = data()
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (100, 6)))
    bagging = BaggingRegressor(Ridge(), 50, oob_score=oob_score)
    assert dml.plan(bagging, stored, y).passes == bagging.fit(stored, y).report_.passes == 1 + oob_score
    assert set(reads.values()) == {1 + oob_score}


def test_members_that_do_not_fit_together_take_turns(tmp_path):
    X, y, _ = data(400, 100)
    stored, bagging = (
        to_zarr(tmp_path / "x.zarr", X, (100, 100)),
        BaggingRegressor(Ridge(), 20, random_state=0),
    )
    expected = bagging.fit(stored, y).predict(X)
    with dask.config.set({"dml.memory-limit": "4MB"}):
        assert bagging.fit(stored, y).report_.passes > 1
    np.testing.assert_allclose(bagging.predict(X), expected, atol=1e-9)


def test_soft_and_hard_votes_of_pipelines():
    X, _, labels = data()
    member = make_pipeline(PolynomialFeatures(include_bias=False), LogisticRegression())
    bagging = BaggingClassifier(member, 5, max_features=0.7, random_state=0).fit(X, labels)
    chances = by_hand(bagging, member, X, labels, "predict_proba")
    np.testing.assert_allclose(bagging.predict_proba(X), chances.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(bagging.predict_std(X), chances.std(axis=0), atol=1e-5)
    scores = by_hand(bagging, member, X, labels, "decision_function")
    np.testing.assert_allclose(bagging.decision_function(X), scores.mean(axis=0), atol=1e-3)
    votes = np.eye(3)[chances.argmax(axis=2)].mean(axis=0)
    np.testing.assert_allclose(bagging.set_params(voting="hard").predict_proba(X), votes)
    assert bagging.predict(X).tolist() == bagging.classes_[votes.argmax(axis=1)].tolist()


@pytest.mark.parametrize("options", [{}, {"max_features": 3}, {"bootstrap_features": True}], ids=str)
def test_trees_share_one_binning(options, tmp_path):
    X, _, labels = data()
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (100, 6)))
    bagging = BaggingClassifier(DecisionTreeClassifier(max_depth=2), 6, random_state=0, **options)
    bagging.fit(stored, labels)
    assert max(reads.values()) <= 2
    expected = by_hand(bagging, sklearn.tree.DecisionTreeClassifier(max_depth=2), X, labels, "predict_proba")
    # Thresholds may differ between values that a bag lacks.
    assert np.isclose(bagging.predict_proba(X), expected.mean(axis=0)).mean() > 0.9


def test_default_members_make_a_forest_of_all_features():
    X, _, labels = data()
    bagging = BaggingClassifier(oob_score=True, random_state=0).fit(X, labels)
    forest = RandomForestClassifier(10, max_features=None, oob_score=True, random_state=0).fit(X, labels)
    np.testing.assert_array_equal(bagging.oob_decision_function_, forest.oob_decision_function_)
    np.testing.assert_equal(bagging.estimators_samples_, forest.estimators_samples_)


@pytest.mark.parametrize("member", [None, LogisticRegression(), sklearn.neighbors.KNeighborsClassifier()])
def test_rows_sorted_by_class_with_one_class_a_chunk(member, tmp_path):
    y = np.repeat([0, 1, 2], 100)
    X = np.random.default_rng(0).standard_normal((300, 3)) + 3 * np.eye(3)[y]
    bagging = BaggingClassifier(member, 8, oob_score=True, random_state=0)
    expected = bagging.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(
        bagging.fit(to_zarr(tmp_path / "x.zarr", X, (100, 3)), y).predict_proba(X), expected
    )
    assert bagging.oob_score_ > 0.9


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_foreign_members_that_lack_a_class(convert):
    X, _, labels = data()
    labels[0] = "a"
    member = sklearn.neighbors.KNeighborsClassifier(1, algorithm="brute")
    X += np.random.default_rng(0).random(X.shape) / 100
    bagging = BaggingClassifier(member, 6, random_state=0).fit(convert(X), labels)
    assert {len(one.classes_) for one in bagging.estimators_} == {3, 4}
    votes = by_hand(bagging, member, X, labels)[:, :, None] == bagging.classes_
    for voting in "soft", "hard":
        np.testing.assert_allclose(
            bagging.set_params(voting=voting).predict_proba(convert(X)), votes.mean(axis=0)
        )


def test_foreign_members_take_a_named_column_twice():
    X, y, _ = data()
    frame, member = pd.DataFrame(X).add_prefix("gene"), sklearn.linear_model.Ridge()
    bagging = BaggingRegressor(member, 2, bootstrap_features=True, random_state=0).fit(frame, y)
    assert len(set(bagging.estimators_features_[0])) < 6
    np.testing.assert_allclose(bagging.predict(frame), by_hand(bagging, member, X, y).mean(axis=0))


@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(
    "model",
    [BaggingRegressor(Ridge(), 4, oob_score=True), AdaBoostRegressor(Ridge(), n_estimators=2)],
    ids=["bagging", "boosting"],
)
def test_rows_of_weight_zero_may_hold_nan(model, convert):
    X, y, _ = data()
    weights, holed = np.arange(300) % 3, X.copy()
    holed[0, 1], holed[3, 0] = np.nan, np.inf
    expected = model.set_params(random_state=0).fit(convert(X), y, weights).predict(X)
    score = getattr(model, "oob_score_", None)
    np.testing.assert_allclose(model.fit(convert(holed), y, weights).predict(X), expected)
    assert getattr(model, "oob_score_", None) == pytest.approx(score)
    holed[4, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4, column 2"):
        model.fit(convert(holed), y, weights)


@pytest.mark.parametrize("kind", [BaggingClassifier, RandomForestClassifier])
def test_out_of_bag_scores_that_cannot_be_held_are_refused_before_reading(kind, tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", np.ones((10_000, 1)), (10_000, 1)))
    with dask.config.set({"dml.memory-limit": "4MB"}), pytest.raises(MemoryError, match="oob_score"):
        kind(oob_score=True).fit(stored, np.arange(10_000) % 60)
    assert not reads


def test_foreign_members_on_a_cluster(client, tmp_path):
    X, y, _ = data()
    stored, member = to_zarr(tmp_path / "x.zarr", X, (70, 4)), sklearn.linear_model.Ridge()
    bagging = BaggingRegressor(member, 4, max_features=5, random_state=0).fit(stored, y)
    np.testing.assert_allclose(bagging.predict(stored).compute(), by_hand(bagging, member, X, y).mean(axis=0))
    with pytest.raises(TypeError, match="Ridge"):
        dml.save(bagging, tmp_path / "model.zarr")


def test_a_bag_that_cannot_fit_names_one_that_can(tmp_path):
    X, y, _ = data(20_000, 40)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (1000, 40)))
    bagging = BaggingRegressor(sklearn.linear_model.Ridge(), 3, random_state=0)
    with dask.config.set({"dml.memory-limit": "3MB"}):
        with pytest.raises(MemoryError, match="max_samples="):
            dml.plan(bagging, stored, y)
        with pytest.raises(MemoryError, match="max_samples=") as refusal:
            bagging.fit(stored, y)
        assert not reads
        advised = float(re.search(r"max_samples=(\S+)", str(refusal.value))[1])
        assert bagging.set_params(max_samples=advised).fit(stored, y).score(stored, y) > 0.9
        with pytest.raises(MemoryError):
            bagging.set_params(max_samples=1.5 * advised).fit(stored, y)


@pytest.mark.parametrize(
    "member",
    [OrthogonalMatchingPursuit(n_nonzero_coefs=3), make_pipeline(StandardScaler(), Lasso(0.3))],
    ids=["omp", "lasso"],
)
def test_selection_frequencies_by_name(member, tmp_path):
    X, y, _ = data(60, 200)
    frame = pd.DataFrame(X).add_prefix("gene")
    dml.save(BaggingRegressor(member, 10, random_state=0).fit(frame, y), tmp_path / "model.zarr")
    found = dml.load(tmp_path / "model.zarr").selection_frequencies_
    assert list(found.items())[:2] == [("gene0", 1), ("gene3", 1)]
    assert 0 < list(found.values())[2] < 1
    halves = BaggingRegressor(member, 10, max_features=0.5, random_state=0).fit(frame, y)
    assert halves.selection_frequencies_["gene0"] == np.mean(
        [0 in used for used in halves.estimators_features_]
    )


def test_held_out_rows_do_not_leak():
    X, y, _ = data()
    bagging = BaggingRegressor(Ridge(), 4, oob_score=True, random_state=0)
    before = cross_val_predict(bagging, X, y, cv=3)
    y[:100] = 1e3
    np.testing.assert_allclose(cross_val_predict(bagging, X, y, cv=3)[:100], before[:100])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": Ridge()}, "should be a classifier"),
        ({"max_features": 7}, "max_features"),
        ({"max_samples": 1.5, "bootstrap": False}, "max_samples"),
        ({"oob_score": True, "bootstrap": False}, "left out"),
        ({"estimator": sklearn.linear_model.Perceptron(), "voting": "soft"}, "no predict_proba"),
    ],
)
def test_bad_parameters(options, message):
    X, _, labels = data()
    with pytest.raises(ValueError, match=message):
        BaggingClassifier(**options).fit(X, labels)


def test_spam(test_data):
    frame = pd.read_csv(test_data / "spam/spam.csv.gz")
    X, y, test = frame.drop(columns=["test", "spam"]), frame.spam, frame.test == 1
    bagging = BaggingClassifier(n_estimators=100, random_state=0).fit(X[~test], y[~test])
    assert 100 * (1 - bagging.score(X[test], y[test])) == pytest.approx(5.4, abs=0.7)
