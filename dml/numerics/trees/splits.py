"""Draw a node's features, and find the best split in their histograms."""

from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import exact_kernel
from dml.numerics.resampling import scramble
from dml.numerics.trees.bins import MISSING
from dml.numerics.trees.histograms import BINS, WORDS
from dml.numerics.trees.machine import choose, lowest_bit
from dml.numerics.trees.nodes import (
    ENTROPY,
    FEATURE,
    GAIN,
    GINI,
    HIGH,
    KEY,
    LEAF,
    LOW,
    MISSING_LEFT,
    ROWS,
    SQUARED_ERROR,
    TOTALS,
    Rules,
)


@exact_kernel
def next_draw(drawn: int, available: int, rules: Rules) -> int:
    """How many features have been drawn after one more round. Rounds go on until one gives a split."""
    return min(max(rules.max_features, 2 * drawn), available)


@exact_kernel
def shuffle(features: Array, key: float, start: int, stop: int, undo: bool) -> None:
    """Steps `start` to `stop` of a Fisher-Yates shuffle, or their reverse."""
    seed = scramble(np.uint64(key))
    for step in range(start, stop):
        i = start + stop - 1 - step if undo else step
        bits = scramble(seed + np.uint64(i)) >> np.uint64(32)
        j = i + np.int64((bits * np.uint64(len(features) - i)) >> np.uint64(32))
        features[i], features[j] = features[j], features[i]


@exact_kernel
def search_space(rules: Rules) -> tuple[Array, Array]:
    """Working memory for `improve_split`. The first row of the first array gets the left child's totals."""
    return np.zeros((4, rules.channels + 1)), np.zeros(BINS + rules.channels, np.uint32)


@exact_kernel
def improve_split(
    histograms: Array,
    marks: Array,
    features: Array,
    nodes: Array,
    node: int,
    rules: Rules,
    sums: Array,
    lists: Array,
    clear: bool,
) -> None:
    """Replace the node's split by the best among `features`, if that is better.

    Only the bins in `marks` are visited, or all if `marks` is empty. Equal gains are ranked by a hash, so the
    order of the features does not matter. The gain is the fall in weighted impurity.
    """
    cells, rows, key = histograms.shape[2], nodes[node, ROWS], np.uint64(nodes[node, KEY])
    weight, present = 0.0, 0
    for channel in range(rules.channels):
        if nodes[node, TOTALS + channel] > 0 and (rules.criterion != SQUARED_ERROR or channel == 0):
            weight += nodes[node, TOTALS + channel]
            lists[BINS + present] = channel
            present += 1
    # Gini impurity of two classes is twice the squared error of one's indicator.
    paired = rules.criterion == SQUARED_ERROR or (rules.criterion == GINI and present == 2)
    first, second = lists[BINS], np.uint32(1) if rules.criterion == SQUARED_ERROR else lists[BINS + 1]
    both = 0.0 if rules.criterion == SQUARED_ERROR else 1.0
    total, counted = nodes[node, TOTALS + second], cells > rules.channels
    limited = rules.min_leaf_rows > 1 or rules.min_leaf_weight > 0
    last = np.uint64(cells - 1)
    for code in range(0 if len(marks) else MISSING):
        lists[code] = code

    for j in range(np.uint64(len(features))):
        length, has_missing = np.uint64(MISSING), False
        if len(marks):
            length = np.uint64(0)
            for word in range(WORDS):
                bits = marks[j, word]
                while bits:
                    lists[length] = np.uint64(64 * word) + lowest_bit(bits)
                    length += np.uint64(1)
                    bits &= bits - np.uint64(1)
            has_missing = lists[length - np.uint64(1)] == MISSING
            length -= np.uint64(has_missing)
        else:
            for cell in range(cells):
                has_missing |= histograms[j, MISSING, cell] != 0

        best, best_side = -1.0, 0
        best_place: Any = np.uint64(0)
        is_plain = paired and not (limited or has_missing)
        if is_plain:  # The loop below, less all that the usual case does not need.
            left, left_sum = 0.0, 0.0
            for place in range(length):
                code = lists[place]
                left += histograms[j, code, first] + both * histograms[j, code, second]
                left_sum += histograms[j, code, second]
                gain = _spread(left, left_sum, weight, total) / (left * (weight - left))
                best, best_place = choose(gain > best, gain, best), choose(gain > best, place, best_place)
        for side in range(0 if is_plain else 1 + has_missing):  # NaN goes right, and then left.
            left_rows = side * histograms[j, MISSING, last]
            left_sum = side * histograms[j, MISSING, second]
            left = side * histograms[j, MISSING, first] + both * left_sum
            if not paired:
                left = 0.0
                for c in range(present):
                    sums[1, c] = side * histograms[j, MISSING, lists[BINS + c]]
                    sums[2, c] = nodes[node, TOTALS + lists[BINS + c]]
                    left += sums[1, c]
            for place in range(length):
                code = lists[place]
                if paired:
                    left += histograms[j, code, first] + both * histograms[j, code, second]
                    left_sum += histograms[j, code, second]
                    gain = _spread(left, left_sum, weight, total) / (left * (weight - left))
                else:
                    gain, added = 0.0, 0.0
                    for c in range(np.uint64(present)):
                        amount = histograms[j, code, lists[np.uint64(BINS) + c]]
                        sums[1, c] += amount
                        added += amount
                    if added == 0:
                        continue
                    left += added
                    for c in range(np.uint64(present)):
                        part, whole = sums[1, c], sums[2, c]
                        if rules.criterion == ENTROPY:
                            gain += _surprise(part, left, whole, weight) + _surprise(
                                whole - part, weight - left, whole, weight
                            )
                        else:
                            gain += _spread(left, part, weight, whole)
                    if rules.criterion == ENTROPY:
                        gain = max(gain, 0.0) if left < weight else -1.0
                    else:
                        gain /= left * (weight - left)
                if limited:
                    left_rows += histograms[j, code, last]
                    if min(left, weight - left) < rules.min_leaf_weight or (
                        counted and min(left_rows, rows - left_rows) < rules.min_leaf_rows
                    ):
                        continue
                # An empty side gives NaN. An empty bin repeats a gain, which wins only after NaN alone.
                if gain > best and (side == 0 or _is_occupied(histograms, j, code)):
                    best, best_place, best_side = gain, place, side

        if best >= 0:
            if rules.criterion != ENTROPY:
                best = best / weight * (1 + both * paired)
            held = nodes[node, FEATURE]
            if (
                held == LEAF
                or best > nodes[node, GAIN]
                or (
                    best == nodes[node, GAIN]
                    and scramble(key ^ features[j]) < scramble(key ^ np.uint64(held))
                )
            ):
                nodes[node, FEATURE], nodes[node, GAIN] = features[j], best
                nodes[node, LOW], nodes[node, HIGH] = lists[best_place], MISSING
                for place in range(best_place + np.uint64(1), length):
                    if _is_occupied(histograms, j, lists[place]):
                        nodes[node, HIGH] = lists[place]
                        break
                left = 0.0
                for cell in range(cells):
                    amount = best_side * histograms[j, MISSING, cell]
                    for place in range(best_place + np.uint64(1)):
                        amount += histograms[j, lists[place], cell]
                    sums[0, cell] = amount
                    left += amount if cell == 0 or (both and cell < rules.channels) else 0.0
                # NaN that training never saw follows the greater weight.
                nodes[node, MISSING_LEFT] = best_side if has_missing else 2 * left > weight

        if clear and len(marks):
            for place in range(length + np.uint64(has_missing)):
                code = lists[place]
                if cells == 2:
                    histograms[j, code, 0] = histograms[j, code, 1] = 0
                else:
                    for cell in range(cells):
                        histograms[j, code, cell] = 0
        elif clear:
            for code in range(BINS):
                for cell in range(cells):
                    histograms[j, code, cell] = 0


@exact_kernel
def _spread(left: float, left_sum: float, weight: float, total: float) -> float:
    """The squared difference of the two sides' means, times both their weights squared."""
    difference = left_sum * (weight - left) - (total - left_sum) * left
    return difference * difference


@exact_kernel
def _surprise(part: float, side: float, whole: float, weight: float) -> float:
    """One class's term, on one side, of the information that a split gains."""
    return part * np.log2(part * weight / (side * whole)) if part > 0 else 0.0


@exact_kernel
def _is_occupied(histograms: Array, j: int, code: int) -> bool:
    occupied = False
    for cell in range(histograms.shape[2]):
        occupied |= histograms[j, code, cell] != 0
    return occupied
