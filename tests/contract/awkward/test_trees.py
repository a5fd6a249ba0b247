"""Trees and ensembles on awkward data, on each route, against scikit-learn on float64 and held-out rows."""

from functools import cache

import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, d2_absolute_error_score

import dml
from tests.support import to_zarr
from tests.support.awkward import KINDS, awkward, forcing
from tests.support.faults import slow

# From scikit-learn's AdaBoost, for rows of weight zero.
pytestmark = pytest.mark.filterwarnings("ignore:divide by zero:RuntimeWarning:sklearn")

TASKS = ["Classifier", "Regressor"]
OF_TREES = ["DecisionTree", "RandomForest", "Bagging", "AdaBoost"]
FAMILIES = [*OF_TREES, "Voting", "Stacking"]
# The routes forced, and the line that each leaves in the log. By default, these small trees grow whole.
ROUTES = {
    "levels": ({"codes": "memory", "growth": "levels"}, "takes level by level"),
    "column panels": ({"bins": "column panels"}, "takes column panels"),
    "scratch space": ({"codes": "scratch space", "growth": "levels"}, "takes codes in scratch space"),
}
# The members decide these routes: dml's are fitted in lockstep or round by round, others on gathered rows.
MEMBERS = [
    ("Bagging", "pipelines"),
    ("AdaBoost", "pipelines"),
    *((family, "foreign") for family in ("Bagging", "AdaBoost", "Voting", "Stacking")),
]
# How far a held-out score may fall below the reference's.
SHORTFALL = 0.03


@cache
def halves(kind):
    """Alternate rows, so that sorted rows stay sorted. The huge cell is among those to learn from."""
    X, y, labels, weights = awkward(kind, 5000, 5)
    train = (np.arange(len(X)) % 2 == 0) | (X == 9_999_999).any(axis=1)
    training = X[train], y[train], labels[train], None if weights is None else weights[train]
    return training, (X[~train], y[~train], labels[~train])


def build(library, family, task, members="trees", seed=0):
    """`members` are the library's trees, those trees inside pipelines, or scikit-learn's trees."""
    trees = (sklearn if members == "foreign" else library).tree

    def tree(**options):
        made = getattr(trees, f"DecisionTree{task}")(random_state=seed, **options)
        return dml.pipeline.make_pipeline(made) if members == "pipelines" else made

    if family == "DecisionTree":
        return tree()
    kind = getattr(library.ensemble, family + task)
    if family == "RandomForest":
        return kind(12, random_state=seed)
    if family == "Bagging":
        return kind(tree(), 6, random_state=seed)
    if family == "AdaBoost":
        depth, rounds = (1, 24) if task == "Classifier" else (4, 8)
        return kind(tree(max_depth=depth), n_estimators=rounds, random_state=seed)
    pair = [("shallow", tree(max_depth=4)), ("deep", tree(min_samples_leaf=3))]
    if family == "Voting":
        return kind(pair, **({"voting": "soft"} if task == "Classifier" else {}))
    return kind(pair, cv=3)


def predictions(model, kind, store=np.asarray):
    (X, y, labels, weights), (new, _, _) = halves(kind)
    return model.fit(store(X), labels if is_classifier(model) else y, sample_weight=weights).predict(new)


def score(predicted, task, kind):
    """Absolute errors, because under heavy tails a squared error is that of one row."""
    _, y, labels = halves(kind)[1]
    return (
        accuracy_score(labels, predicted) if task == "Classifier" else d2_absolute_error_score(y, predicted)
    )


def mean_score(library, family, task, kind, store, members="trees"):
    """Boosting on bootstraps varies with the seed by about `SHORTFALL`, so five are averaged."""
    seeds = range(5 if (family, task) == ("AdaBoost", "Regressor") else 1)
    models = (build(library, family, task, members, seed) for seed in seeds)
    return np.mean([score(predictions(model, kind, store), task, kind) for model in models])


@cache
def reference(family, task, kind):
    return mean_score(sklearn, family, task, kind, np.float64)


@cache
def grown_whole(family, task, kind):
    return predictions(build(dml, family, task), kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", FAMILIES)
def test_held_out_rows_are_predicted_as_well_as_by_exact_splits(family, task, kind):
    assert mean_score(dml, family, task, kind, np.asarray) >= reference(family, task, kind) - SHORTFALL


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_class_too_rare_to_fill_a_bin_of_equal_counts_is_recalled(family, task):
    X, _, labels, _ = awkward("rare class", 20_000, 4)
    ordinary = np.random.default_rng(1).normal(size=(2000, 4))
    recalls = []
    for library in (dml, sklearn):
        model = build(library, family, task).fit(X, 1 * (labels == 2))
        recalls.append(np.mean(model.predict(ordinary + np.array([20, 0, 0, 0])) > 0.5))
        assert not (model.predict(ordinary) > 0.5).any()
    assert recalls[0] >= max(recalls[1] - SHORTFALL, 0.9)


@slow
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("family", OF_TREES)
def test_every_route_gives_those_same_predictions(family, task, kind, route, tmp_path, caplog):
    def store(X):
        return to_zarr(tmp_path / "x.zarr", X, (len(X) // 2 + 1, 3), compressors=None)

    (forced, line), expected = ROUTES[route], grown_whole(family, task, kind)
    with forcing(**forced), caplog.at_level("INFO", "dml"):
        found = predictions(build(dml, family, task), kind, store)
    assert line in caplog.text
    np.testing.assert_array_equal(found, expected)


@slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("family", "members"), MEMBERS)
def test_members_that_share_no_binning_predict_as_well(family, members, task, kind):
    found = mean_score(dml, family, task, kind, np.asarray, members)
    assert found >= reference(family, task, kind) - SHORTFALL


COVERED = {
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
}
