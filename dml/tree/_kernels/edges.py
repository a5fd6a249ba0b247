"""Choose the edges of each column's bins, from the spans of all its values and a sample of them.

A column with at most 255 distinct values gets a bin for each. In any other, edges go in turn to:

1. Both sides of each marker: the least value, the greatest, zero, and the values that are repeated most.
2. The widest gaps between spans, the change of sign, and orders of magnitude if the values cover very many.
3. Bins of equal mass. Most of the mass is the sample's, which gives quantiles where rows are dense. The rest
   is shared equally by the spans, which gives narrow bins in the tails, however few rows lie there.
"""

import math

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import exact_kernel
from dml.tree._kernels.bins import MISSING, Bins
from dml.tree._kernels.spans import EXACT, Spans

_MOST_REPEATED, _MOST_GAPS = 16, 40
# A marker is sampled this many times as often as the column's average value.
_STANDS_OUT = 3
_SAMPLE_SHARE = 2 / 3
# Sizes that differ by more octaves than a sample of even values shows are cut into this many steps.
_MANY_OCTAVES, _SIZE_STEPS = 28, 16
_COLUMNS_TOGETHER = 64


def choose_bins(sampled: Array, spans: Spans) -> Bins:
    """`sampled` is columns x rows, and is sorted in place."""
    exact = spans.levels == EXACT
    uppers = np.full((len(exact), MISSING), np.nan, sampled.dtype)
    for first in range(0, len(exact), _COLUMNS_TOGETHER):
        part = slice(first, first + _COLUMNS_TOGETHER)
        ends = spans.ordered(part)
        uppers[part][exact[part]] = ends[exact[part], : 2 * MISSING : 2]
        for j in first + np.flatnonzero(~exact[part]):
            sampled[j].sort()
            _choose_edges(sampled[j], ends[j - first, : 2 * spans.counts[j]], spans.levels[j], uppers[j])
    kept = ~np.isnan(uppers)
    return Bins(uppers[kept], np.append(0, np.cumsum(kept.sum(axis=1))), exact)


@exact_kernel
def _choose_edges(sample: Array, ends: Array, level: int, uppers: Array) -> None:
    values, repeats, closes = _known_values(sample, ends)
    last = len(values) - 1
    markers, gaps = np.zeros(len(values), np.bool_), np.zeros(len(values))
    _mark_greatest(
        repeats, _STANDS_OUT * repeats.sum() / max(np.count_nonzero(repeats), 1), _MOST_REPEATED, markers
    )
    markers[0] = markers[last] = True
    # Whether a bin ends after each value.
    cuts = np.zeros(len(values), np.bool_)
    for i in range(last):
        markers[i] |= values[i] == 0
        gaps[i] = values[i + 1] - values[i] if closes[i] else 0
    _mark_greatest(gaps, math.ldexp(1.0, level), _MOST_GAPS, cuts)
    for i in range(last):
        cuts[i] |= markers[i] or markers[i + 1] or values[i] < 0 <= values[i + 1]
    _cut_magnitudes(values, cuts)
    cuts[last] = True
    _cut_evenly(_masses(repeats, closes, markers), cuts)
    filled = 0
    for i in range(last):
        if cuts[i]:
            # Rows that were not sampled may lie inside a span, and must not share a marker's bin.
            uppers[filled] = values[i] / 2 + values[i + 1] / 2
            if not closes[i] and markers[i] != markers[i + 1]:
                uppers[filled] = values[i] if markers[i] else np.nextafter(values[i + 1], values[i])
            if not values[i] <= uppers[filled] < values[i + 1]:
                uppers[filled] = values[i]
            filled += 1
    uppers[filled] = values[last]


@exact_kernel
def _known_values(sample: Array, ends: Array) -> tuple[Array, Array, Array]:
    """The distinct values of both in order, how often each was sampled, and whether it ends a span."""
    size = len(sample) + len(ends)
    values, repeats, closes = np.empty(size, ends.dtype), np.zeros(size), np.zeros(size, np.bool_)
    count, taken, end = 0, 0, 0
    while end < len(ends):
        sampled = taken < len(sample) and sample[taken] <= ends[end]
        value = sample[taken] if sampled else ends[end]
        if count == 0 or value != values[count - 1]:
            values[count] = value + 0.0  # One zero, not two.
            count += 1
        repeats[count - 1] += sampled
        closes[count - 1] |= not sampled and end % 2 == 1
        taken, end = taken + sampled, end + (not sampled)
    return values[:count], repeats[:count], closes[:count]


@exact_kernel
def _mark_greatest(scores: Array, above: float, most: int, marks: Array) -> None:
    """Mark the `most` greatest of the scores that are above a bound."""
    places = [i for i in range(len(scores)) if scores[i] > above]
    for _ in range(min(most, len(places))):
        best = -1
        for i in places:
            if not marks[i] and (best < 0 or scores[i] > scores[best]):
                best = i
        marks[best] = True


@exact_kernel
def _cut_magnitudes(values: Array, cuts: Array) -> None:
    """Spans are even, so they miss a tail that leads toward zero, such as that of p-values."""
    least, greatest = np.inf, max(abs(values[0]), abs(values[-1]))
    for value in values:
        if value != 0:
            least = min(least, abs(value))
    step = (math.frexp(greatest)[1] - math.frexp(least)[1]) // _SIZE_STEPS + 1
    if greatest > math.ldexp(least, _MANY_OCTAVES):
        for i in range(len(values) - 1):
            cuts[i] |= math.frexp(values[i])[1] // step != math.frexp(values[i + 1])[1] // step


@exact_kernel
def _masses(repeats: Array, closes: Array, markers: Array) -> Array:
    """A marker has its bin already, and any other value counts only as much as one bin holds."""
    masses, sampled = np.zeros(len(repeats)), 0.0
    for i in range(len(masses)):
        masses[i] = 0 if markers[i] else repeats[i]
    most = max(masses.sum() / MISSING, 1.0)
    for i in range(len(masses)):
        masses[i] = min(masses[i], most)
        sampled += masses[i]
    # A sample that found few values has few quantiles to give.
    of_a_span = max(sampled, MISSING) * (1 / _SAMPLE_SHARE - 1) / np.count_nonzero(closes)
    for i in range(len(masses)):
        masses[i] += of_a_span * closes[i]
    return masses


@exact_kernel
def _cut_evenly(masses: Array, cuts: Array) -> None:
    """Spend the remaining cuts at equal steps of mass."""
    spare, left, open_places = MISSING - np.count_nonzero(cuts), 0.0, 0
    for i in range(len(cuts)):
        if not cuts[i]:
            left, open_places = left + masses[i], open_places + 1
    step, held = left / (spare + 1), 0.0
    for i in range(len(cuts)):
        if cuts[i]:
            continue
        held, left = held + masses[i], left - masses[i]
        if spare and (held + masses[i + 1] / 2 >= step or open_places <= spare):
            cuts[i], spare, held = True, spare - 1, 0.0
            step = left / (spare + 1)
        open_places -= 1
