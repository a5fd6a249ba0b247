"""One tree while it grows: split level by level at the top, with whole subtrees attached below."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.tree._grow.tree_nodes import NodeHistograms
from dml.tree._grow.tree_rows import TreeRows
from dml.tree._kernels import nodes as table
from dml.tree._kernels.bins import Bins
from dml.tree._kernels.histograms import WORDS
from dml.tree._kernels.nodes import CHILD, DEPTH, FEATURE, GAIN, KEY, LEAF, ROWS, TOTALS, UNLIMITED, Rules
from dml.tree._kernels.pruning import final_order, keep_best
from dml.tree._kernels.splits import improve_split, next_draw, search_space, shuffle
from dml.tree._kernels.tree import SPLIT, UNDEFINED, Tree


class TreeSpec(NamedTuple):
    """Everything that determines one tree, once the bins are chosen."""

    rows: TreeRows
    # `min_gain` is in the units of y.
    rules: Rules
    # Seeds the random draws of features.
    key: int
    ccp_alpha: float
    # The columns that it may use; the tree numbers them from 0. None means all.
    features: Array | None = None

    def available(self, width: int) -> Array:
        return np.arange(width, dtype=np.uint64) if self.features is None else self.features.astype(np.uint64)

    def rules_for(self, root: Array) -> Rules:
        """The rules in the units of the node table."""
        scaled = self.rules._replace(min_gain=self.rules.min_gain * self.rows.target_scale**2)
        return scaled.for_root(float(table.node_weights(root[None], self.rules)[0]))


@dataclass
class _Search:
    """How far a node's search for a split has come, among its shuffled features."""

    seen: int
    drawn: int
    sums: Array


class GrowingTree:
    """`open` holds the leaves that may still be split, each with its search once that has begun."""

    def __init__(self, spec: TreeSpec, width: int) -> None:
        self.spec, self._width = spec, width
        self.nodes = table.root_node(spec.key, spec.rules)
        # An upper bound, until the root's rows have been seen.
        self.nodes[0, ROWS] = spec.rows.count
        self.open: dict[int, _Search | None] = {0: None}
        self._subtrees: list[Array] = []
        self.size = 1

    def next_features(self, node: int, most: int) -> Array:
        """Up to `most` features whose histograms the node needs next."""
        features, rules = self.spec.available(self._width), self.spec.rules
        search = self.open[node] = self.open[node] or _Search(0, 0, search_space(rules)[0])
        if search.seen == search.drawn:
            search.drawn = next_draw(search.drawn, len(features), rules)
        if rules.max_features < len(features):
            shuffle(features, self.nodes[node, KEY], 0, search.drawn, False)
        return features[search.seen : min(search.seen + most, search.drawn)].copy()

    def take_histograms(self, node: int, features: Array, found: NodeHistograms) -> None:
        """Look for a split among those features, and split or close the node if its search is over."""
        cells, search = np.require(found.cells, requirements=["C", "A", "W"]), self.open[node]
        assert search is not None
        if node == 0:
            *self.nodes[0, TOTALS:], self.nodes[0, ROWS] = cells[0].sum(axis=0)
        rules = self.spec.rules_for(self.nodes[0])
        if found.extremes[0] == found.extremes[1] or not table.may_split(self.nodes, node, rules):
            del self.open[node]
            return
        marks, lists = np.zeros((0, WORDS), np.uint64), search_space(rules)[1]
        improve_split(cells, marks, features, self.nodes, node, rules, search.sums, lists, False)
        search.seen += len(features)
        is_split = self.nodes[node, FEATURE] != LEAF
        if search.seen < search.drawn or (
            not is_split and search.seen < len(self.spec.available(self._width))
        ):
            return
        del self.open[node]
        if is_split and self.nodes[node, GAIN] >= rules.min_gain:
            child, left = len(self.nodes), search.sums[0]
            self.nodes, self.size = np.concatenate([self.nodes, np.zeros_like(self.nodes[[0, 0]])]), child + 2
            table.add_children(self.nodes, node, child, left, int(left[-1]))
            self.open |= {new: None for new in (child, child + 1) if table.may_split(self.nodes, new, rules)}

    def close_beyond_leaf_limit(self) -> None:
        """Close the nodes that growing best first would not reach. Later splits cannot bring them back."""
        if self.spec.rules.max_leaves < UNLIMITED:
            kept = keep_best(self.nodes, self.spec.rules.max_leaves)
            self.open = {node: search for node, search in self.open.items() if kept[node]}

    def attach(self, node: int, subtree: Array) -> None:
        """Put the table `subtree` in place of the open `node`. Its nodes are renumbered in place."""
        subtree[subtree[:, CHILD] != LEAF, CHILD] += self.size - 1
        self.nodes[node] = subtree[0]
        self._subtrees.append(subtree[1:])
        self.size += len(subtree) - 1
        del self.open[node]
        if self.spec.rules.max_leaves < UNLIMITED:
            self._prune_to_leaf_limit()

    def _prune_to_leaf_limit(self) -> None:
        """Drop the subtrees' nodes that are beyond the leaf limit, which each subtree kept only for itself.

        The top of the tree is left whole, because the open nodes are known by their positions in it.
        """
        nodes, top = np.concatenate([self.nodes, *self._subtrees]), len(self.nodes)
        kept = keep_best(nodes.copy(), self.spec.rules.max_leaves)
        kept[:top] = True
        children = nodes[:, CHILD].astype(int)
        nodes[:, CHILD] = np.where((children != LEAF) & kept[children], np.cumsum(kept)[children] - 1, LEAF)
        self.nodes, *self._subtrees = np.split(nodes[kept], [top])
        self.size = int(kept.sum())

    def finish(self, bins: Bins) -> Tree:
        nodes, self._subtrees = np.concatenate([self.nodes, *self._subtrees]), []
        return finished_tree(nodes, self.spec, bins)


def finished_tree(nodes: Array, spec: TreeSpec, bins: Bins) -> Tree:
    """Prune a table of nodes, and give it the units of X and y."""
    rows, rules = spec.rows, spec.rules
    if rules.max_leaves < UNLIMITED:
        keep_best(nodes, rules.max_leaves)
    gain_unit = table.node_weights(nodes[:1], rules)[0] * rows.target_scale**2
    order, children = final_order(nodes, float(spec.ccp_alpha * gain_unit))
    nodes = nodes.take(order, axis=0)
    is_inner, weights = children != LEAF, table.node_weights(nodes, rules)
    inner = np.flatnonzero(is_inner)
    features, low, high = (nodes[:, column][inner].astype(int) for column in (FEATURE, table.LOW, table.HIGH))
    splits = np.empty(len(nodes), SPLIT)
    splits["child"], splits["feature"], splits["threshold"] = children, UNDEFINED, UNDEFINED
    splits["threshold"][inner] = bins.thresholds(features, low, high)
    if spec.features is not None:
        sorter = np.argsort(spec.features, kind="stable")
        features = sorter[np.searchsorted(spec.features, features, sorter=sorter)]
    splits["feature"][inner] = features
    if rules.criterion == table.SQUARED_ERROR:
        value = rows.centre + nodes[:, TOTALS + 1 :] / weights[:, None] / rows.target_scale
    else:
        value = nodes[:, TOTALS:] / weights[:, None]
    return Tree(
        n_features=len(bins.exact if spec.features is None else spec.features),
        max_depth=int(nodes[:, DEPTH].max()),
        splits=splits,
        missing_go_to_left=is_inner & (nodes[:, table.MISSING_LEFT] > 0),
        value=value[:, None, :],
        gain=is_inner * nodes[:, GAIN] / gain_unit,
        n_node_samples=nodes[:, ROWS].astype(np.int64),
        weighted_n_node_samples=weights / rows.weight_scale,
    )
