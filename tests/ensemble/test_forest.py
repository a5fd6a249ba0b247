import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import f1_score, r2_score

import dml
from dml.engine.rows.bootstrap import Bootstrap
from dml.ensemble import RandomForestClassifier, RandomForestRegressor
from dml.tree import DecisionTreeClassifier
from tests.support import counted, run_capped, to_zarr
from tests.support.faults import slow
from tests.support.trees import assert_same_trees, mixed_data

FORESTS = {
    "classes": RandomForestClassifier(3, min_samples_split=100, class_weight="balanced_subsample"),
    "values": RandomForestRegressor(2, max_depth=7),
    "best first": RandomForestRegressor(2, max_leaf_nodes=40, min_samples_leaf=3, max_features=0.2),
    "entropy": RandomForestClassifier(2, criterion="entropy", max_features=1, max_depth=9),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    X, y, labels = mixed_data(40_000, width=30, missing=0.02)
    X[:, 10:20] = 0
    y[X[:, 0] > 120] = 1.1
    path = to_zarr(tmp_path_factory.mktemp("forest") / "x.zarr", X.astype("f4"), (8000, 6), compressors=None)
    return path, X.astype("f4"), y, labels, np.random.default_rng(0).gamma(1, size=len(X))


def scarce(scratch):
    return dask.config.set({"dml.memory-limit": "4.4MB", "dml.scratch": str(scratch)})


@pytest.mark.parametrize("name", FORESTS)
def test_little_memory_gives_the_same_forest(name, stored, tmp_path):
    path, X, y, labels, weights = stored
    forest = clone(FORESTS[name]).set_params(random_state=0)
    y = y if isinstance(forest, RandomForestRegressor) else labels
    with scarce(tmp_path):
        planned, small = dml.plan(forest, path, y), clone(forest).fit(path, y, weights)
    assert small.report_.solver == planned.solver == "histograms-out-of-core"
    assert_same_trees(small, forest.fit(X, y, weights))
    assert small.estimators_[0].get_n_leaves() > 20
    assert not list(tmp_path.iterdir())


def test_a_cluster_gives_the_same_forest(stored, tmp_path, client):
    path, X, _, labels, _ = stored
    forest = clone(FORESTS["classes"]).set_params(random_state=0).fit(X, labels)
    assert_same_trees(clone(forest).fit(path, labels), forest)
    with scarce(tmp_path):
        assert_same_trees(clone(forest).fit(path, labels), forest)


def test_wide_data_is_surveyed_by_columns_and_gives_the_same_forest(tmp_path):
    X, _, labels = mixed_data(300, width=2000)
    forest = RandomForestClassifier(2, random_state=0).fit(X, labels)
    with dask.config.set({"dml.memory-limit": "16MB"}):
        assert_same_trees(clone(forest).fit(to_zarr(tmp_path / "x.zarr", X, (50, 2000)), labels), forest)


CAPPED = """
import sys, dask, dask.array as da, numpy as np
from dml.ensemble import RandomForestClassifier

def block(block_id):
    values = np.random.default_rng(block_id).integers(0, 2, (2000, 25), dtype="i1")
    values[:, 0] += np.arange(2000) % 3 == 0
    return np.tile(values, 40)

X = da.map_blocks(block, chunks=((2000,) * 190, (1000,)), meta=np.empty((0, 0), "i1"))
with dask.config.set({"dml.scratch": sys.argv[1], "dml.memory-limit": "60MB", "num_workers": 2}):
    forest = RandomForestClassifier(1, max_depth=5, max_samples=0.3, random_state=0)
    forest.fit(X, np.arange(len(X)) % 2000 % 3 == 0)
print(forest.feature_importances_[::25].sum())
"""


@slow
def test_a_forest_trains_under_a_hard_cap_smaller_than_its_codes(tmp_path):
    # Compile first: the compiler's memory is not the subject.
    X, _, labels = mixed_data(100)
    RandomForestClassifier(1, max_depth=5).fit(X.astype("f4"), labels)
    assert float(run_capped(CAPPED, tmp_path, cap=360_000_000)) > 0.95


def test_a_model_that_would_outgrow_memory_is_refused(stored, tmp_path):
    path, _, y, _, _ = stored
    with scarce(tmp_path), pytest.raises(MemoryError, match="set max_depth, min_samples_leaf"):
        RandomForestRegressor(2, max_features=2).fit(path, y)
    assert not list(tmp_path.iterdir())


def test_there_are_two_passes_and_one_more_for_out_of_bag_scores(tmp_path):
    X, y, _ = mixed_data(1000)
    array, reads = counted(to_zarr(tmp_path / "x.zarr", X, (300, 8)))
    for oob_score, passes in ((False, 2), (True, 3)):
        reads.clear()
        forest = RandomForestRegressor(30, max_depth=2, oob_score=oob_score, random_state=0).fit(array, y)
        assert {passes} == {forest.report_.passes, dml.plan(forest, array).passes}
    # Three passes are worth a kept copy.
    assert set(reads.values()) == {1 if passes == 3 else passes}


def test_out_of_bag_predictions_come_from_the_trees_that_did_not_see_the_row():
    X, y, _ = mixed_data(500)
    weights = np.arange(500) % 3
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        forest = RandomForestRegressor(5, oob_score=True, random_state=7).fit(X, y, weights)
    unseen = np.array([Bootstrap(7, number).counts(0, 500) == 0 for number in range(5)]) & (weights > 0)
    each = np.array([tree.predict(X) for tree in forest.estimators_])
    assert (np.abs(each - y)[~unseen & (weights > 0)] < 1e-9).all()
    expected = np.ma.MaskedArray(each, ~unseen).mean(axis=0).filled(np.nan)
    np.testing.assert_allclose(forest.oob_prediction_, expected)
    known = unseen.any(axis=0)
    assert forest.oob_score_ == pytest.approx(
        r2_score(y[known], expected[known], sample_weight=weights[known])
    )
    np.testing.assert_allclose(forest.predict(X), each.mean(axis=0))
    assert not hasattr(forest.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_a_custom_out_of_bag_score_sees_the_labels():
    X, _, labels = mixed_data(300)
    labels = np.where(labels, "yes", "no")
    forest = RandomForestClassifier(
        30, oob_score=lambda *pair: f1_score(*pair, pos_label="no"), random_state=0
    )
    predicted = forest.fit(X, labels).classes_[forest.oob_decision_function_.argmax(axis=1)]
    assert forest.oob_score_ == f1_score(labels, predicted, pos_label="no")


def test_rows_sorted_by_class_score_as_shuffled_rows():
    (X, _, labels), (new, _, truth) = mixed_data(3000), mixed_data(3000, seed=1)
    order = np.argsort(labels)
    by_class = da.from_array(X[order], chunks=(tuple(np.bincount(labels)), 8))
    forest = RandomForestClassifier(20, random_state=0)
    shuffled = forest.fit(X, labels).score(new, truth)
    assert shuffled > 0.75
    assert forest.fit(by_class, labels[order]).score(new, truth) == pytest.approx(shuffled, abs=0.02)
    assert set(np.argsort(forest.feature_importances_)[-3:]) == {0, 1, 2}


@pytest.mark.parametrize(("max_samples", "expected"), [(None, 2000), (0.25, 500), (300, 300), (3.0, 6000)])
def test_max_samples_is_the_expected_size_of_a_bootstrap(max_samples, expected):
    X, y, _ = mixed_data(2000)
    forest = RandomForestRegressor(20, max_depth=1, max_samples=max_samples, random_state=0).fit(X, y)
    sizes = [tree.tree_.weighted_n_node_samples[0] for tree in forest.estimators_]
    assert np.mean(sizes) == pytest.approx(expected, rel=0.04)


def test_each_bootstrap_can_be_balanced():
    X, _, labels = mixed_data(500)
    forest = RandomForestClassifier(4, class_weight="balanced_subsample").fit(X, labels)
    np.testing.assert_allclose([tree.tree_.value[0, 0] for tree in forest.estimators_], 1 / 3)


def test_no_bootstrap_of_a_single_row_is_empty():
    assert RandomForestRegressor(20).fit([[1.0]], [5.0]).predict([[0.0]]) == [5.0]


@pytest.mark.parametrize("option", [{"oob_score": True}, {"max_samples": 0.5}], ids=str)
def test_options_that_need_a_bootstrap_say_so(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} needs bootstrap"):
        RandomForestClassifier(bootstrap=False, **option).fit([[0], [1]], [0, 1])


def test_cross_validation_in_lockstep_is_that_of_separate_fits():
    X, y, _ = mixed_data(900)
    forest = RandomForestRegressor(3, bootstrap=False, max_features=3, max_depth=5, random_state=0)
    held_out = np.arange(900) // 300
    expected = [
        forest.fit(X[held_out != fold], y[held_out != fold]).score(X[held_out == fold], y[held_out == fold])
        for fold in range(3)
    ]
    scores = dml.model_selection.cross_val_score(forest, da.from_array(X, chunks=(200, 5)), y, cv=3)
    np.testing.assert_allclose(scores, expected)


def test_spam_gives_the_published_errors(test_data):
    table = pd.read_csv(test_data / "spam" / "spam.csv.gz")
    y, test = table.pop("spam"), table.pop("test") == 1
    for model, published in [
        (DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=17, random_state=0), 0.093),
        (RandomForestClassifier(200, random_state=0), 0.0488),
    ]:
        error = 1 - model.fit(table[~test], y[~test]).score(table[test], y[test])
        assert error == pytest.approx(published, abs=0.007)


def overlapping_rare_class(rows, seed):
    rng = np.random.default_rng(seed)
    X, rare = rng.normal(size=(rows, 5)), rng.random(rows) < 0.02
    X[rare, :2] += 1.5
    return X, rare


@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {False: 1, True: 50}], ids=str)
def test_class_weights_raise_the_recall_of_a_rare_class(class_weight):
    (X, rare), (new, truth) = overlapping_rare_class(10_000, 0), overlapping_rare_class(100_000, 1)
    plain, weighted = (
        RandomForestClassifier(40, class_weight=weight, random_state=0)
        .fit(X, rare)
        .predict(new[truth])
        .mean()
        for weight in (None, class_weight)
    )
    assert weighted > plain + 0.06


def test_class_weights_raise_it_when_they_come_as_sample_weights():
    (X, rare), (new, truth) = overlapping_rare_class(10_000, 0), overlapping_rare_class(100_000, 1)
    plain, weighted = (
        RandomForestClassifier(40, random_state=0).fit(X, rare, weights).predict(new[truth]).mean()
        for weights in (None, np.where(rare, 1, 0.01))
    )
    assert weighted > plain + 0.06


def test_more_trees_than_memory_holds_are_refused_at_once():
    with pytest.raises(MemoryError, match="n_estimators=1,000,000,000,000 needs"):
        RandomForestRegressor(10**12).fit([[0], [1]], [0, 1])


def test_bootstraps_drawn_by_class_keep_the_weights_and_leave_every_row_out_of_some_bag(tmp_path):
    X, rare = overlapping_rare_class(3000, 0)
    forest = RandomForestClassifier(200, class_weight={False: 1, True: 30}, oob_score=True, random_state=0)
    forest.fit(da.from_array(X, chunks=700), rare)
    totals = [tree.tree_.value[0, 0] * tree.tree_.weighted_n_node_samples[0] for tree in forest.estimators_]
    np.testing.assert_allclose(np.mean(totals, axis=0), np.bincount(rare) * [1, 30], rtol=0.02)
    assert not np.isnan(forest.oob_decision_function_).any()
    # A tree that had seen these rows would get them all right.
    assert forest.oob_decision_function_[rare, 1].mean() < 0.5
    dml.save(forest, tmp_path / "forest.zarr")
    with pytest.raises(AttributeError, match="bootstraps depend on y"):
        dml.load(tmp_path / "forest.zarr").estimators_samples_  # noqa: B018
