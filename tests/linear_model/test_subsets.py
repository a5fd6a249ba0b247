"""Stepwise and best-subset regression."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dml.linear_model import BestSubsetRegression, OrthogonalMatchingPursuit, StepwiseRegression
from dml.linear_model._greedy import subsets
from tests.support import counted, to_zarr
from tests.support.selection import greedy_order, hitters, least_squares, sparse_problem


def rss(X, y, columns):
    return np.sum(least_squares(X, y, columns)[1] ** 2)


def correlated(rows, columns, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) @ rng.normal(size=(columns, columns))
    return X * np.logspace(-2, 2, columns), X @ rng.normal(size=columns) + 3 * rng.normal(size=rows)


def test_forward_differs_from_pursuit_once_columns_correlate():
    X, y = correlated(60, 12, 0)
    forward = StepwiseRegression(8).fit(X, y).selected_.tolist()
    assert forward == greedy_order(X, y, 8, forward=True)
    assert forward != OrthogonalMatchingPursuit(n_nonzero_coefs=8).fit(X, y).selected_.tolist()


@given(seed=st.integers(0, 10**6))
def test_backward_drops_the_column_that_is_missed_least(seed):
    X, y = correlated(40, 8, seed)
    model, kept = StepwiseRegression(8, direction="backward").fit(X, y), list(range(8))
    while kept:
        assert sorted(model.selected_[: len(kept)]) == kept
        assert model.residual_path_[len(kept)] == pytest.approx(rss(X, y, kept))
        kept = min(([j for j in kept if j != out] for out in kept), key=lambda rest: rss(X, y, rest))


@given(seed=st.integers(0, 10**6), rows=st.sampled_from([6, 40]), collinear=st.booleans())
def test_best_subsets_equal_exhaustive_search(seed, rows, collinear):
    X, y = correlated(rows, 7, seed)
    if collinear:
        X[:, 5], X[:, 3], X[:, 6] = X[:, 1], 100 * X[:, 0] + X[:, 2], 4.0
    model = BestSubsetRegression(4).fit(X, y)
    assert len(model.subsets_) == 5
    for size, subset in enumerate(model.subsets_):
        scores = {columns: rss(X, y, columns) for columns in combinations(range(7), size)}
        least = min(scores.values())
        assert tuple(subset) == next(columns for columns in scores if scores[columns] <= least * (1 + 1e-9))
        assert model.residual_path_[size] == pytest.approx(least)
    assert np.sum((y - model.predict(X)) ** 2) == pytest.approx(least)


@pytest.mark.parametrize("model", [StepwiseRegression(direction="backward"), BestSubsetRegression()])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_thirty_two_columns_with_copies_and_constants_give_the_support(model, noise, monkeypatch):
    monkeypatch.setattr(subsets, "_BATCHES_FOR_EVERY_SIZE", 1)
    X, y, true = sparse_problem(2000, 29, 6, noise=noise)
    X = np.column_stack([X, X[:, true[0]], np.ones(2000), X[:, true[1]]])
    assert sorted(model.fit(X, y).selected_) == sorted(true)
    assert not len(model.fit(X, np.ones(2000)).selected_)
    assert not len(model.fit(np.ones_like(X), y).selected_)


@pytest.mark.parametrize("size", [None, 5])
@pytest.mark.parametrize("seed", range(4))
def test_a_long_search_still_settles_the_subset_that_it_selects(size, seed, monkeypatch):
    X, y = correlated(25, 14, seed)
    whole = BestSubsetRegression(size).fit(X, y)
    monkeypatch.setattr(subsets, "_NODES_PER_BATCH", 1)
    monkeypatch.setattr(subsets, "_BATCHES_FOR_EVERY_SIZE", 1)
    hurried = BestSubsetRegression(size).fit(X, y)
    assert (hurried.selected_.tolist(), hurried.subsets_) == (whole.selected_.tolist(), None)
    monkeypatch.setattr(subsets, "_MOST_BATCHES", 2)
    with pytest.raises(ValueError, match="not settled after 2 branches"):
        hurried.fit(X, y)


def test_what_cannot_be_searched_is_refused_before_reading(tmp_path):
    X, y, _ = sparse_problem(30, 41)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (30, 41)))
    with pytest.raises(ValueError, match="at most 40 columns, but X has 41"):
        BestSubsetRegression(2).fit(stored, y)
    with pytest.raises(ValueError, match="use direction='forward'"):
        StepwiseRegression(2, direction="backward").fit(stored, y)
    assert not reads


@pytest.mark.parametrize(
    ("model", "names", "intercept"),
    [
        (BestSubsetRegression(7), "Hits Walks CAtBat CHits CHmRun DivisionW PutOuts", 79.4509472),
        (StepwiseRegression(7), "AtBat Hits Walks CRBI CWalks DivisionW PutOuts", 109.7873062),
        (
            StepwiseRegression(7, direction="backward"),
            "AtBat Hits Walks CRuns CWalks DivisionW PutOuts",
            105.6487488,
        ),
    ],
)
def test_the_published_hitters_subsets(test_data, model, names, intercept):
    model.fit(*hitters(test_data))
    assert set(model.selected_names_) == set(names.split())
    assert model.intercept_ == pytest.approx(intercept, abs=1e-6)


def test_the_published_prostate_subset(test_data):
    frame = pd.read_csv(test_data / "prostate/prostate.csv", index_col="id")
    train, y = frame.pop("train") == "T", frame.pop("lpsa")
    X = (frame - frame.mean()) / frame.std()
    model = BestSubsetRegression(2).fit(X[train], y[train])
    assert model.selected_names_.tolist() == ["lcavol", "lweight"]
    error = np.mean((model.predict(X[~train]) - y[~train]) ** 2)
    np.testing.assert_allclose(
        [model.intercept_, *model.coef_[:2], error], [2.477, 0.740, 0.316, 0.492], atol=5e-4
    )
