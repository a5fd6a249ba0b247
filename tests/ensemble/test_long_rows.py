"""Trees and ensembles give the same from vectors that are never loaded, and workers keep their codes."""

import gc
import pickle
import shutil
from collections import Counter
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble as reference
from sklearn import linear_model
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score

import dml
from dml.engine.sample import Weights
from dml.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingRegressor,
)
from dml.linear_model import LinearRegression, LogisticRegression, Ridge
from dml.numerics.hashing import random_uniform
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.scratch.folder import ScratchSource
from dml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from dml.tree._grow import find_bins, row_state
from dml.tree._grow.tree_nodes import SortedRows
from tests.support import counted, to_zarr
from tests.support.awkward import forcing
from tests.support.faults import Stopped, counting_regions, failing_if_stalled, slow, threaded_cluster
from tests.support.kept import after_pass, tiles_on_workers
from tests.support.long_vectors import never_loaded
from tests.support.trees import assert_same_trees, mixed_data

pytestmark = pytest.mark.filterwarnings("ignore:.*every member's bag")

ROWS = 600
X, Y, CODES = mixed_data(ROWS, width=4)
LABELS, WEIGHTS = np.array(["a", "b", "c"])[CODES], np.random.default_rng(0).choice([0, 0.3, 2], ROWS)
SPILLED = {"codes": "scratch space", "growth": "levels"}


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    """Rows are also summed in several pieces."""
    pieces = (mock.patch.object(module, "ROWS_TOGETHER", 250) for module in (row_state, find_bins))
    (tmp_path / "scratch").mkdir()
    with dask.config.set({"dml.scratch": str(tmp_path / "scratch")}), next(pieces), next(pieces):
        yield tmp_path / "scratch"


@pytest.fixture
def stored(tmp_path):
    def store(values, rows=170):
        if values.dtype.kind == "U":
            return da.from_array(values, rows)
        return to_zarr(tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr", values, (rows, *values.shape[1:]))

    return store


def target_of(model):
    return LABELS if is_classifier(model) else Y


def named(value):
    return type(value).__name__ if hasattr(value, "fit") else "spilled" if value else "resident"


@pytest.mark.parametrize(
    ("model", "routes"),
    [
        (DecisionTreeRegressor(max_depth=4), SPILLED),
        (RandomForestClassifier(2, max_depth=4, class_weight={"a": 0, "b": 1, "c": 5}), {}),
        (RandomForestClassifier(2, max_depth=4, class_weight="balanced_subsample"), SPILLED),
        (BaggingClassifier(n_estimators=3, max_samples=3), {}),
        (AdaBoostClassifier(n_estimators=3), SPILLED),
        (AdaBoostRegressor(n_estimators=3, loss="exponential"), {}),
    ],
    ids=named,
)
def test_trees_have_the_bits_of_a_fit_to_arrays(model, routes, stored, scratch):
    expected = clone(model.set_params(random_state=0)).fit(X, target_of(model), WEIGHTS)
    data = stored(X, 300), stored(target_of(model)), stored(WEIGHTS, 410)
    with never_loaded(**routes):
        model.fit(*data)
    assert_same_trees(model, expected)
    assert_array_equal(getattr(model, "estimator_weights_", 0), getattr(expected, "estimator_weights_", 0))
    gc.collect()
    assert not list(scratch.iterdir())


def test_rows_are_sampled_evenly_by_weight_across_pieces():
    matrix, size = dml.open(X), 4 * np.count_nonzero(WEIGHTS)
    places = (np.arange(size) + 0.999 * random_uniform(0, np.arange(size))) * WEIGHTS.sum() / size
    assert_array_equal(
        find_bins.sampled_rows(matrix, Weights(WEIGHTS)), WEIGHTS.cumsum().searchsorted(places)
    )
    counts = np.floor(WEIGHTS)
    assert_array_equal(np.bincount(find_bins.sampled_rows(matrix, Weights(counts)), minlength=ROWS), counts)


def test_any_member_is_boosted_as_scikit_learn_does(stored):
    scaled = X / X.std(axis=0)
    theirs = reference.AdaBoostClassifier(linear_model.LogisticRegression(tol=1e-10), n_estimators=2)
    ours = AdaBoostClassifier(LogisticRegression(tol=1e-10), n_estimators=2)
    data = stored(scaled, ROWS), stored(CODES > 0)
    with never_loaded(logistic="passes"):
        stages = list(ours.fit(*data).staged_score(*data))
    assert_allclose(ours.estimator_weights_, theirs.fit(scaled, CODES > 0).estimator_weights_, 1e-6)
    assert_allclose(stages, list(theirs.staged_score(scaled, CODES > 0)))


@pytest.mark.parametrize(
    "model",
    [RandomForestClassifier(4, max_depth=3), BaggingRegressor(Ridge(), 4)],
    ids=named,
)
def test_out_of_bag_predictions_stay_in_scratch_space_until_they_are_used(model, stored, scratch, tmp_path):
    y, model = target_of(model), clone(model).set_params(oob_score=True, random_state=0)
    name = "oob_decision_function_" if is_classifier(model) else "oob_prediction_"
    expected, data = (
        getattr(clone(model).fit(X, y, WEIGHTS), name),
        (stored(X, 300), stored(y), stored(WEIGHTS)),
    )
    with never_loaded(), dask.config.set({"dml.checkpoint": tmp_path / "kept"}):
        assert model.fit(*data).report_.passes == dml.plan(model, data[0]).passes
    known = ~np.isnan(expected.reshape(ROWS, -1)[:, 0])
    predicted = model.classes_[expected.argmax(axis=1)] if is_classifier(model) else expected
    metric = accuracy_score if is_classifier(model) else r2_score
    assert model.oob_score_ == pytest.approx(metric(y[known], predicted[known], sample_weight=WEIGHTS[known]))

    dml.save(model, tmp_path / "model.zarr")
    pickled = pickle.dumps(model)
    with dask.config.set({"dml.memory-limit": 1000}):
        assert_allclose(getattr(model, name).compute(), expected)
    assert list(scratch.iterdir())
    assert_allclose(getattr(model, name), expected)
    gc.collect()
    assert not list(scratch.iterdir())
    for copy in model, dml.load(tmp_path / "model.zarr"), pickle.loads(pickled):
        assert type(getattr(copy, name)) is np.ndarray
        assert_allclose(getattr(copy, name), expected)
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), name)


def test_a_function_that_scores_out_of_bag_gets_arrays(stored):
    forest = RandomForestRegressor(4, max_depth=2, oob_score=r2_score, random_state=0)
    with forcing(vectors="lazy"):
        found = forest.fit(stored(X), stored(Y)).oob_score_
    assert found == forest.fit(X, Y).oob_score_


def regressors(library):
    return [("a", library.LinearRegression()), ("b", library.Ridge(1e6))]


@pytest.mark.parametrize("passthrough", [False, True])
def test_stacking_is_scikit_learns(passthrough, stored, scratch):
    ours, theirs = (
        kind(regressors(library), library.Ridge(), cv=2, passthrough=passthrough)
        for kind, library in [
            (StackingRegressor, dml.linear_model),
            (reference.StackingRegressor, linear_model),
        ]
    )
    data = stored(X, 300), stored(Y)
    with never_loaded():
        assert ours.fit(*data).report_.passes == dml.plan(ours, data[0]).passes
    assert_allclose(ours.predict(X), theirs.fit(X, Y).predict(X), 1e-6)
    gc.collect()
    assert not list(scratch.iterdir())


STUMP = DecisionTreeClassifier(max_depth=2, random_state=0)


@pytest.mark.parametrize(
    "model",
    [
        VotingRegressor([("a", Ridge()), ("b", DecisionTreeRegressor(max_depth=2, random_state=0))]),
        StackingClassifier([("a", STUMP), ("b", LinearRegression())], STUMP, cv=2, stack_method="predict"),
        StackingClassifier([("a", STUMP)], STUMP, cv="prefit"),
    ],
    ids=["voting", "stacked labels", "prefit"],
)
def test_mixed_members_predict_as_after_a_fit_to_arrays(model, stored):
    y, data = target_of(model), (stored(X, 300), stored(target_of(model)), stored(WEIGHTS))
    STUMP.fit(X, LABELS)
    method = model.predict_proba if is_classifier(model) else model.predict
    model.fit(X, y, WEIGHTS)
    expected = method(X)
    with never_loaded():
        model.fit(*data)
    assert_allclose(method(X), expected)


def test_boosting_resumes_although_its_scratch_space_is_lost(stored, scratch, tmp_path):
    model, data = AdaBoostClassifier(n_estimators=3, random_state=0), (stored(X, 300), stored(CODES))
    with never_loaded(codes="scratch space"), dask.config.set({"dml.checkpoint": tmp_path / "kept"}):
        with pytest.raises(Stopped), counting_regions(), after_pass(6, mock.Mock(side_effect=Stopped)):
            model.fit(*data)
        for folder in scratch.iterdir():
            shutil.rmtree(folder)
        assert model.fit(*data).report_.bytes_resumed
    assert_same_trees(model, clone(model).fit(X, CODES))
    assert not list(scratch.iterdir())


@pytest.fixture
def loads():
    """How often each tile of codes is read from scratch space."""
    counts, load = Counter(), ScratchSource.load

    def counting(source, tiles, reading):
        counts.update(tiles)
        return load(source, tiles, reading)

    with mock.patch.object(ScratchSource, "load", counting):
        yield counts


def test_workers_read_the_codes_once_and_losing_one_costs_a_reread(stored, loads):
    forest = RandomForestClassifier(2, max_depth=5, random_state=0)
    expected, data = clone(forest).fit(X, CODES), (stored(X, 150), stored(CODES))
    settled, lost = dask.config.set({"distributed.scheduler.work-stealing": False}), []

    def lose_a_holder():
        held = tiles_on_workers(client)
        # Only codes are kept, and no tile of X.
        assert sum(held.values()) == 4
        address = max(held, key=held.get)
        lost.append(held[address])
        cluster.sync(next(one for one in cluster.workers.values() if one.address == address).close)

    with settled, threaded_cluster() as cluster, Client(cluster) as client, failing_if_stalled(cluster):
        with never_loaded():
            whole = clone(forest).fit(*data)
            assert whole.report_.passes == dml.plan(forest, data[0]).passes == 2
        assert set(loads.values()) <= {1, 2}
        loads.clear()
        with never_loaded(**SPILLED), after_pass(3, lose_a_holder):
            forest.fit(*data)
    assert forest.report_.passes > 5
    assert +Counter(loads.values()) == +Counter({1: 4 - lost[0], 2: lost[0]})
    assert_same_trees(forest, expected)
    assert_same_trees(whole, expected)


@slow
def test_workers_that_do_not_share_scratch_space_get_the_rows_from_the_client(stored, client):
    # Without its marker, a folder looks to the workers as if it were on another disk.
    private = mock.patch.object(SharedFolder, "create", lambda folder: folder.root.make_folder())
    for model in RandomForestRegressor(2, max_depth=3, oob_score=True), AdaBoostRegressor(n_estimators=2):
        with forcing(vectors="lazy"), private:
            model.set_params(random_state=0).fit(stored(X, ROWS), stored(Y))
        assert model.report_.solver == "histograms"
        assert_same_trees(model, clone(model).fit(X, Y))


def test_sorted_rows_that_are_cut_short_are_refused(stored):
    def cut_short(rows, *arguments):
        file = Path(rows.folder.root.path, str(rows.starts[0]))
        file.write_bytes(file.read_bytes()[:-8])
        return read(rows, *arguments)

    read = SortedRows.read
    damaging = mock.patch.object(SortedRows, "read", cut_short)
    with forcing(**SPILLED), damaging, pytest.raises(OSError, match="cut short"):
        DecisionTreeRegressor().fit(stored(X), Y)


@slow
def test_many_rows_have_the_same_bits_under_any_limit_and_the_store_is_read_twice(stored):
    values, y, _ = mixed_data(200_000, width=3)
    array, reads = counted(stored(values, 10_000))
    for model in RandomForestRegressor(2, max_depth=5), AdaBoostRegressor(n_estimators=2):
        reads.clear()
        model.set_params(random_state=0)
        with mock.patch.object(row_state, "ROWS_TOGETHER", 65536):
            expected = clone(model).fit(values, y)
            with dask.config.set({"dml.memory-limit": "1.8MB"}, num_workers=1):
                planned = dml.plan(model, array)
                model.fit(array, stored(y, 10_000))
        assert set(reads.values()) == {2}
        # The plan is for balanced trees.
        assert 5 < planned.passes <= model.report_.passes <= planned.passes + 1
        assert_same_trees(model, expected)
