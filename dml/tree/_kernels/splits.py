"""Draw a node's features, and find the best split in their histograms.

A split's gain is its fall in weighted impurity. Let `W_L` and `W_R` be the children's weights, `W` their sum,
`m_L` and `m_R` their mean targets, and `p_c`, `p_Lc` and `p_Rc` the shares of class `c` in node and children:

    squared error   W_L W_R / W * (m_L - m_R)**2
    Gini            W_L W_R / W * sum_c (p_Lc - p_Rc)**2
    entropy         sum_c W_L p_Lc log2(p_Lc / p_c) + W_R p_Rc log2(p_Rc / p_c)

One sweep over a feature's bins, with running sums, tries every cut. If the node has NaN there, a second sweep
tries it on the other side. Both routes of growth use this search, which reads the histograms and no rows.
"""

from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.intrinsics import choose, lowest_bit
from dml.numerics.jit import exact_kernel
from dml.numerics.resampling import scramble
from dml.tree._kernels.bins import MISSING
from dml.tree._kernels.histograms import BINS, WORDS
from dml.tree._kernels.nodes import (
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
    weight, present = 0.0, 0
    for channel in range(1 if rules.criterion == SQUARED_ERROR else rules.channels):
        if nodes[node, TOTALS + channel] > 0:
            weight += nodes[node, TOTALS + channel]
            lists[BINS + present] = channel
            present += 1
    # Gini impurity of two classes is twice the squared error of one's indicator.
    paired = rules.criterion == SQUARED_ERROR or (rules.criterion == GINI and present == 2)
    first, second = lists[BINS], np.uint32(1) if rules.criterion == SQUARED_ERROR else lists[BINS + 1]
    both = 0.0 if rules.criterion == SQUARED_ERROR else 1.0
    total, key = nodes[node, TOTALS + second], np.uint64(nodes[node, KEY])
    limited = rules.min_leaf_rows > 1 or rules.min_leaf_weight > 0
    for code in range(0 if len(marks) else BINS):
        lists[code] = code

    for j in range(np.uint64(len(features))):
        listed = _list_marked(marks, j, lists) if len(marks) else np.uint64(BINS)
        length = listed - np.uint64(lists[listed - np.uint64(1)] == MISSING)
        has_missing = length < listed and _is_occupied(histograms, j, np.uint32(MISSING))
        best, side = -1.0, 0
        cut: Any = np.uint64(0)
        if paired and not (limited or has_missing):
            # A fast form of `_scan` for the usual case: two sums, no limits on leaves, and no NaN.
            left, left_sum = 0.0, 0.0
            for place in range(length):
                code = lists[place]
                left += histograms[j, code, first] + both * histograms[j, code, second]
                left_sum += histograms[j, code, second]
                gain = _squared_mean_gap(left, left_sum, weight, total) / (left * (weight - left))
                best, cut = choose(gain > best, gain, best), choose(gain > best, place, cut)
            best = best / weight * (1 + both) if best >= 0 else best
        else:
            for missing_left in range(1 + has_missing):
                gain, place = _scan(
                    histograms, j, lists, length, missing_left, nodes, node, weight, present, rules, sums
                )
                if gain > best:
                    best, cut, side = gain, place, missing_left

        held, wins = nodes[node, FEATURE], best > nodes[node, GAIN]
        if held != LEAF and best == nodes[node, GAIN]:
            wins = scramble(key ^ features[j]) < scramble(key ^ np.uint64(held))
        if best >= 0 and (held == LEAF or wins):
            nodes[node, FEATURE], nodes[node, GAIN], nodes[node, LOW] = features[j], best, lists[cut]
            nodes[node, HIGH] = _next_occupied(histograms, j, lists, cut, length)
            left = _sum_left(histograms, j, lists, cut, side, rules, sums)
            # NaN that training never saw follows the greater weight.
            nodes[node, MISSING_LEFT] = side if has_missing else 2 * left > weight
        if clear:
            _clear(histograms, j, lists, listed)


@exact_kernel
def _list_marked(marks: Array, j: Any, lists: Array) -> Any:
    length = np.uint64(0)
    for word in range(WORDS):
        bits = marks[j, word]
        while bits:
            lists[length] = np.uint64(64 * word) + lowest_bit(bits)
            length += np.uint64(1)
            bits &= bits - np.uint64(1)
    return length


@exact_kernel
def _scan(
    histograms: Array,
    j: Any,
    lists: Array,
    length: Any,
    missing_left: int,
    nodes: Array,
    node: int,
    weight: float,
    present: int,
    rules: Rules,
    sums: Array,
) -> tuple[float, Any]:
    """The best gain, or -1, and the place among the listed bins of the last one that then goes left."""
    regression, last = rules.criterion == SQUARED_ERROR, np.uint64(histograms.shape[2] - 1)
    counted, classes = histograms.shape[2] > rules.channels, np.uint64(BINS)
    left, left_rows = 0.0, missing_left * histograms[j, MISSING, last]
    left_sum = missing_left * histograms[j, MISSING, 1]
    for c in range(present):
        sums[1, c] = missing_left * histograms[j, MISSING, lists[BINS + c]]
        sums[2, c] = nodes[node, TOTALS + lists[BINS + c]]
        left += sums[1, c]
    best = -1.0
    cut: Any = np.uint64(0)
    for place in range(length):
        code, added = lists[place], 0.0
        for c in range(np.uint64(present)):
            amount = histograms[j, code, lists[classes + c]]
            sums[1, c] += amount
            added += amount
        left, left_rows = left + added, left_rows + histograms[j, code, last]
        left_sum += histograms[j, code, 1]
        right, fewest = weight - left, min(left_rows, nodes[node, ROWS] - left_rows)
        if added == 0 or right == 0 or min(left, right) < rules.min_leaf_weight:
            continue
        if counted and fewest < rules.min_leaf_rows:
            continue
        gain = 0.0
        if regression:
            gain = _squared_mean_gap(left, left_sum, weight, nodes[node, TOTALS + 1]) / (left * right)
        elif rules.criterion == ENTROPY:
            for c in range(np.uint64(present)):
                part, whole = sums[1, c], sums[2, c]
                gain += _entropy_term(part, left, whole, weight) + _entropy_term(
                    whole - part, right, whole, weight
                )
            gain = max(gain, 0.0)
        else:
            for c in range(np.uint64(present)):
                gain += _squared_mean_gap(left, sums[1, c], weight, sums[2, c])
            gain /= left * right
        if gain > best:
            best, cut = gain, place
    return best if best < 0 or rules.criterion == ENTROPY else best / weight, cut


@exact_kernel
def _next_occupied(histograms: Array, j: Any, lists: Array, cut: Any, length: Any) -> Any:
    place = cut + np.uint64(1)
    while place < length and not _is_occupied(histograms, j, lists[place]):
        place += np.uint64(1)
    return lists[place] if place < length else np.uint32(MISSING)


@exact_kernel
def _sum_left(
    histograms: Array, j: Any, lists: Array, cut: Any, missing_left: int, rules: Rules, sums: Array
) -> float:
    """Write the left child's totals to `sums[0]`, and give its weight."""
    weight, weighed = 0.0, 1 if rules.criterion == SQUARED_ERROR else rules.channels
    for cell in range(histograms.shape[2]):
        amount = missing_left * histograms[j, MISSING, cell]
        for place in range(cut + np.uint64(1)):
            amount += histograms[j, lists[place], cell]
        sums[0, cell] = amount
        weight += amount * (cell < weighed)
    return weight


@exact_kernel
def _clear(histograms: Array, j: Any, lists: Array, listed: Any) -> None:
    if listed == BINS:
        for code in range(BINS):
            for cell in range(histograms.shape[2]):
                histograms[j, code, cell] = 0
    elif histograms.shape[2] == 2:
        for place in range(listed):
            code = lists[place]
            histograms[j, code, 0] = histograms[j, code, 1] = 0
    else:
        for place in range(listed):
            for cell in range(histograms.shape[2]):
                histograms[j, lists[place], cell] = 0


@exact_kernel
def _squared_mean_gap(left: float, left_sum: float, weight: float, total: float) -> float:
    """The squared difference of the two sides' means, times both their weights squared."""
    difference = left_sum * (weight - left) - (total - left_sum) * left
    return difference * difference


@exact_kernel
def _entropy_term(part: float, side: float, whole: float, weight: float) -> float:
    """One class's term, on one side, of the information that a split gains."""
    return part * np.log2(part * weight / (side * whole)) if part > 0 else 0.0


@exact_kernel
def _is_occupied(histograms: Array, j: int, code: int) -> bool:
    occupied = False
    for cell in range(histograms.shape[2]):
        occupied |= histograms[j, code, cell] != 0
    return occupied
