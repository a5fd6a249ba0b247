"""Statistics that need all of a column at once."""

from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.jit import kernel


class Column(NamedTuple):
    """The rows of a column that have a weight. One value may stand for the zeros of a sparse column."""

    values: Array
    # None means all ones.
    weights: Array | None

    def observed(self) -> "Column":
        """Without NaN, in increasing order."""
        if self.weights is None:
            values = np.sort(self.values)
            return Column(values[: np.searchsorted(values, values.dtype.type(np.nan))], None)
        # NaN would keep NumPy from its vectorised argsort.
        known = self.values == self.values
        values, weights = self.values[known], self.weights[known]
        if len(values) and (weights[:-1] == 1).all():
            # A sparse column: only its zeros have another weight, and sorting values alone is faster.
            ordered, counts = np.sort(values), np.ones(len(values))
            counts[np.searchsorted(ordered, values[-1])] = weights[-1]
            return Column(ordered, counts)
        order = np.argsort(values)
        return Column(values[order], weights[order])

    def counted(self) -> tuple[Array, Array]:
        """The distinct values, with NaN last, and the weight of each."""
        if self.weights is None:
            return np.unique(self.values, return_counts=True)
        values, places = np.unique(self.values, return_inverse=True)
        return values, np.bincount(places, self.weights)


def quantiles(column: Column, shares: Array) -> Array:
    """As `numpy.nanquantile` gives for rows repeated by their weights. Weights below one are relative."""
    values, weights = column.observed()
    if not len(values):
        return np.full(len(shares), np.nan)
    ends = None if weights is None else np.cumsum(weights / min(weights.min(), 1.0))
    positions = shares * ((len(values) if ends is None else ends[-1]) - 1)
    ranks = np.floor(positions) + np.array([[0], [1]])
    places = ranks.astype(np.intp) if ends is None else np.searchsorted(ends, ranks, side="right")
    below, above = values.take(places, mode="clip").astype(FLOAT64)
    return below + (above - below) * (positions - ranks[0])


def median(column: Column) -> float:
    return quantiles(column, np.array([0.5]))[0]


def most_frequent(column: Column) -> float:
    """Ties go to the smallest value."""
    values, counts = column.counted()
    return values[np.argmax(counts * (values == values))] if len(values) else np.nan


def discrete_information(values: Array, codes: Array, weights: Array | None) -> float:
    """The mutual information of two discrete variables, in nats."""
    levels = np.unique(values, return_inverse=True)[1]
    joint = np.unique(levels * (int(codes.max()) + 1) + codes, return_inverse=True)[1]

    def entropy(labels: Array) -> float:
        counts = np.bincount(labels, weights)
        shares = counts[counts > 0] / counts.sum()
        return -float(shares @ np.log(shares))

    return max(entropy(levels) + entropy(codes) - entropy(joint), 0.0)


@kernel
def neighbours_within(values: Array, codes: Array, ranks: Array) -> Array:
    """For each sorted value, count those (itself too) nearer than its `ranks[code]`-th neighbour in class."""
    counts = np.empty(len(values), np.int64)
    for i in range(len(values)):
        left, right, found, nearer, reach = i - 1, i + 1, 0, 1, 0.0
        while found < ranks[codes[i]]:
            to_left = values[i] - values[left] if left >= 0 else np.inf
            to_right = values[right] - values[i] if right < len(values) else np.inf
            if min(to_left, to_right) > reach:
                nearer, reach = right - left - 1, min(to_left, to_right)
            if to_left <= to_right:
                found, left = found + (codes[left] == codes[i]), left - 1
            else:
                found, right = found + (codes[right] == codes[i]), right + 1
        counts[i] = nearer
    return counts
