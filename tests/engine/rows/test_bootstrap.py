import numpy as np
import pytest
from scipy import stats

from dml.engine.rows.bootstrap import Bootstrap

ROWS = slice(0, 200_000)


@pytest.mark.parametrize("rate", [0.01, 1.0, 7.5])
def test_counts_are_poisson(rate):
    counts = Bootstrap(3, 5, rate).weights(ROWS).astype(int)
    shares = np.bincount(counts) / len(counts)
    np.testing.assert_allclose(shares, stats.poisson.pmf(np.arange(len(shares)), rate), atol=0.004)


@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_without_replacement_no_row_repeats(rate):
    weights = Bootstrap(0, 0, rate, replace=False).weights(ROWS)
    assert weights.max() == 1
    assert weights.mean() == pytest.approx(rate, abs=0.004)


def test_any_slice_agrees_with_the_whole():
    bag = Bootstrap(1, 2)
    np.testing.assert_array_equal(bag.weights(slice(777, 1234)), bag.weights(ROWS)[777:1234])


def test_seeds_replicates_and_neighbouring_rows_are_independent():
    draws = [Bootstrap(seed, replicate).weights(ROWS) for seed in range(3) for replicate in range(3)]
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1)])
    assert np.abs(correlations - np.eye(10)).max() < 0.012


def test_out_of_bag_is_the_complement():
    bag = Bootstrap(0, 4, 0.5)
    np.testing.assert_array_equal(bag.out_of_bag.weights(ROWS), bag.weights(ROWS) == 0)
