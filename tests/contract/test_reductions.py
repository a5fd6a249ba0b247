"""Every reduction's `merge` is associative, and neither it nor `finish` changes a state.

The states are real ones: each route below makes passes that run as three or more tasks.
"""

from unittest import mock

import dask
import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn.model_selection import PredefinedSplit

import dml
from dml.decomposition import PCA
from dml.decomposition._svd import sketched
from dml.engine.drive import drive
from dml.engine.passes.to_dask import _CollectRows
from dml.engine.requests.gathered import _GatherRows
from dml.engine.sample import ALL_ROWS
from dml.engine.solver import ask
from dml.feature_selection import correlation_scan
from dml.linear_model import LinearRegression, LogisticRegression, OrthogonalMatchingPursuit, Ridge
from dml.model_selection import cross_val_score
from dml.solvers import sides
from dml.storage import memory
from dml.tree import DecisionTreeRegressor
from tests.support import to_zarr
from tests.support.awkward import forcing
from tests.support.faults import one_tile_a_region, spilling_trees
from tests.support.merging import checking_merges, reduction_classes
from tests.support.spectra import low_rank

# Its state is always None, so the engine has nothing to merge.
STATELESS = {"RequireFinite"}
ROUTES = {}


def merges(*names):
    """Marks a route, with the reductions that it must bring to merge three states."""

    def add(route):
        ROUTES[route] = set(names)
        return route

    return add


def table(rows, columns):
    """Columns whose means drift down the rows, so that no two tasks have the same, and a target."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns)) + np.linspace(1, 3, rows)[:, None]
    return X, X[:, 0] - 2 * X[:, -1] + rng.standard_normal(rows)


def within(limit):
    return dask.config.set({"dml.memory-limit": limit})


@merges("ClassMoments", "ColumnMoments", "ObservedMoments", "DistinctValues", "WholeColumns")
def column_statistics(store):
    X, y = table(120, 9)
    stored = store(X.round(), (30, 3))
    dml.feature_selection.SelectKBest(k=1).fit(stored, y > np.median(y))
    dml.preprocessing.StandardScaler().fit(stored)
    dml.neighbors.NearestCentroid().fit(store(X, (30, 9)), y > np.median(y))
    dml.preprocessing.OneHotEncoder().fit(stored)
    dml.impute.SimpleImputer(strategy="median").fit(stored)


@merges("Scatter")
def gram(store):
    PCA(2, svd_solver="covariance_eigh").fit(store(table(120, 8)[0], (30, 8)))


@merges("Scatter")
def factor(store):
    PCA(2, svd_solver="tsqr").fit(store(table(120, 8)[0], (30, 8)))


@merges("Scatter")
def krylov(store):
    PCA(2, svd_solver="randomized").fit(store(low_rank(400, 150), (100, 150)))


@merges("Scatter")
def sketched_gram(store):
    X = low_rank(40_000, 160, rank=10, noise=0.3, dtype="float32")
    with mock.patch.object(sides, "_WORTH_FLOAT32", 0), mock.patch.object(sketched, "_FEWEST_COLUMNS", 128):
        fitted = PCA(4).fit(store(X, (2500, 160), compressors=None))
    assert fitted.report_.solver == "sketched_covariance"


@merges("RowProducts", "RowCombinations", "StackedRowCombinations")
def wide(store):
    X, y = table(20, 400)
    stored = store(X, (20, 100))
    PCA(2).fit(stored)
    PCA(2, svd_solver="tsqr").fit(stored)
    Ridge().fit(stored, y)


@merges("TargetScatter")
def least_squares(store):
    X, y = table(120, 8)
    stored = store(X, (30, 8))
    assert Ridge().fit(stored, y).report_.solver == "gram"
    assert LinearRegression().fit(stored, y).report_.solver == "tsqr"


@merges("NormalProducts", "ColumnProducts", "CollectRows")
def conjugate_gradient(store):
    X, y = table(600, 300)
    with within("2MB"):
        dml.linear_model.RidgeCV([1e5], cv=2).fit(store(X, (100, 300)), y)


@merges("LogLoss", "LogLossTotal", "Confusion", "Collect")
def logistic(store):
    X, y = table(6000, 150)
    stored, labels = store(X, (500, 150)), y > np.median(y)
    with within("8MB"):
        for scoring in ("accuracy", "neg_log_loss"):
            cross_val_score(LogisticRegression(C=1e-4, tol=0.1), stored, labels, cv=2, scoring=scoring)
    # Small data is gathered once.
    LogisticRegression().fit(store(X[::50, :8], (30, 3)), labels[::50])


@merges("ErrorTotals", "ValueTotal")
def scores(store):
    X, y = table(120, 8)
    dml.metrics.r2_score(y, store(X[:, 0], (30,)))
    cross_val_score(PCA(2), store(X, (10, 8)), cv=2)


@merges("TopColumns", "StrongestCorrelations")
def scans_of_column_panels(store):
    X, y = table(20, 400)
    stored = store(X, (20, 100))
    OrthogonalMatchingPursuit(n_nonzero_coefs=3).fit(stored, y)
    correlation_scan(stored, y, top=3)


@merges("TopScores")
def scans_of_tiles(store):
    X, y = table(100, 4000)
    with within("3MB"):
        OrthogonalMatchingPursuit(n_nonzero_coefs=3).fit(store(X, (10, 4000)), y)


@merges("FindBins", "Spill", "LevelHistograms", "SortRows")
def spilled_tree(store):
    X, y = table(600, 4)
    # One column has few enough values for a bin each.
    X[:, 0] = X[:, 0].round(1)
    with spilling_trees():
        DecisionTreeRegressor(max_depth=5).fit(store(X, (100, 4)), y)


@merges("FindBinsByColumns")
def wide_tree(store):
    X, y = table(60, 600)
    with within("4MB"):
        DecisionTreeRegressor(max_depth=1).fit(store(X, (60, 100)), y)


@merges("_DrawnRows", "CopyRows", "_TableChecks", "ChosenRows")
def distances(store):
    X, _ = table(60, 4)
    stored = store(X, (15, 4))
    dml.kernel_approximation.Nystroem(n_components=20, random_state=0).fit(stored)
    dml.neighbors.NearestNeighbors().fit(stored)
    dml.manifold.ClassicalMDS(metric="precomputed").fit(store(cdist(X, X), (20, 20)))


@merges("FindPriorities")
def growing_landmarks(store):
    with forcing(landmarks="landmarks"):
        dml.decomposition.KernelPCA(1, kernel="rbf").fit(store(table(120, 2)[0], (30, 2)))


@merges("LabelPairs", "SortedRuns", "WriteRows", "_SquaredErrors")
def long_vectors(store):
    X, y = table(120, 3)
    stored, labels = store(X, (30, 3)), (y > np.median(y)).astype(int)
    mixed = PredefinedSplit(np.arange(120) % 2)
    with forcing(vectors="lazy"):
        dml.metrics.accuracy_score(labels, store(labels[::-1], (30,)))
        dml.metrics.roc_auc_score(labels, store(X[:, 0], (30,)))
        dml.model_selection.cross_val_predict(dml.linear_model.Ridge(), stored, y, cv=mixed)
        with forcing(vectors="lazy", ridge="iterative"):
            dml.linear_model.RidgeCV(cv=mixed).fit(stored, y)


@merges("Fill", "_CollectLasting")
def results_in_memory(store):
    X, _ = table(120, 8)
    with mock.patch.object(memory, "TILE_BYTES", 2000):
        for given in (X, scipy.sparse.csr_array(X)):
            dml.preprocessing.Normalizer().fit_transform(given)


@merges("_CollectRows", "_GatherRows")
def rows_that_one_task_usually_gathers(store):
    # No public call gives these three tasks, so they are asked for directly.
    matrix = dml.open(store(table(120, 8)[0], (30, 3)))
    drive(ask(matrix, _CollectRows(0)), matrix)
    drive(ask(matrix, _GatherRows(ALL_ROWS, matrix.form)), matrix)


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.__name__)
def test_merging_is_associative_and_changes_no_state(route, tmp_path):
    def store(values, chunks, **options):
        return to_zarr(tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr", values, chunks, **options)

    with (
        dask.config.set(scheduler="sync", num_workers=1),
        one_tile_a_region(),
        checking_merges() as regrouped,
    ):
        route(store)
    assert ROUTES[route] <= regrouped


def test_every_reduction_has_a_route():
    names = {kind.__name__ for kind in reduction_classes()}
    assert names == set().union(STATELESS, *ROUTES.values())
