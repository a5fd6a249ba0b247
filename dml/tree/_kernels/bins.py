"""The bins of each column: from values to their codes, and from codes back to thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.intrinsics import read_only
from dml.numerics.jit import exact_kernel

# The code of NaN, and the most bins that a column has beside it.
MISSING = 255
_ROWS_TOGETHER = 128
_GROUPS = 16


@dataclass(frozen=True, eq=False)
class Bins:
    """Column j's bins end at `uppers[starts[j] : starts[j + 1]]`, inclusive. Its last bin takes all above."""

    uppers: Array
    starts: Array
    # The columns that have a bin for each of their values.
    exact: Array

    @staticmethod
    def joined(parts: Sequence["Bins"]) -> "Bins":
        lengths = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        uppers, exact = zip(*((part.uppers, part.exact) for part in parts), strict=True)
        return Bins(np.concatenate(uppers), np.cumsum(lengths), np.concatenate(exact))

    def encode(self, values: Array, first_column: int, out: Array) -> None:
        starts = read_only(self.starts[first_column : first_column + values.shape[1] + 1])
        _encode(read_only(values, self.uppers.dtype), read_only(self.uppers), starts, out)

    def thresholds(self, features: Array, low: Array, high: Array) -> Array:
        """Values halfway across the empty bins between `low` and `high`. Infinity sets NaN apart."""
        first, bounded = self.starts[features], high != MISSING
        below = self.uppers[first + low].astype(FLOAT64)
        above = self.uppers[first + np.where(bounded, high, low)].astype(FLOAT64)
        middle = below / 2 + above / 2
        found = np.where((below <= middle) & (middle < above), middle, below)
        binned = bounded & ~self.exact[features]
        found[binned] = _middle_edges(read_only(self.uppers), first[binned], low[binned], high[binned] - 1)
        return np.where(bounded, found, np.inf)

    def codes_up_to(self, features: Array, thresholds: Array) -> Array:
        """The last code that each of those thresholds sends left."""
        codes = np.zeros(len(features))
        for feature in np.unique(features[features >= 0]):
            uppers, chosen = self.uppers[self.starts[feature] : self.starts[feature + 1]], features == feature
            codes[chosen] = np.searchsorted(uppers, thresholds[chosen], "right") - 1
        return codes


@exact_kernel
def _middle_edges(uppers: Array, first: Array, low: Array, high: Array) -> Array:
    """Of the edges `low` to `high` of the column that starts at `first`, the one nearest to the middle."""
    edges = np.empty(len(low))
    for i in range(len(low)):
        below, above = first[i] + low[i], first[i] + high[i]
        # An edge in a gap is far from the rows, and it is their middle that is wanted.
        middle = uppers[below] / 2 + uppers[above] / 2
        middle += _half_margin(uppers, first[i], above) - _half_margin(uppers, first[i], below)
        while above - below > 1:
            half = (below + above) // 2
            below, above = (half, above) if uppers[half] <= middle else (below, half)
        edges[i] = uppers[below if middle - uppers[below] <= uppers[above] - middle else above]
    return edges


@exact_kernel
def _half_margin(uppers: Array, first: int, edge: int) -> float:
    """Half of how far values may be from an edge on both sides, which is the narrower of its two bins."""
    above = uppers[edge + 1] / 2 - uppers[edge] / 2
    return min(above, uppers[edge] / 2 - uppers[edge - 1] / 2) if edge > first else above


@exact_kernel
def _encode(values: Array, uppers: Array, starts: Array, out: Array) -> None:
    """Find each value's group of bins by comparisons that vectorise, and its bin by a binary search.

    Many searches run at a time, so that none waits for the one before.
    """
    column = np.empty(_ROWS_TOGETHER, values.dtype)
    found = np.empty(_ROWS_TOGETHER, np.uint32)
    for top in range(0, len(values), _ROWS_TOGETHER):
        count = np.uint64(min(_ROWS_TOGETHER, len(values) - top))
        for j in range(values.shape[1]):
            first, bins = np.uint64(starts[j]), starts[j + 1] - starts[j]
            left = np.uint32(max(-(-bins // _GROUPS), 1))
            for i in range(count):
                column[i], found[i] = values[np.uint64(top) + i, j], 0
            for start in range(left, bins, left):
                # The last group overlaps the one before, so that all are equally long.
                edge, step = uppers[starts[j] + start - 1], np.uint32(min(left, bins - start))
                for i in range(count):
                    found[i] += step * np.uint32(edge < column[i])
            while left > 1:
                half = np.uint32(left >> 1)
                last = first + half - np.uint64(1)
                for i in range(count):
                    found[i] += half * np.uint32(uppers[last + found[i]] < column[i])
                left = np.uint32(left - half)
            for i in range(count):
                out[np.uint64(top) + i, j] = found[i] if column[i] == column[i] else MISSING
