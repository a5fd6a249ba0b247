"""A tree's rows as entries, their histograms, and their division between two children."""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import exact_kernel
from dml.numerics.trees.bins import MISSING
from dml.numerics.trees.machine import prefetch
from dml.numerics.trees.nodes import FEATURE, LOW, MISSING_LEFT, SQUARED_ERROR, Rules

# `row` is a position in the codes; `target` is a class number, or a scaled value.
ENTRY = np.dtype([("row", np.uint64), ("weight", np.float64), ("target", np.float64)])
BINS = MISSING + 1
# A feature's occupied bins are marked in this many 64-bit words.
WORDS = BINS // 64

_ROWS_TOGETHER, _ROWS_AHEAD = 2048, 16
# The histograms that are filled together should stay in the first-level cache.
_CACHED_CELLS = 3584


@exact_kernel
def write_entries(counts: Array, weights: Array, targets: Array, first_row: int, entries: Array) -> int:
    """An entry for each row whose count and weight are not zero. `entries` needs one spare place."""
    filled = 0
    for i in range(len(counts)):
        entry = entries[filled]
        entry.row, entry.target = first_row + i, targets[i]
        entry.weight = counts[i] * np.ceil(weights[i])
        filled += entry.weight > 0
    return filled


@exact_kernel
def add_totals(entries: Array, rules: Rules, totals: Array) -> None:
    for i in range(len(entries)):
        entry = entries[i]
        if rules.criterion == SQUARED_ERROR:
            totals[0] += entry.weight
            totals[1] += np.rint(entry.weight * entry.target)
        else:
            totals[int(entry.target)] += entry.weight


@exact_kernel
def accumulate(
    codes: Array, entries: Array, start: int, stop: int, features: Array, rules: Rules, histograms: Array
) -> None:
    """Add entries to `histograms` (features x bins x cells). A cell beyond the channels counts rows."""
    one, cells = np.uint64(1), np.uint64(histograms.shape[2])
    counted, last = histograms.shape[2] > rules.channels, cells - one
    groups = -(-len(features) // max(_CACHED_CELLS // (BINS * histograms.shape[2]), 7))
    groups = groups if stop - start > 4 * BINS else 1
    address, width = np.uint64(codes.ctypes.data), np.uint64(codes.shape[1])
    for top in range(start, stop, _ROWS_TOGETHER):
        for group in range(groups):
            first = np.uint64(len(features) * group // groups)
            end = np.uint64(len(features) * (group + 1) // groups)
            for i in range(np.uint64(top), np.uint64(min(top + _ROWS_TOGETHER, stop))):
                ahead = address + entries[min(i + np.uint64(_ROWS_AHEAD), np.uint64(stop - 1))].row * width
                if width > 128:
                    for j in range(first, min(end, first + np.uint64(16))):
                        prefetch(ahead + features[j])
                elif group == 0:
                    prefetch(ahead)
                    prefetch(ahead + width - one)
                row, weight, target = entries[i].row, entries[i].weight, entries[i].target
                if rules.criterion == SQUARED_ERROR:
                    moment = np.rint(weight * target)
                    for j in range(first, end):
                        code = codes[row, features[j]]
                        histograms[j, code, 0] += weight
                        histograms[j, code, 1] += moment
                else:
                    label = np.uint32(target)
                    for j in range(first, end):
                        histograms[j, codes[row, features[j]], label] += weight
                if counted:
                    for j in range(first, end):
                        histograms[j, codes[row, features[j]], last] += 1


@exact_kernel
def mark_occupied(codes: Array, entries: Array, start: int, stop: int, features: Array, marks: Array) -> None:
    """Set a bit of `marks` (features x WORDS) for each bin that holds one of the entries."""
    for j in range(len(features)):
        for word in range(WORDS):
            marks[j, word] = 0
    for i in range(np.uint64(start), np.uint64(stop)):
        row = entries[i].row
        for j in range(np.uint64(len(features))):
            code = np.uint64(codes[row, features[j]])
            marks[j, code >> np.uint64(6)] |= np.uint64(1) << (code & np.uint64(63))


@exact_kernel
def partition(
    codes: Array, entries: Array, start: int, stop: int, target: int, nodes: Array, node: int
) -> int:
    """Copy entries to `target`, those that go left first, and count those. No branch depends on the data."""
    feature, low = np.uint64(nodes[node, FEATURE]), np.uint64(nodes[node, LOW])
    also_left = np.uint64(MISSING if nodes[node, MISSING_LEFT] else 0)
    address, width = np.uint64(codes.ctypes.data) + feature, np.uint64(codes.shape[1])
    left, right = np.uint64(target), np.uint64(target + stop - start - 1)
    for i in range(np.uint64(start), np.uint64(stop)):
        prefetch(address + entries[min(i + np.uint64(2 * _ROWS_AHEAD), np.uint64(stop - 1))].row * width)
        code = np.uint64(codes[entries[i].row, feature])
        goes_left = np.uint64((code <= low) | (code == also_left))
        entries[right - goes_left * (right - left)] = entries[i]
        left += goes_left
        right -= np.uint64(1) - goes_left
    return np.int64(left) - target
