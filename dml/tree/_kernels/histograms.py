"""A tree's rows as entries, their histograms, and their division between two children.

The loops load several codes before they store at places that depend on them. Processors that do not
speculate past stores, as in many virtual machines, would otherwise handle one code at a time.
"""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.intrinsics import add_pair, lowest_bit, prefetch
from dml.numerics.jit import exact_kernel
from dml.tree._kernels.bins import MISSING
from dml.tree._kernels.nodes import FEATURE, LOW, MISSING_LEFT, SQUARED_ERROR, Rules

# `row` is a position in the codes; `target` is a class number, or a scaled value.
ENTRY = np.dtype([("row", np.uint64), ("weight", np.float64), ("target", np.float64)])
BINS = MISSING + 1
# A feature's occupied bins are marked in this many 64-bit words.
WORDS = BINS // 64
_MARKS = np.array(
    [[(1 << code >> 64 * word) % 2**64 for word in range(WORDS)] for code in range(BINS)], np.uint64
)

_ROWS_TOGETHER, _ROWS_AHEAD = 1024, 16
# The histograms that are filled together should stay in the first-level cache.
_CACHED_CELLS = 3584


@exact_kernel
def write_entries(counts: Array, weights: Array, targets: Array, first_row: int, entries: Array) -> int:
    """An entry for each row whose count and weight are not zero."""
    filled = np.uint64(0)
    for top in range(0, len(counts), 64):
        present = np.uint64(0)
        for bit in range(np.uint64(min(64, len(counts) - top))):
            i = np.uint64(top) + bit
            present |= np.uint64((counts[i] > 0) & (weights[i] > 0)) << bit
        while present:
            i = np.uint64(top) + lowest_bit(present)
            present &= present - np.uint64(1)
            entry = entries[filled]
            entry.row, entry.target = np.uint64(first_row) + i, targets[i]
            entry.weight = counts[i] * np.ceil(weights[i])
            filled += np.uint64(1)
    return int(np.int64(filled))


@exact_kernel
def add_totals(entries: Array, rules: Rules, totals: Array) -> None:
    if rules.criterion == SQUARED_ERROR or rules.channels == 2:  # Of two classes, the target is an indicator.
        weight, moment = 0.0, 0.0
        for i in range(len(entries)):
            weight += entries[i].weight
            moment += np.rint(entries[i].weight * entries[i].target)
        totals[0] += weight if rules.criterion == SQUARED_ERROR else weight - moment
        totals[1] += moment
    else:
        for i in range(len(entries)):
            totals[int(entries[i].target)] += entries[i].weight


@exact_kernel
def accumulate(
    codes: Array, entries: Array, start: int, stop: int, features: Array, rules: Rules, histograms: Array
) -> None:
    """Add entries to `histograms` (features x bins x cells). A cell beyond the channels counts rows."""
    cells, width = np.uint64(histograms.shape[2]), np.uint64(codes.shape[1])
    groups = -(-len(features) // max(_CACHED_CELLS // (BINS * histograms.shape[2]), 7))
    groups = groups if stop - start > 4 * BINS else 1
    one, final, address = np.uint64(1), np.uint64(stop - 1), np.uint64(codes.ctypes.data)
    for top in range(start, stop, _ROWS_TOGETHER):
        for group in range(groups):
            first = np.uint64(len(features) * group // groups)
            end = np.uint64(len(features) * (group + 1) // groups)
            for i in range(top, min(top + _ROWS_TOGETHER, stop), 4):
                for step in range(4 if group == 0 or width > 128 else 0):
                    ahead = address + entries[min(np.uint64(i + _ROWS_AHEAD + step), final)].row * width
                    if width > 128:
                        for j in range(first, min(end, first + np.uint64(8))):
                            prefetch(ahead + features[j])
                    else:
                        prefetch(ahead)
                        prefetch(ahead + width - one)
                # Four rows at a time. Past the end, the last row is repeated with weight zero.
                a, b = entries[np.uint64(i)], entries[min(np.uint64(i + 1), final)]
                c, d = entries[min(np.uint64(i + 2), final)], entries[min(np.uint64(i + 3), final)]
                rows = a.row, b.row, c.row, d.row
                counts = 1.0, 1.0 * (i + 1 < stop), 1.0 * (i + 2 < stop), 1.0 * (i + 3 < stop)
                weights = a.weight, b.weight * counts[1], c.weight * counts[2], d.weight * counts[3]
                if rules.criterion == SQUARED_ERROR:
                    moments = (
                        np.rint(weights[0] * a.target),
                        np.rint(weights[1] * b.target),
                        np.rint(weights[2] * c.target),
                        np.rint(weights[3] * d.target),
                    )
                    for j in range(first, end):
                        f = features[j]
                        found = codes[rows[0], f], codes[rows[1], f], codes[rows[2], f], codes[rows[3], f]
                        for k in range(4):
                            place = (j * np.uint64(BINS) + found[k]) * cells * np.uint64(8)
                            add_pair(np.uint64(histograms.ctypes.data) + place, weights[k], moments[k])
                else:
                    labels = (
                        np.uint32(a.target),
                        np.uint32(b.target),
                        np.uint32(c.target),
                        np.uint32(d.target),
                    )
                    for j in range(first, end):
                        f = features[j]
                        found = codes[rows[0], f], codes[rows[1], f], codes[rows[2], f], codes[rows[3], f]
                        for k in range(4):
                            histograms[j, found[k], labels[k]] += weights[k]
                if histograms.shape[2] > rules.channels:
                    for j in range(first, end):
                        f = features[j]
                        found = codes[rows[0], f], codes[rows[1], f], codes[rows[2], f], codes[rows[3], f]
                        for k in range(4):
                            histograms[j, found[k], cells - one] += counts[k]


@exact_kernel
def mark_occupied(codes: Array, entries: Array, start: int, stop: int, features: Array, marks: Array) -> None:
    """Set a bit of `marks` (features x WORDS) for each bin that holds one of the entries."""
    for j in range(len(features)):
        feature = features[j]
        first = second = third = fourth = np.uint64(0)
        for i in range(np.uint64(start), np.uint64(stop)):
            code = codes[entries[i].row, feature]
            first |= _MARKS[code, 0]
            second |= _MARKS[code, 1]
            third |= _MARKS[code, 2]
            fourth |= _MARKS[code, 3]
        marks[j, 0], marks[j, 1], marks[j, 2], marks[j, 3] = first, second, third, fourth


@exact_kernel
def partition(
    codes: Array, entries: Array, start: int, stop: int, target: int, nodes: Array, node: int
) -> int:
    """Copy entries to `target`, those that go left first, and count those."""
    feature, low = np.uint64(nodes[node, FEATURE]), np.uint64(nodes[node, LOW])
    also_left, one = np.uint64(MISSING if nodes[node, MISSING_LEFT] else 0), np.uint64(1)
    left, right = np.uint64(target), np.uint64(target + stop - start - 1)
    address, width = np.uint64(codes.ctypes.data) + feature, np.uint64(codes.shape[1])
    for top in range(start, stop, 64):
        sides, count = np.uint64(0), np.uint64(min(64, stop - top))
        for bit in range(count):
            code = np.uint64(codes[entries[np.uint64(top) + bit].row, feature])
            sides |= np.uint64((code <= low) | (code == also_left)) << bit
        for bit in range(count):
            prefetch(address + entries[min(np.uint64(top + 128) + bit, np.uint64(stop - 1))].row * width)
            goes_left = (sides >> bit) & one
            entries[right - goes_left * (right - left)] = entries[np.uint64(top) + bit]
            left += goes_left
            right -= one - goes_left
    return int(np.int64(left) - target)
