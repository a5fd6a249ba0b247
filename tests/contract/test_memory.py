"""A fit stays within the memory that its plan gives, and the plan within the limit."""

import tracemalloc
from functools import cache

import dask
import numpy as np
import pytest
from sklearn.base import clone

import dml
from tests.contract.registry import CASES
from tests.contract.test_contract import NAMES, data
from tests.support import to_zarr
from tests.support.faults import slow

# 6.1 MB, and wide enough that vectors as long as the rows, which plans leave out, do not matter.
ROWS, COLUMNS, CHUNK_ROWS = 3000, 256, 250
# For Python's objects: the graph, the open store, the estimator. It is a fifth of one chunk.
SLACK = 100_000
# Keep the work short, and the models whose size follows the rows small enough for the tight limit.
TREE = {"max_depth": 5}
LANDMARKS = {"n_landmarks": 100}
PARAMETERS = {
    "BaggingClassifier": {"estimator": dml.tree.DecisionTreeClassifier(**TREE), "n_estimators": 2},
    "BestSubsetRegression": {"n_features_to_select": 2},
    "DecisionTreeClassifier": TREE,
    "DecisionTreeRegressor": TREE,
    "GridSearchCV": {"estimator__tol": 0.1},
    "KernelPCA": LANDMARKS,
    "KernelRidge": LANDMARKS,
    "LogisticRegression": {"tol": 0.1},
    "RandomForestClassifier": TREE,
    "RandomForestRegressor": TREE | {"n_estimators": 2},
    "StackingClassifier": {"logistic__tol": 0.1},
    "VotingClassifier": {"a__tol": 0.1, "b__tol": 0.1},
}
# It refuses wider data.
NARROW = {"BestSubsetRegression": 40}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Gives the path of the matrix, prepared as a case needs it, and a target."""

    @cache
    def store(prepare, columns):
        rng, shape = np.random.default_rng(0), (ROWS, columns)
        X = np.round(rng.gamma(2, size=shape) * (rng.random(shape) < 0.7) * np.linspace(3, 1, columns), 2)
        y = X[:, 0] - 2 * X[:, 5] + rng.standard_normal(ROWS)
        path = tmp_path_factory.mktemp("memory") / "x.zarr"
        return to_zarr(path, prepare(X) if prepare else X, (CHUNK_ROWS, columns)), y

    return store


def peak_of(job):
    """tracemalloc sees what NumPy and numba allocate."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore:The neighbour graph is disconnected")
@pytest.mark.parametrize("megabytes", [4, pytest.param(8, marks=slow), pytest.param(64, marks=slow)])
@pytest.mark.parametrize("index", range(len(CASES)), ids=NAMES)
def test_the_peak_is_within_the_plan(index, megabytes, stored):
    case, name, limit = CASES[index], NAMES[index], megabytes * 10**6
    estimator = clone(case.estimator).set_params(**PARAMETERS.get(name, {}))
    X, y = stored(case.prepare, NARROW.get(name, COLUMNS))
    if data(case)[1].dtype.kind == "i":
        y = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    # On one thread, the peak does not depend on timing.
    with dask.config.set({"dml.memory-limit": limit}, scheduler="sync", num_workers=1):
        plan = dml.plan(estimator, X, y)
        # The first fit imports modules and loads the kernels of this very route.
        clone(estimator).fit(X, y)
        # The shared cluster's scheduler lives in this process, and now and then takes 270 kB for a moment.
        for _ in range(5):
            if (peak := peak_of(lambda: clone(estimator).fit(X, y))) <= plan.memory + SLACK:
                break
    assert plan.memory <= limit
    assert peak <= plan.memory + SLACK
