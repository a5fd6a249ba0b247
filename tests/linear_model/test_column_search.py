import dask
import numpy as np
import pytest

import dml
from dml.engine.drive import drive
from dml.engine.report import Meter
from dml.engine.solver import together
from dml.linear_model._shared.column_scores import ColumnQuery
from dml.linear_model._shared.column_search import ColumnSearch
from tests.support import as_storage

ROWS, COLUMNS = 40, 300


def search(X, queries, keep=16, by_tiles=False):
    matrix, meter = dml.open(X), Meter()
    finder = ColumnSearch(matrix, keep, by_tiles, 0, 0)
    return drive(together(map(finder.find, queries)), matrix, meter), meter.passes


def query_and_scores(X, seed, weights=None, centre=True, **options):
    w = np.ones(ROWS) if weights is None else weights
    vectors = np.random.default_rng(seed).normal(size=(5, ROWS))
    vectors = (vectors - centre * np.average(vectors, 1, w)[:, None]) * np.sqrt(w)
    X = np.where(w[:, None] > 0, X, 0).astype(float)
    X = (X - centre * np.average(X, 0, w)) * np.sqrt(w)[:, None]
    scores = vectors @ X / (np.linalg.norm(X, axis=0) if options.get("unit_length", True) else 1)
    scores = np.maximum(scores, 0) if options.get("positive") else np.abs(scores)
    scores[:, options.get("ignored", [])] = 0
    return ColumnQuery(vectors, weights, centre, **options), scores


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return (rng.normal(size=(ROWS, COLUMNS)) * rng.uniform(0.5, 2, COLUMNS) + 1).astype("f4")


@pytest.mark.parametrize("by_tiles", [False, True])
@pytest.mark.parametrize("kind", ["numpy", "fortran", "csr", "zarr3", "dask-csc"])
def test_different_queries_share_a_search_and_get_their_true_winners(X, kind, by_tiles, tmp_path):
    counts = np.random.default_rng(1).poisson(1, ROWS).astype(float)
    settings = [{}, {"weights": counts}, {"centre": False}, {"unit_length": False, "positive": True}]
    settings.append({"ignored": np.arange(0, COLUMNS, 2), "weights": counts, "centre": False})
    queries, truths = zip(*(query_and_scores(X, i, **how) for i, how in enumerate(settings)), strict=True)
    answers, passes = search(as_storage(kind, X, (25, 110), tmp_path), queries, by_tiles=by_tiles)
    assert passes == 1 + by_tiles
    for found, truth in zip(answers, truths, strict=True):
        assert found.winners.tolist() == truth.argmax(axis=1).tolist()
        np.testing.assert_allclose(found.scores, truth.max(axis=1), rtol=1e-11)
        assert set(found.winners) <= set(found.columns)
        assert 16 <= len(found.columns) <= 16 + 2 + 25
        np.testing.assert_array_equal(found.values, X[:, found.columns].T)


@pytest.mark.parametrize("change", [lambda X: X + 1e5, lambda X: X * 1e-30, lambda X: X * 1e25])
def test_winners_are_exact_where_float32_products_are_useless(X, change):
    query, truth = query_and_scores(change(X), 0)
    ((found,), _) = search(change(X), [query])
    assert found.winners.tolist() == truth.argmax(axis=1).tolist()


def test_no_column_wins_below_the_floor(X):
    truth = query_and_scores(X, 0)[1]
    floor = np.median(truth.max(axis=1)) * 1.001
    ((found,), _) = search(X, [query_and_scores(X, 0, floor=floor)[0]])
    assert found.winners.tolist() == np.where(truth.max(axis=1) > floor, truth.argmax(axis=1), -1).tolist()


@pytest.mark.parametrize("by_tiles", [False, True])
def test_nan_counts_only_in_rows_that_have_a_weight(X, by_tiles):
    X[3, 200] = np.nan
    query, truth = query_and_scores(X, 0, 1.0 * (np.arange(ROWS) != 3))
    ((found,), _) = search(X, [query], by_tiles=by_tiles)
    assert found.winners.tolist() == truth.argmax(axis=1).tolist()
    with pytest.raises(ValueError, match="NaN at row 3, column 200"):
        search(X, [query_and_scores(X, 0)[0]], by_tiles=by_tiles)


def test_a_stack_too_large_for_memory_is_cut(X):
    queries, truths = zip(*(query_and_scores(X, seed) for seed in range(64)), strict=True)
    with dask.config.set({"dml.memory-limit": "400kB"}):
        answers, passes = search(X, queries)
    assert 1 < passes < 64
    assert [found.winners.tolist() for found in answers] == [t.argmax(axis=1).tolist() for t in truths]
