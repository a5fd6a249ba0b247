"""The plan counts what the fit will do, and refuses what it would refuse, before any reading."""

from functools import partial

import dask
import numpy as np
import pytest
import scipy.sparse
import zarr
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold

import dml
from dml.decomposition import PCA
from dml.ensemble import BaggingRegressor, RandomForestRegressor, StackingClassifier, StackingRegressor
from dml.linear_model import Lasso, LassoCV, LogisticRegression, OrthogonalMatchingPursuitCV, Ridge, RidgeCV
from dml.model_selection import GridSearchCV
from dml.pipeline import make_pipeline
from dml.preprocessing import StandardScaler
from tests.contract.test_memory import SLACK, peak_of
from tests.support.awkward import forcing
from tests.support.clusters import pretend_cluster, unwritten
from tests.support.faults import slow

STACK = StackingRegressor([("a", Ridge()), ("b", Ridge(5))])


def limited(megabytes):
    return dask.config.set({"dml.memory-limit": int(megabytes * 10**6)}, scheduler="sync", num_workers=1)


def stored(rows, columns, chunk_rows, targets=()):
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(rows, columns)), rng.normal(size=(*targets, rows))
    return zarr.create_array({}, data=X, chunks=(chunk_rows, columns), compressors=None), (X[:, 0] + noise).T


@pytest.mark.parametrize(
    ("model", "megabytes"),
    [
        (RidgeCV(), 4),
        (RidgeCV(cv=KFold(7, shuffle=True, random_state=0)), 6),
        (LassoCV(alphas=3, cv=3), 4),
        (GridSearchCV(Ridge(), {"alpha": [1, 2]}), 4),
        (GridSearchCV(Ridge(), {"alpha": [1, 2]}), 16),
        (BaggingRegressor(Ridge(), n_estimators=8), 6),
        (BaggingRegressor(Ridge(), n_estimators=8), 16),
    ],
    ids=str,
)
def test_every_batch_of_a_tight_limit_is_counted(model, megabytes):
    X, y = stored(1000, 256, 200)
    with limited(megabytes):
        assert dml.plan(model, X, y).passes == model.fit(X, y).report_.passes > 1
    with limited(1000):
        assert dml.plan(model, X, y).passes == 1


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (BaggingRegressor(Ridge(), oob_score=True), "oob_score"),
        (RandomForestRegressor(oob_score=True), "oob_score"),
        (STACK, "members' predictions"),
        (RidgeCV(cv=200_000), "n_splits"),
        (StackingRegressor([("a", Ridge())], final_estimator=LogisticRegression()), "should be a regressor"),
    ],
    ids=["bagging", "forest", "stacking", "folds", "final"],
)
def test_the_plan_refuses_what_the_fit_refuses(model, message):
    # Few enough rows for their predictions to be held in memory.
    X, y = stored(65_000, 2, 10_000)
    with limited({"oob_score": 4, "members' predictions": 2}.get(message, 100)):
        with pytest.raises((MemoryError, ValueError), match=message):
            model.fit(X, y)
        with pytest.raises((MemoryError, ValueError), match=message):
            dml.plan(model, X, y)


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [StandardScaler(), PCA(2)], [PCA(2)]], ids=str)
def test_a_refit_gets_its_first_step_from_the_folds(steps):
    X, y = stored(100, 4, 50)
    search = GridSearchCV(
        make_pipeline(*steps, LogisticRegression()), {"logisticregression__C": [1, 2]}, cv=2
    )
    assert dml.plan(search, X, y > 0).passes == search.fit(X, y > 0).report_.passes


@pytest.mark.parametrize("route", ["memory", "lazy"])
@pytest.mark.parametrize(
    "model",
    [GridSearchCV(LogisticRegression(), {"C": [1]}), StackingClassifier([("a", LogisticRegression())])],
    ids=["search", "stacking"],
)
def test_the_plan_refuses_a_class_too_small_to_stratify(model, route):
    X, y = stored(100, 2, 50)[0], np.repeat(["a", "b", "rare"], [48, 48, 4])
    with forcing(vectors=route):
        for call in model.fit, partial(dml.plan, model):
            with pytest.raises(ValueError, match="'rare' has only 4 of the n_samples=100 rows"):
                call(X, y)
        for cv in 4, KFold(5):
            assert dml.plan(clone(model).set_params(cv=cv), X, y).passes


@pytest.mark.parametrize(
    "model", [StandardScaler(), PCA(2), RidgeCV(), GridSearchCV(Ridge(), {"alpha": [1, 2]})], ids=str
)
def test_the_planned_tasks_are_run(model, caplog):
    X, y = stored(400_000, 10, 20_000)
    with caplog.at_level("INFO", "dml"):
        model.fit(X, y)
    tasks = dml.plan(model, X, y).tasks
    assert tasks > 1
    assert f" in {tasks} task(s)" in caplog.text


def test_a_plan_draws_nothing_from_a_splitters_generator():
    X, y = stored(100, 4, 50)
    generator = np.random.RandomState(0)
    dml.plan(RidgeCV(cv=KFold(3, shuffle=True, random_state=generator)), X, y)
    assert generator.rand() == np.random.RandomState(0).rand()


def test_a_splitter_that_needs_groups_is_planned_without_them():
    X, y = stored(100, 4, 50)
    assert dml.plan(RidgeCV(cv=GroupKFold(3)), X, y).passes == 1


@pytest.mark.parametrize(
    ("model", "shape", "targets", "megabytes"),
    [
        (RidgeCV(alphas=np.logspace(0, 3, 30)), (500, 128), (200,), 40),
        pytest.param(Lasso(0.5), (60, 2000), (40,), 16, marks=slow),
        pytest.param(
            BaggingRegressor(Ridge(), n_estimators=20, oob_score=True), (50_000, 2), (), 6, marks=slow
        ),
        pytest.param(STACK, (50_000, 2), (), 6, marks=slow),
    ],
    ids=["penalties and targets", "wide with targets", "out of bag", "stacking"],
)
@pytest.mark.filterwarnings("ignore:.*every member's bag")
def test_the_plan_covers_what_grows_beside_the_columns(model, shape, targets, megabytes):
    X, y = stored(*shape, min(shape[0], 5000), targets)
    with limited(megabytes):
        plan = dml.plan(model, X, y)
        model.fit(X, y)
        assert peak_of(lambda: model.fit(X, y)) - SLACK <= plan.memory <= megabytes * 10**6


@pytest.mark.parametrize("setting", [None, "30GB"])
def test_a_small_client_of_large_workers_takes_only_what_it_can_hold(tmp_path, setting):
    X = unwritten(tmp_path, (1_000_000, 25_000), (1_000, 25_000))
    exact = PCA(10, svd_solver="covariance_eigh")
    with dask.config.set({"dml.memory-limit": setting}):
        with pretend_cluster(64e9, 4, client_memory=64e9):
            assert dml.plan(exact, X).memory > 19e9
            assert dml.plan(Ridge(), X).solver == "gram"
        with pretend_cluster(64e9, 4, client_memory=4e9):
            with pytest.raises(MemoryError, match="on the client needs 20"):
                dml.plan(exact, X)
            assert dml.plan(Ridge(), X).solver == "conjugate_gradient"
            assert dml.plan(OrthogonalMatchingPursuitCV(max_iter=5), X).solver != "gram"


def test_a_cluster_speeds_up_passes_but_not_the_factorisation(tmp_path):
    X = unwritten(tmp_path, (100_000, 10_000), (1_000, 10_000))
    with pretend_cluster(64e9, 4, client_memory=64e9):
        assert dml.plan(PCA(500), X).solver == "randomized"
        with dask.config.set({"dml.workers": 1}):
            assert dml.plan(PCA(500), X).solver == "covariance_eigh"


@pytest.mark.parametrize("place", ["zarr", "memory"])
def test_sparse_rows_sorted_by_their_counts_stay_within_the_limit(tmp_path, place):
    counts = np.r_[np.full(4_000, 2000), np.ones(300_000, int)]
    starts = np.r_[0, counts.cumsum()].astype("i4")
    columns = np.arange(starts[-1], dtype="i4") - np.repeat(starts[:-1], counts)
    X = values = scipy.sparse.csr_array((np.ones(len(columns), "f4"), columns, starts), (len(counts), 20_000))
    if place == "zarr":
        X = tmp_path / "x.zarr"
        group = zarr.create_group(X, attributes={"encoding-type": "csr_matrix", "shape": values.shape})
        for name in ("data", "indices", "indptr"):
            group.create_array(
                name, data=getattr(values, name), chunks=(500_000,), config={"write_empty_chunks": True}
            )
    model = StandardScaler(with_mean=False)
    model.fit(values[:10])
    with limited(80):
        assert peak_of(lambda: model.fit(X)) <= dml.plan(model, X).memory + SLACK
    np.testing.assert_allclose(model.mean_, np.bincount(columns, minlength=20_000) / len(counts), rtol=1e-6)
