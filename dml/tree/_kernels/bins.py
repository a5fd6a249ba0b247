"""Choose at most 255 bins for each column, and replace values by the numbers of their bins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.intrinsics import read_only
from dml.numerics.jit import exact_kernel

# The code of NaN, and the most bins that a column has beside it.
MISSING = 255
# A column's distinct values are kept in a hash table this long.
SLOTS = 512
_ROWS_TOGETHER = 128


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
        high = np.where(bounded, high, low + 1)
        below = self.uppers[first + low].astype(FLOAT64)
        above = self.uppers[first + np.where(bounded, high, low)].astype(FLOAT64)
        middle = below / 2 + above / 2
        between_values = np.where((below <= middle) & (middle < above), middle, below)
        between_bins = self.uppers[first + (low + high - 1) // 2]
        return np.where(bounded, np.where(self.exact[features], between_values, between_bins), np.inf)

    def codes_up_to(self, features: Array, thresholds: Array) -> Array:
        """The last code that each of those thresholds sends left."""
        codes = np.zeros(len(features))
        for feature in np.unique(features[features >= 0]):
            uppers, chosen = self.uppers[self.starts[feature] : self.starts[feature + 1]], features == feature
            codes[chosen] = np.searchsorted(uppers, thresholds[chosen], "right") - 1
        return codes


def no_distinct_values(columns: int) -> tuple[Array, Array]:
    """Each column's hash table, and how many values it holds. Counting stops at 256."""
    return np.full((columns, SLOTS), np.nan), np.zeros(columns, np.int64)


@exact_kernel
def note_distinct(values: Array, tables: Array, counts: Array) -> None:
    """Add the values of each column, but for NaN, to its table."""
    for top in range(0, len(values), _ROWS_TOGETHER):
        for j in range(values.shape[1]):
            for i in range(top, min(top + _ROWS_TOGETHER, len(values))):
                if counts[j] > MISSING:
                    break
                value = np.float64(values[i, j]) + 0.0  # One zero, not two.
                bits = np.float64(value).view(np.uint64)
                slot = ((bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(55)
                while tables[j, slot] != value and value == value:
                    if np.isnan(tables[j, slot]):
                        tables[j, slot] = value
                        counts[j] += 1
                    else:
                        slot = (slot + np.uint64(1)) % np.uint64(SLOTS)


def choose_bins(sampled: Array, tables: Array, counts: Array) -> Bins:
    """Distinct values where there are few enough, and else quantiles of `sampled` (columns x rows)."""
    exact = counts <= MISSING
    uppers = np.full((len(counts), MISSING), np.nan, sampled.dtype)
    uppers[exact] = np.sort(tables[exact], axis=1)[:, :MISSING]
    for j in np.flatnonzero(~exact):
        known = np.sort(sampled[j][~np.isnan(sampled[j])])
        known = known if len(known) else np.zeros(1, sampled.dtype)
        if known[0] == known[-1]:
            # The sample missed all the column's other values, so they get a bin on each side.
            with np.errstate(over="ignore", under="ignore"):
                known = np.nextafter(known[0], np.array([-np.inf, known[0], np.inf], known.dtype))
        _quantiles(known, uppers[j])
    kept = ~np.isnan(uppers)
    return Bins(uppers[kept], np.append(0, np.cumsum(kept.sum(axis=1))), exact)


@exact_kernel
def _quantiles(ordered: Array, uppers: Array) -> None:
    """Bins of equal counts, where a frequent value counts only as much as one bin holds."""
    most = len(ordered) // MISSING
    mass, run, distinct = 0, 0, 0
    for i in range(len(ordered)):
        run = run + 1 if i and ordered[i] == ordered[i - 1] else 1
        mass += run <= most
        distinct += run == 1
    filled, seen = 0, 0
    for i in range(len(ordered) - 1):
        run = run + 1 if i and ordered[i] == ordered[i - 1] else 1
        seen += run <= most
        full = distinct < MISSING or seen * MISSING >= (filled + 1) * mass
        if full and ordered[i] != ordered[i + 1] and filled < MISSING - 1:
            uppers[filled] = ordered[i]
            filled += 1
    uppers[filled] = ordered[-1]


@exact_kernel
def _encode(values: Array, uppers: Array, starts: Array, out: Array) -> None:
    """Binary searches, many at a time so that none waits for the one before."""
    column = np.empty(_ROWS_TOGETHER, values.dtype)
    found = np.empty(_ROWS_TOGETHER, np.uint32)
    for top in range(0, len(values), _ROWS_TOGETHER):
        count = np.uint64(min(_ROWS_TOGETHER, len(values) - top))
        for j in range(values.shape[1]):
            first, left = np.uint64(starts[j]), np.uint32(starts[j + 1] - starts[j])
            for i in range(count):
                column[i], found[i] = values[np.uint64(top) + i, j], 0
            while left > 1:
                half = np.uint32(left >> 1)
                last = first + half - np.uint64(1)
                for i in range(count):
                    found[i] += half * np.uint32(uppers[last + found[i]] < column[i])
                left = np.uint32(left - half)
            for i in range(count):
                out[np.uint64(top) + i, j] = found[i] if column[i] == column[i] else MISSING
