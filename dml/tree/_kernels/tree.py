"""A finished tree, and finding the leaves of rows."""

from dataclasses import dataclass

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.intrinsics import choose, read_only
from dml.numerics.jit import exact_kernel
from dml.tree._kernels.bins import MISSING
from dml.tree._kernels.nodes import LEAF

# All that a step down the tree reads, in one cache line. The right child follows the left.
SPLIT = np.dtype([("threshold", "<f8"), ("feature", "<i4"), ("child", "<i4")])
UNDEFINED = -2
_ROWS_TOGETHER = 128
_ALL = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class Tree:
    """One entry for each node, with the root first. The names are those of scikit-learn's `tree_`.

    A row goes left if its `feature` is at most `threshold`, or is NaN and `missing_go_to_left`. Leaves have
    children of -1. `value` has shape (node_count, 1, n_classes): class shares, or one mean. `gain` is the
    fall in impurity at a split, times the node's share of the root's weight.
    """

    n_features: int
    max_depth: int
    splits: Array
    missing_go_to_left: Array
    value: Array
    gain: Array
    n_node_samples: Array
    weighted_n_node_samples: Array

    def __post_init__(self) -> None:
        # The kernel trusts these, and a tree may come from a file.
        count = len(self.splits)
        inner = np.flatnonzero(self.children_left != LEAF)
        children, features = self.children_left[inner], self.feature[inner]
        sound = (children > inner) & (children < count - 1) & (features >= 0) & (features < self.n_features)
        if not (sound.all() and len(self.value) == len(self.missing_go_to_left) == count > 0):
            raise ValueError("it holds a tree whose nodes do not fit together")

    @property
    def node_count(self) -> int:
        return len(self.splits)

    @property
    def n_leaves(self) -> int:
        return (self.node_count + 1) // 2

    @property
    def feature(self) -> Array:
        return self.splits["feature"]

    @property
    def threshold(self) -> Array:
        return self.splits["threshold"]

    @property
    def children_left(self) -> Array:
        return self.splits["child"]

    @property
    def children_right(self) -> Array:
        return np.where(self.children_left == LEAF, LEAF, self.children_left + 1)

    @property
    def nbytes(self) -> int:
        return self.node_count * node_bytes(self.value.shape[2])

    def importances(self) -> Array:
        """Each feature's share of the gains."""
        inner = self.children_left != LEAF
        gains = np.bincount(self.feature[inner], self.gain[inner], self.n_features).astype(float)
        return gains / (gains.sum() or 1.0)

    def leaves(self, values: Array, rows: Array | None = None) -> Array:
        """The leaf of each row, or of each of `rows`, of floats; or of codes, if the thresholds are codes."""
        if values.shape[1] != self.n_features:
            raise ValueError(f"The tree has {self.n_features} features, but X has {values.shape[1]}")
        found = np.zeros(len(values if rows is None else rows), np.uint32)
        if self.node_count > 1 and len(found):
            missing = float(MISSING) if values.dtype == np.uint8 else np.nan
            splits, sides = read_only(self.splits, SPLIT), read_only(self.missing_go_to_left, bool)
            _descend(
                read_only(values),
                _ALL if rows is None else rows,
                splits,
                sides,
                missing,
                self.max_depth,
                found,
            )
        return found

    def add_values(self, leaves: Array, totals: Array, rows: Array | None = None) -> None:
        """Add the value of each leaf to its row of `totals`."""
        if totals.shape[1:] != self.value.shape[2:]:
            raise ValueError("The trees of one model must have the same classes")
        _add_rows(read_only(self.value[:, 0], float), leaves, _ALL if rows is None else rows, totals)


def node_bytes(outputs: int) -> int:
    return SPLIT.itemsize + 25 + 8 * outputs


@exact_kernel
def _descend(
    values: Array, rows: Array, splits: Array, missing_left: Array, missing: float, depth: int, found: Array
) -> None:
    """Rows go down in groups, a level at a time, so that their loads from memory overlap."""
    at, slots = np.empty(_ROWS_TOGETHER, np.uint32), np.empty(_ROWS_TOGETHER, np.uint64)
    places = np.empty(_ROWS_TOGETHER, np.uint64)
    for top in range(0, len(found), _ROWS_TOGETHER):
        count = np.uint64(min(_ROWS_TOGETHER, len(found) - top))
        for i in range(count):
            at[i], slots[i] = 0, np.uint64(top) + i
            places[i] = rows[slots[i]] if len(rows) else top + np.int64(i)
        for step in range(len(splits)):
            arrived = np.uint64(0)
            for i in range(count):
                node = at[i]
                split = splits[node]
                value = np.float64(values[places[i], np.uint32(max(split.feature, 0))])
                right = value > split.threshold
                if (value != value) | (value == missing):
                    right = not missing_left[node]
                at[i] = choose(split.child == LEAF, node, np.uint32(split.child + right))
                arrived += np.uint64(split.child == LEAF)
            if arrived == count or step + 1 == depth:
                break
            if np.uint64(2) * arrived > count:
                moving = np.uint64(0)
                for i in range(count):
                    node, slot, place = at[i], slots[i], places[i]
                    found[slot], at[moving], slots[moving], places[moving] = node, node, slot, place
                    moving += np.uint64(splits[node].child != LEAF)
                count = moving
        for i in range(count):
            found[slots[i]] = at[i]


@exact_kernel
def _add_rows(table: Array, chosen: Array, rows: Array, totals: Array) -> None:
    for i in range(len(chosen)):
        row, leaf = np.uint64(rows[i] if len(rows) else i), chosen[i]
        if totals.shape[1] <= 2:  # A loop over so few would cost more than the sums.
            totals[row, 0] += table[leaf, 0]
            if totals.shape[1] == 2:
                totals[row, 1] += table[leaf, 1]
        else:
            for column in range(totals.shape[1]):
                totals[row, column] += table[leaf, column]
