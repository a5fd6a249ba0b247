"""Grow a whole subtree whose rows are in memory: depth first, or best first under a leaf limit.

Where every node uses all the features, a large child's histograms are its parent's minus its sibling's, so
only the smaller child's rows are read. A "set" is the histograms of one node.
"""

import heapq
from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import exact_kernel
from dml.tree._kernels.histograms import BINS, WORDS, accumulate, mark_occupied, partition
from dml.tree._kernels.nodes import (
    CHILD,
    DEPTH,
    FEATURE,
    GAIN,
    KEY,
    LEAF,
    ROWS,
    SQUARED_ERROR,
    START,
    UNLIMITED,
    Rules,
    add_children,
    may_split,
)
from dml.tree._kernels.splits import improve_split, next_draw, search_space, shuffle

# A smaller node visits only the bins that it occupies.
_FEW_ROWS = 160
# A smaller node is quicker to histogram than to subtract.
_ROWS_TO_SUBTRACT = 400
_HISTOGRAM_BYTES = 2_000_000
_OVERFLOW = -1


def histogram_shape(rules: Rules, available: int, rows: int) -> tuple[int, int, int, int]:
    """Sets x features x bins x cells. With several sets, a child's histograms come from its parent's."""
    cells = rules.channels + (rules.min_leaf_rows > 1)
    most = max(_HISTOGRAM_BYTES // (8 * BINS * cells), 1)
    subtracts = available <= min(most, rules.max_features) and rules.max_leaves == UNLIMITED
    subtracts &= rows > 2 * _ROWS_TO_SUBTRACT
    # The smaller child always goes first, so few ancestors' histograms wait at a time.
    sets = (rows // _ROWS_TO_SUBTRACT).bit_length() + 2 if subtracts else 1
    return sets, min(rules.max_features, available, most), BINS, cells


def most_possible_nodes(rows: int, depth: int, rules: Rules) -> int:
    """The size of the table below a node at that depth."""
    by_rows, by_depth = max(rows // rules.min_leaf_rows, 1), 2 ** min(rules.max_depth - depth, 40)
    # Growing best first splits the leaves too, to know their gains.
    return 2 * min(by_rows, by_depth, 2 * rules.max_leaves)


def grow(
    codes: Array, entries: Array, root: Array, features: Array, rules: Rules, most_nodes: int
) -> Array | None:
    """The table of the subtree under `root`, or None if it needs more than `most_nodes`.

    The root's entries start `entries`, and as many again are spare. Under a leaf limit the table has
    some splits beyond it, which `pruning.keep_best` removes.
    """
    size = min(most_possible_nodes(int(root[ROWS]), int(root[DEPTH]), rules), max(most_nodes, 1))
    nodes = np.empty((size, len(root)))
    nodes[0] = root
    histograms = np.zeros(histogram_shape(rules, len(features), int(root[ROWS])))
    count = _grow(codes, entries, nodes, features.astype(np.uint64), rules, histograms)
    return None if count == _OVERFLOW else nodes[:count]


@exact_kernel
def _grow(codes: Array, entries: Array, nodes: Array, features: Array, rules: Rules, sets: Array) -> int:
    half = int(nodes[0, ROWS])  # A node's children lie in the other half of the entries.
    nodes[0, START] = 0
    sums, lists = search_space(rules)
    marks = np.zeros((sets.shape[1], WORDS), np.uint64)
    no_marks, left_totals, spare = marks[:0], sums[0], sets[0]
    # Nodes to split, each with the set that holds its histograms, or 0.
    waiting: list[Any] = [(np.int64(0), np.int64(0))]
    # Under a leaf limit: split nodes whose children wait for their turn.
    candidates: list[Any] = [(0.0, 0.0, np.int64(0)) for _ in range(0)]
    count, leaves, sets_used = 1, 1, 0
    while len(waiting) or (len(candidates) and leaves + 1 < rules.max_leaves):
        if len(waiting) == 0:
            child = int(nodes[heapq.heappop(candidates)[2], CHILD])
            waiting.append((child, 0))
            waiting.append((child + 1, 0))
            leaves += 1
        node, held = waiting.pop()
        sets_used = held if held else sets_used
        start = int(nodes[node, START])
        stop = start + int(nodes[node, ROWS])
        if may_split(nodes, node, rules) and _targets_differ(entries, start, stop, rules):
            if not held and stop - start > 2 * _ROWS_TO_SUBTRACT and sets_used + 2 < len(sets):
                held = sets_used = sets_used + 1
                sets[held].fill(0)
                accumulate(codes, entries, start, stop, features, rules, sets[held])
            if held:
                improve_split(
                    sets[held], no_marks, features, nodes, node, rules, sums, lists, np.bool_(False)
                )
            else:
                _search(codes, entries, nodes, node, features, rules, spare, marks, sums, lists)
        sets_used -= held > 0
        if nodes[node, FEATURE] == LEAF or nodes[node, GAIN] < rules.min_gain:
            continue
        if count + 2 > len(nodes):
            return _OVERFLOW
        target = start + half if start < half else start - half
        left_rows = partition(codes, entries, start, stop, target, nodes, node)
        add_children(nodes, node, count, left_totals, left_rows)
        nodes[count, START], nodes[count + 1, START] = target, target + left_rows
        small = count + (2 * left_rows > stop - start)
        large = 2 * count + 1 - small
        count += 2
        if rules.max_leaves < UNLIMITED:
            heapq.heappush(candidates, (-nodes[node, GAIN], nodes[node, KEY], node))
        elif (
            held
            and held + 1 < len(sets)
            and nodes[large, ROWS] > _ROWS_TO_SUBTRACT
            and may_split(nodes, large, rules)
        ):
            first = int(nodes[small, START])
            sets[held + 1].fill(0)
            accumulate(
                codes, entries, first, first + int(nodes[small, ROWS]), features, rules, sets[held + 1]
            )
            _subtract(sets[held].reshape(-1), sets[held + 1].reshape(-1))
            waiting.append((large, held))
            waiting.append((small, held + 1))
        else:
            waiting.append((large, 0))
            waiting.append((small, 0))
    return count


@exact_kernel
def _search(
    codes: Array,
    entries: Array,
    nodes: Array,
    node: int,
    features: Array,
    rules: Rules,
    histograms: Array,
    marks: Array,
    sums: Array,
    lists: Array,
) -> None:
    """Give the node its best split. `histograms` is zero, and `features` in order, before and after."""
    start = int(nodes[node, START])
    stop = start + int(nodes[node, ROWS])
    marks = marks[: len(marks) if stop - start < _FEW_ROWS else 0]
    shuffled, drawn = rules.max_features < len(features), np.int64(0)
    while drawn < len(features) and nodes[node, FEATURE] == LEAF:
        end = next_draw(drawn, len(features), rules)
        if shuffled:
            shuffle(features, nodes[node, KEY], drawn, end, np.bool_(False))
        for first in range(drawn, end, len(histograms)):
            chosen = features[first : min(first + len(histograms), end)]
            accumulate(codes, entries, start, stop, chosen, rules, histograms)
            if len(marks):
                mark_occupied(codes, entries, start, stop, chosen, marks)
            improve_split(histograms, marks, chosen, nodes, node, rules, sums, lists, np.bool_(True))
        drawn = end
    if shuffled:
        shuffle(features, nodes[node, KEY], np.int64(0), drawn, np.bool_(True))


@exact_kernel
def _targets_differ(entries: Array, start: int, stop: int, rules: Rules) -> bool:
    differ, i = rules.criterion != SQUARED_ERROR, start + 1
    while i < stop and not differ:
        differ = entries[i].target != entries[start].target
        i += 1
    return differ


@exact_kernel
def _subtract(whole: Array, part: Array) -> None:
    for i in range(len(whole)):
        whole[i] -= part[i]
