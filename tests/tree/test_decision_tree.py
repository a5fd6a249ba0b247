import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn import tree as reference
from sklearn.base import clone

import dml
from dml.engine.drive import drive
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.sample import ALL_ROWS
from dml.io.opening import open as open_matrix
from dml.tree import DecisionTreeClassifier, DecisionTreeRegressor, export_text
from dml.tree.fitting import TreeMember, fit_trees
from tests.support import counted, to_zarr
from tests.support.trees import assert_same_trees, mixed_data

LIMITS = [
    {"max_depth": 4},
    {"max_leaf_nodes": 25},
    {"min_samples_leaf": 60},
    {"min_samples_split": 0.08, "min_samples_leaf": 0.01},
    {"min_weight_fraction_leaf": 0.02},
    {"min_impurity_decrease": 0.003},
    {"ccp_alpha": 0.003, "max_depth": 7},
]


@pytest.mark.parametrize("limits", LIMITS, ids=str)
@pytest.mark.parametrize("kind", ["squared_error", "gini", "two classes", "entropy"])
def test_few_distinct_values_give_the_tree_of_scikit_learn(kind, limits):
    X, y, labels = mixed_data(3000, missing=0.05)
    X, weights = X[:, :-1], np.random.default_rng(1).gamma(2, size=len(X))
    name, options = "DecisionTreeClassifier", {"criterion": kind, "class_weight": {0: 2, 1: 1, 2: 0.7}}
    if kind == "squared_error":
        name, options, labels = "DecisionTreeRegressor", {}, y
    elif kind == "two classes":
        options, labels = {"class_weight": "balanced"}, labels > 0
        weights = weights / np.bincount(labels, weights)[1 * labels] * np.bincount(labels)[1 * labels]
    ours = getattr(dml.tree, name)(**options, **limits).fit(X, labels, weights)
    theirs = getattr(reference, name)(**options, **limits, random_state=0).fit(X, labels, weights)
    method = "predict" if kind == "squared_error" else "predict_proba"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-9)
    # With weights, rounding makes scikit-learn split some pure nodes.
    real = (theirs.tree_.feature >= 0) & (theirs.tree_.impurity > 1e-12)
    assert ours.get_n_leaves() == real.sum() + 1
    assert ours.get_depth() == theirs.tree_.compute_node_depths()[real].max()
    for array in ("threshold", "n_node_samples", "weighted_n_node_samples"):
        found = getattr(ours.tree_, array)[ours.tree_.feature >= 0]
        np.testing.assert_allclose(np.sort(found), np.sort(getattr(theirs.tree_, array)[real]))


def test_a_fully_grown_tree_fits_every_row():
    X, y, labels = mixed_data(5000)
    assert DecisionTreeClassifier(max_features=1).fit(X, labels).score(X, labels) == 1
    np.testing.assert_allclose(DecisionTreeRegressor().fit(X, y).predict(X), y, atol=1e-9)


def test_one_row_among_many_gets_its_split_if_the_column_has_255_values():
    X = np.random.default_rng(0).integers(0, 254, (60_000, 1)).astype(float)
    X[31_337] = 100.5
    tree = DecisionTreeClassifier().fit(da.from_array(X, chunks=7000), X[:, 0] == 100.5)
    assert sorted(tree.tree_.threshold[tree.tree_.feature == 0]) == [100.25, 100.75]


def test_a_column_that_is_mostly_zero_spends_its_bins_on_the_rest():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((20_000, 1)) * (rng.random((20_000, 1)) < 0.1)
    assert DecisionTreeRegressor().fit(X, X[:, 0]).get_n_leaves() > 240


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rare_values_that_the_sample_of_rows_misses_can_be_split_off(dtype):
    X = np.append(np.zeros(500), np.linspace(-1, 1, 300)).astype(dtype)[:, None]
    y, weights = np.sign(X[:, 0]), np.where(X[:, 0], 1e-7, 1)
    np.testing.assert_array_equal(DecisionTreeClassifier().fit(X, y, weights).predict(X), y)


def test_a_column_that_is_nearly_all_missing_is_binned_alike_under_any_chunking():
    X = np.full((60_000, 1), np.nan)
    X[::150, 0] = np.arange(400)
    y, tree = np.nan_to_num(X[:, 0]), DecisionTreeRegressor(random_state=0)
    chunked = clone(tree).fit(da.from_array(X, chunks=7000), y)
    assert_same_trees(chunked, tree.fit(X, y))
    assert tree.score(X, y) > 0.99


def test_features_are_drawn_until_one_allows_a_split():
    X = np.zeros((40, 300))
    X[20:, 123] = 1
    assert DecisionTreeClassifier(max_features=1).fit(X, X[:, 123]).tree_.feature[0] == 123


def test_missing_values_can_be_the_signal_and_unseen_ones_follow_the_majority():
    X = np.array([[1.0], [2], [3], [np.nan], [np.nan]])
    tree = DecisionTreeClassifier().fit(X, list("aaabb"))
    assert list(tree.predict([[1e9], [np.nan]])) == ["a", "b"]
    assert "feature_0 is missing" in export_text(tree)
    assert DecisionTreeClassifier().fit(X[:3], list("abb")).predict([[np.nan]])[0] == "b"


def test_rows_of_weight_zero_do_not_exist_and_whole_weights_repeat_rows():
    X, y, _ = mixed_data(3000)
    X[:, 0] += X[:, -1]
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    repeated = DecisionTreeRegressor(max_depth=6, random_state=0).fit(X.repeat(weights, 0), y.repeat(weights))
    X[weights == 0], y[weights == 0] = np.inf, 1e140
    weighted = DecisionTreeRegressor(max_depth=6, random_state=0).fit(X, y, weights)
    np.testing.assert_array_equal(weighted.tree_.splits, repeated.tree_.splits)
    np.testing.assert_allclose(weighted.tree_.value, repeated.tree_.value, atol=1e-9)


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-30), (0, 1e30)])
def test_the_units_of_targets_and_weights_do_not_matter(shift, scale):
    X, y, _ = mixed_data(2000)
    plain = DecisionTreeRegressor(max_depth=4).fit(X, y)
    moved = DecisionTreeRegressor(max_depth=4).fit(X, y * scale + shift, np.full(len(X), scale))
    np.testing.assert_allclose((moved.predict(X) - shift) / scale, plain.predict(X), atol=1e-6)


def test_neighbouring_floats_are_told_apart():
    X = np.array([[1.0], [np.nextafter(1, 2)], [np.nextafter(np.nextafter(1, 2), 2)], [1.7e308], [-1.7e308]])
    assert list(DecisionTreeClassifier().fit(X, range(5)).predict(X)) == [0, 1, 2, 3, 4]


def test_infinity_is_refused_with_its_place():
    X, y, _ = mixed_data(100)
    tree = DecisionTreeRegressor().fit(X, y)
    X[41, 2] = -np.inf
    with pytest.raises(ValueError, match=r"row 41, column 2 \(c\)"):
        tree.fit(pd.DataFrame(X, columns=list("abcdefgh")), y)
    with pytest.raises(ValueError, match="row 41, column 2"):
        tree.predict(X)


@pytest.mark.parametrize(
    "bad",
    [
        {"criterion": "squared_error"},
        {"max_depth": 0},
        {"max_depth": 2.5},
        {"min_samples_split": 1},
        {"min_samples_leaf": 0.0},
        {"max_features": "auto"},
        {"max_features": 1.5},
        {"max_leaf_nodes": 1},
        {"ccp_alpha": -1},
        {"class_weight": "even"},
    ],
    ids=str,
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        DecisionTreeClassifier(**bad).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("options", [{}, {"show_weights": True, "decimals": 1, "spacing": 2}])
def test_the_text_is_that_of_scikit_learn(options):
    X, _, labels = mixed_data(2000)
    frame, labels = pd.DataFrame(X[:, :3], columns=["age", "dose", "mass"]), np.array(list("xyz"))[labels]
    theirs = reference.DecisionTreeClassifier(max_depth=3).fit(frame, labels)
    expected = reference.export_text(theirs, feature_names=frame.columns, **options)
    assert export_text(DecisionTreeClassifier(max_depth=3).fit(frame, labels), **options) == expected


def test_apply_finds_the_leaves():
    X, y, _ = mixed_data(500)
    tree = DecisionTreeRegressor(max_depth=5).fit(X, y)
    leaves = tree.apply(da.from_array(X, chunks=(99, 3))).compute()
    is_leaf = tree.tree_.children_right == -1
    np.testing.assert_array_equal(
        np.bincount(leaves, minlength=len(is_leaf)), tree.tree_.n_node_samples * is_leaf
    )


def test_members_of_one_binning_are_the_trees_of_their_own_rows_and_columns():
    X, y, _ = mixed_data(1000)
    X, y, matrix = X[:, :-1], np.round(100 * y), open_matrix(X[:, :-1])
    members = [
        TreeMember(DecisionTreeRegressor(min_samples_leaf=30), Bootstrap(0, number, 0.8), np.array(columns))
        for number, columns in enumerate([[0, 1, 2], [6, 2, 0]])
    ]
    drive(fit_trees(matrix, y, ALL_ROWS, members), matrix)
    for tree, bag, columns in members:
        alone = reference.DecisionTreeRegressor(min_samples_leaf=30)
        weights = bag.weights(slice(0, len(X)))
        alone.fit(X[weights > 0][:, columns], y[weights > 0], weights[weights > 0])
        np.testing.assert_allclose(tree.predict(X[:, columns]), alone.predict(X[:, columns]))


def test_threads_that_share_one_tree_do_not_change_it():
    X, y, _ = mixed_data(50_000, width=41, missing=0.01)
    with dask.config.set(num_workers=1):
        alone = DecisionTreeRegressor(max_depth=7, random_state=0).fit(X, y)
    with dask.config.set(num_workers=4):
        assert_same_trees(DecisionTreeRegressor(max_depth=7, random_state=0).fit(X, y), alone)


def test_the_routes_are_logged_with_their_sizes(caplog, tmp_path):
    X = np.random.default_rng(0).integers(0, 4, (40_000, 100), "i1")
    with caplog.at_level("INFO", "dml"):
        DecisionTreeRegressor(max_depth=2).fit(X[:100], X[:100, 0])
        assert "Binning takes codes in memory: they take 0.01 MB" in caplog.text
        assert "Tree growth takes whole trees: a tree has up to 100 rows" in caplog.text
        caplog.clear()
        with dask.config.set({"dml.memory-limit": "10MB", "dml.scratch": str(tmp_path)}, num_workers=1):
            DecisionTreeRegressor(max_depth=2).fit(X, X[:, 0])
    assert "Binning rejects codes in memory: they take 4 MB" in caplog.text
    assert "Tree growth rejects whole trees: the codes are in scratch space" in caplog.text
    assert "Tree growth takes level by level" in caplog.text


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(),
        DecisionTreeClassifier(max_depth=2, class_weight="balanced"),
        dml.ensemble.RandomForestClassifier(),
        dml.ensemble.BaggingClassifier(),
        dml.ensemble.AdaBoostClassifier(),
    ],
    ids=repr,
)
def test_too_many_classes_are_refused_before_any_reading(model, tmp_path):
    X, reads = counted(to_zarr(tmp_path / "x.zarr", np.ones((100_000, 2)), (100_000, 2)))
    with dask.config.set({"dml.memory-limit": "500MB"}), pytest.raises(MemoryError, match="100,000 classes"):
        model.fit(X, np.arange(100_000))
    assert not reads
