"""The table of a growing tree's nodes, and the rules that it grows by."""

from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import exact_kernel
from dml.numerics.resampling import scramble

# The columns of the table, which is float64. A split sends codes up to LOW to the node CHILD and codes from
# HIGH on to CHILD + 1. Children come after their parent. KEY seeds the node's draws, and follows from its
# path. From TOTALS on: the weight of each class, or the weight and the weighted sum of the targets.
FEATURE, LOW, HIGH, MISSING_LEFT, GAIN, CHILD, DEPTH, KEY, ROWS, START, TOTALS = range(11)
LEAF = -1

GINI, ENTROPY, SQUARED_ERROR = range(3)
UNLIMITED = 2**40


class Rules(NamedTuple):
    criterion: int
    # The number of totals: one for each class, or two.
    channels: int
    max_depth: int
    min_rows_to_split: int
    min_leaf_rows: int
    max_features: int
    max_leaves: int
    # These two are relative to the root's weight, until `for_root` makes them absolute.
    min_leaf_weight: float
    min_gain: float

    def for_root(self, weight: float) -> "Rules":
        return self._replace(min_leaf_weight=self.min_leaf_weight * weight, min_gain=self.min_gain * weight)


def root_node(key: int, rules: Rules) -> Array:
    """A table of one leaf, whose rows and totals are not known yet."""
    nodes = np.zeros((1, TOTALS + rules.channels))
    nodes[0, FEATURE] = nodes[0, CHILD] = LEAF
    nodes[0, KEY] = key % 2**53
    return nodes


def node_weights(nodes: Array, rules: Rules) -> Array:
    return nodes[:, TOTALS] if rules.criterion == SQUARED_ERROR else nodes[:, TOTALS:].sum(axis=1)


@exact_kernel
def may_split(nodes: Array, node: int, rules: Rules) -> bool:
    """Whether the limits allow a split, and the node has more than one class."""
    present = 0
    for channel in range(rules.channels):
        present += nodes[node, TOTALS + channel] > 0
    return (
        (present > 1 or rules.criterion == SQUARED_ERROR)
        and nodes[node, DEPTH] < rules.max_depth
        and nodes[node, ROWS] >= max(rules.min_rows_to_split, 2 * rules.min_leaf_rows)
    )


@exact_kernel
def add_children(nodes: Array, node: int, child: int, left_totals: Array, left_rows: int) -> None:
    """Write the children of a split node at `child` and the place after it."""
    nodes[node, CHILD] = child
    key = np.uint64(nodes[node, KEY])
    for side in range(2):
        new = child + side
        nodes[new, FEATURE] = nodes[new, CHILD] = LEAF
        nodes[new, GAIN] = 0
        nodes[new, DEPTH] = nodes[node, DEPTH] + 1
        nodes[new, KEY] = scramble(key + key + np.uint64(side)) >> np.uint64(11)
        nodes[new, ROWS] = nodes[node, ROWS] - left_rows if side else left_rows
        for channel in range(nodes.shape[1] - TOTALS):
            part = left_totals[channel]
            nodes[new, TOTALS + channel] = nodes[node, TOTALS + channel] - part if side else part
