"""With no number of landmarks given, more rows never give a worse model."""

import tracemalloc
from contextlib import nullcontext

import dask
import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import kernel_ridge
from sklearn.base import clone

import dml
from dml._kernels.growth import Cost, Growth
from dml.decomposition import KernelPCA
from dml.engine.budget import MemoryLimitError
from dml.kernel_ridge import KernelRidge
from dml.manifold import MDS, ClassicalMDS, Isomap
from dml.model_selection import GridSearchCV
from dml.numerics.costs import REASONABLE_SECONDS
from tests.support import to_zarr
from tests.support.awkward import forcing
from tests.support.faults import slow
from tests.support.kernels import curved


def within(limit):
    return dask.config.set({"dml.memory-limit": limit}, scheduler="sync", num_workers=1)


def quadratic(rows, columns):
    """A quadratic kernel needs about `columns**2 / 2` landmarks for it, and each of those gains as much."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + 0.1 * rng.normal(size=rows)


def tight_roll(rows):
    """Its turns lie closer together than the neighbours among a third of 12,000 rows."""
    rng = np.random.default_rng(0)
    turn = np.sqrt(rng.uniform((1.5 * np.pi) ** 2, (11.5 * np.pi) ** 2, rows))
    return np.column_stack([turn * np.cos(turn), 30 * rng.random(rows), turn * np.sin(turn)]), turn


def test_a_doubt_buys_a_little_more_time_and_a_sure_gain_any():
    cost = Cost(lambda count: 0, lambda count: REASONABLE_SECONDS * (count / 5000) ** 3)
    assert not Growth.of(None, 5000, cost, cost).counts
    growth = Growth.of(None, 100_000, cost, cost)
    assert growth.suffices(1000, error=0.005, gained=0.002)
    assert not growth.suffices(1000, error=0.005, gained=0.002, settled=False)
    assert not growth.suffices(4000, error=0.1, gained=0)
    assert growth.suffices(8000, error=0.1, gained=0)
    assert not growth.suffices(growth.counts[-1], error=0.1, gained=0.03)


def test_a_model_that_memory_cuts_short_is_never_passed_off_as_settled():
    growth = Growth("Model", (10, 20), False, 0, MemoryLimitError("More", 2000, 1000))
    with pytest.raises(MemoryError, match=r"not settled on 20 landmarks: the error is up to 0\.09"):
        growth.suffices(20, error=0.09, gained=0.02)
    assert growth.suffices(20, error=0.02, gained=0.005)
    X, y = quadratic(1500, 30)
    with within("12MB"), pytest.raises(MemoryError, match=r"has not settled .* raise dml.memory-limit"):
        KernelRidge(0.1, kernel="poly", degree=2).fit(X, y)


def test_the_default_is_exact_past_5000_rows():
    X, y = curved(6000, 100)
    with within("2GB"):
        for model in (KernelRidge(kernel="poly"), KernelPCA(2, kernel="rbf")):
            assert dml.plan(model, X, y).solver == "exact"


def test_landmarks_grow_until_they_span_the_target_and_folds_take_that_route(tmp_path, caplog):
    (X, y), model = quadratic(2500, 16), KernelRidge(kernel="poly", degree=2)
    y, new = np.column_stack([y, 1e6 * X[:, 3]]), X[1500:]
    search, stored = GridSearchCV(model, {"alpha": [0.1]}, cv=2), to_zarr(tmp_path / "x", X[:1500], (400, 16))
    with within("30MB"), caplog.at_level("INFO", "dml"):
        # On its own, a fold would be exact.
        assert dml.plan(model, X[:750], y[:750]).solver == "exact"
        best = search.fit(stored, y[:1500]).best_estimator_
    assert "takes an exact fit" not in caplog.text
    assert caplog.text.count("an exact fit at once") == 3
    assert best.report_.solver == "landmarks"
    expected = kernel_ridge.KernelRidge(0.1, kernel="poly", degree=2).fit(X[:1500], y[:1500]).predict(new)
    np.testing.assert_allclose(best.predict(new) / [1, 1e6], expected / [1, 1e6], atol=1e-4)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_unit_of_the_target_does_not_change_the_growth(unit):
    X, y = curved(300, 2)
    with forcing(landmarks="landmarks"):
        plain, scaled = (KernelRidge(kernel="rbf").fit(X, each) for each in (y, unit * y))
    assert scaled.report_.error_estimate == pytest.approx(plain.report_.error_estimate, rel=1e-3)


def test_a_rare_cluster_gets_landmarks():
    X, y = curved(8000, 2)
    X[::1000, 0], y[::1000] = X[::1000, 0] / 10 + 30, 40
    X[::1000, 1] /= 10
    with within("8MB"):
        model = KernelRidge(0.01, kernel="rbf").fit(X, y)
    assert model.report_.solver == "landmarks"
    np.testing.assert_allclose(model.predict([[30, 0]]), 40, rtol=0.02)


def test_isomap_keeps_the_turns_of_a_roll_apart():
    X, turn = tight_roll(12_000)
    with within("60MB"):
        model = Isomap(n_neighbors=10).fit(X)
    assert (model.report_.solver, model.report_.passes) == ("landmark_isomap", 1)
    assert abs(spearmanr(model.embedding_[:, 0], turn).statistic) > 0.999
    with within("30MB"), pytest.raises(MemoryError, match="Isomap has not settled"):
        model.fit(X)


def test_isomap_takes_every_row_when_drawn_ones_have_not_settled_in_time(monkeypatch):
    X, turn = tight_roll(10_000)
    # As on a machine where only the fewest rows are in time.
    monkeypatch.setattr("dml._kernels.growth.REASONABLE_SECONDS", 0)
    with within("200MB"):
        model = Isomap(n_neighbors=10).fit(X)
    assert model.n_landmarks_ == len(X)
    assert abs(spearmanr(model.embedding_[:, 0], turn).statistic) > 0.999


@slow
def test_isomap_on_drawn_rows_unrolls_what_they_resolve():
    X, turn = tight_roll(40_000)
    with forcing(**{"isomap-graph": "drawn rows"}), within("1GB"):
        model = Isomap(n_neighbors=10).fit(X)
    assert model.n_landmarks_ == 20_000
    assert abs(spearmanr(model.transform(X[:2000])[:, 0], turn[:2000]).statistic) > 0.999


@slow
@pytest.mark.parametrize(
    ("model", "settles"),
    [
        (KernelRidge(kernel="rbf"), False),
        (KernelRidge(1e-4, kernel="rbf", gamma=0.02), True),
        (KernelPCA(2, kernel="rbf"), True),
        (KernelPCA(kernel="rbf"), False),
        (ClassicalMDS(metric="cityblock"), True),
        (MDS(), True),
        (Isomap(n_neighbors=8), True),
    ],
    ids=repr,
)
def test_growth_holds_its_plan_and_nothing_as_long_as_the_rows(model, settles, tmp_path):
    rows = 1_200_000 if isinstance(model, ClassicalMDS | MDS | Isomap) else 10_000
    X, y = curved(rows, 2)
    stored = to_zarr(tmp_path / "x", X * [2, 1], (rows // 60, 2))
    # One float64 for each of the many rows would be over the limit.
    with within("8MB"):
        plan = dml.plan(model, stored, y)
        with forcing(landmarks="landmarks"):
            clone(model).fit(X[:300], y[:300])
        tracemalloc.start()
        with nullcontext() if settles else pytest.raises(MemoryError, match="has not settled"):
            model.fit(stored, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    if settles:
        assert model.report_.solver == plan.solver
        assert plan.passes <= model.report_.passes
    assert peak <= plan.memory <= 8e6
