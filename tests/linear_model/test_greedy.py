"""Every way of reading the matrix gives the textbook path."""

from dataclasses import replace

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dml
from dml.engine.drive import drive
from dml.engine.passes.rechunk import ScratchCopy
from dml.engine.report import Meter
from dml.engine.sample import ALL_ROWS, Weights
from dml.linear_model import OrthogonalMatchingPursuit, OrthogonalMatchingPursuitCV
from dml.linear_model._greedy.large import select_large
from dml.linear_model._greedy.path import Rule, Stop
from dml.linear_model._greedy.problem import GreedyProblem
from dml.linear_model._greedy.tall import select_tall
from dml.linear_model._greedy.wide import select_wide
from dml.linear_model._shared.column_search import ColumnSearch
from tests.support import to_zarr
from tests.support.selection import (
    greedy_order,
    hard_problem,
    least_squares,
    matching_pursuit,
    sparse_problem,
)

SOLVERS = {
    "tall": lambda problem, keep: select_tall(problem),
    "panels": lambda problem, keep: select_wide(problem, ColumnSearch(problem.X, keep, False, 0, 0), 6, 999),
    "tiles": lambda problem, keep: select_wide(problem, ColumnSearch(problem.X, keep, True, 0, 0), 6, 999),
    "large": lambda problem, keep: select_large(problem, keep + 1),
}


def solve(solver, X, y, rule, stop, keep=10, sample=ALL_ROWS, centre=True, **options):
    matrix, meter = dml.open(X), Meter()
    problem = replace(GreedyProblem(matrix, y, sample, centre, rule, stop), **options)
    return drive(SOLVERS[solver](problem, keep), matrix, meter), meter.passes


@pytest.mark.parametrize("solver", SOLVERS)
@given(
    seed=st.integers(0, 10**6),
    forward=st.booleans(),
    keep=st.sampled_from([0, 1, 3, 20]),
    dtype=st.sampled_from(["f4", "f8"]),
    centre=st.booleans(),
    weighted=st.booleans(),
)
def test_the_order_is_the_textbook_one(solver, seed, forward, keep, dtype, centre, weighted):
    X, y = hard_problem(50, 70, seed)
    X, counts = (
        X.astype(dtype),
        np.random.default_rng(seed).poisson(1.5, 50) if weighted else np.ones(50, int),
    )
    repeated = X.repeat(counts, axis=0), y.repeat(counts)
    X[counts == 0] = np.nan
    rule, sample = Rule.FORWARD if forward else Rule.ORTHOGONAL, Weights(counts) if weighted else ALL_ROWS
    (path, *_), passes = solve(solver, X, y, rule, Stop(10, 10), keep, sample, centre)
    order = greedy_order(*repeated, 10, forward, centre)
    coef, residual = least_squares(*repeated, order, centre)
    assert path.columns.tolist() == order
    np.testing.assert_allclose(path.coefficients()[:, -1], coef, rtol=1e-6)
    np.testing.assert_allclose(path.rss[-1], residual @ residual, rtol=1e-6)
    assert passes <= {"tall": 2, "panels": 10, "tiles": 20, "large": 13}[solver]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("seed", "keep"), [(0, 0), (1, 3), (2, 30)])
def test_matching_pursuit_is_the_textbook_one(solver, seed, keep):
    X, y = hard_problem(50, 70, seed)
    (path, *_), _ = solve(solver, X, y, Rule.MATCHING, Stop(12, 40), keep)
    order, residual = matching_pursuit(X, y, 12, 40)
    coef = path.coefficients()
    assert path.columns.tolist() == order
    np.testing.assert_allclose(y - X[:, order] @ coef[:, -1] - path.intercepts(coef)[-1], residual, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("centre", [True, False])
def test_every_model_is_scored_on_the_held_out_rows(solver, centre):
    X, y, _ = sparse_problem(60, 40)
    train, weights = np.arange(60) < 45, np.linspace(1, 2, 60)
    options = {"sample": Weights(train), "held_out": Weights(weights * ~train), "centre": centre}
    found, _ = solve(solver, X, y, Rule.ORTHOGONAL, Stop(7, 7), **options)
    for size, error in enumerate(found.held_out_errors):
        columns = found.path.columns[:size]
        residual = y - X[:, columns] @ least_squares(X[train], y[train], columns, centre)[0]
        residual -= centre * residual[train].mean()
        assert error == pytest.approx(np.average(residual[~train] ** 2, weights=weights[~train]))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rule", list(Rule))
def test_nothing_is_selected_when_nothing_can_help(solver, rule):
    X, y, _ = sparse_problem(20, 30)
    assert not solve(solver, X, np.full(20, 0.1), rule, Stop(3, 3))[0].path.steps
    assert not solve(solver, np.full((20, 30), 0.1), y, rule, Stop(3, 3))[0].path.steps


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rule", [Rule.ORTHOGONAL, Rule.FORWARD])
def test_a_path_ends_at_the_rank_or_at_an_exact_fit(solver, rule):
    X, y, _ = sparse_problem(40, 6)
    mixed = X @ np.random.default_rng(1).normal(size=(6, 30))
    assert len(solve(solver, mixed, y, rule, Stop(20, 20))[0].path) == 6
    X, y, true = sparse_problem(60, 50, 3, noise=0)
    assert sorted(solve(solver, X, y, rule, Stop(20, 20))[0].path.columns) == sorted(true)


@pytest.mark.parametrize(
    ("shape", "chunks", "limit", "solver"),
    [
        ((200, 6000), (200, 200), "4MB", "speculate-and-verify"),
        ((200, 6000), (50, 200), "4MB", "speculate-and-verify"),
        ((400, 3000), (10, 3000), "4MB", "speculate-and-verify"),
        ((12000, 400), (100, 400), "3MB", "gram-rows"),
    ],
)
def test_any_chunking_works_under_a_small_limit_with_no_scratch_copy(
    shape, chunks, limit, solver, tmp_path, monkeypatch
):
    X, y, _ = sparse_problem(*shape)
    stored = to_zarr(tmp_path / "x.zarr", X.astype("f4"), chunks, compressors=None)
    monkeypatch.delattr(ScratchCopy, "fill")
    with dask.config.set({"dml.memory-limit": limit}):
        model = OrthogonalMatchingPursuit(n_nonzero_coefs=6)
        assert dml.plan(model, stored).memory <= dask.utils.parse_bytes(limit)
        model.fit(stored, y)
    assert model.report_.solver == solver
    assert model.selected_.tolist() == greedy_order(X.astype("f4"), y, 6)


def test_wide_data_takes_few_passes_and_five_folds_at_most_twice_as_many(tmp_path):
    X, y, _ = sparse_problem(300, 5000, 12)
    stored = to_zarr(tmp_path / "x.zarr", X.astype("f4"), (300, 500), compressors=None)
    with dask.config.set({"dml.memory-limit": "8MB"}):
        single = OrthogonalMatchingPursuit(n_nonzero_coefs=15).fit(stored, y)
        folds = OrthogonalMatchingPursuitCV(max_iter=15).fit(stored, y)
    assert 2 <= single.report_.passes <= 4
    assert folds.report_.passes <= 2 * single.report_.passes
    np.testing.assert_allclose(
        folds.mse_path_, OrthogonalMatchingPursuitCV(max_iter=15).fit(X.astype("f4"), y).mse_path_
    )
