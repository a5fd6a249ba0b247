"""Grow decision trees from histograms of binned features: CART (Breiman et al., 1984) on bin codes.

Each node greedily takes the split that maximises `W I(node) - W_L I(left) - W_R I(right)`, where `I` is the
impurity and `W`, `W_L` and `W_R` are the weights of the rows in the node and its children. All of dml's
trees, forests, and bagged or boosted trees are grown here, by one of two routes:

- Whole trees, a task for each, if all the codes fit in a process and a tree's rows fit in one task.
- Otherwise level by level, with a pass over the codes for each level that all the trees share (more if the
  histograms do not fit together), until a node's rows fit in one task, which finishes its subtree. If the
  codes are in scratch space, a further pass for each batch of trees first sorts the rows by node.

Both routes use one split finder on exact sums, and draw features by the node's path from the root, so the
route does not change the tree. `memory.py` divides the memory between the codes, histograms and tasks.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dml.engine import settings
from dml.engine.log import log_rejected, log_taken
from dml.engine.passes.runner import Call
from dml.engine.requests.calls import Calls
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.tree._grow.binning import Binned, scratch_folder
from dml.tree._grow.growing_tree import GrowingTree, TreeSpec
from dml.tree._grow.memory import MemoryPlan, table_bytes, too_many_nodes
from dml.tree._grow.subtrees import GrowSubtree, GrowTree, OpenNode
from dml.tree._grow.tree_nodes import (
    Frontier,
    LevelHistograms,
    SortedRows,
    SortRows,
    histogram_bytes,
    wanted_nodes,
)
from dml.tree._kernels.growth import most_possible_nodes
from dml.tree._kernels.histograms import ENTRY
from dml.tree._kernels.nodes import DEPTH, ROWS
from dml.tree._kernels.tree import Tree

# Rows x features below which one tree is not worth sharing between threads.
_CELLS_TO_SHARE = 2_000_000
# Rows sorted by node take up to this many times the codes' size in scratch space, or one tree's worth.
SORTED_COPIES = 4
_NO_FEATURES = np.zeros(0, np.uint64)


def grow_trees(
    data: Binned, specs: Sequence[TreeSpec], plan: MemoryPlan, in_model: int | None = None
) -> Solver[list[Tree]]:
    """One tree for each spec. `in_model` is the number of trees that `plan` was made for, if that is more."""
    return (yield from _Growth(data, plan, in_model or len(specs)).trees(specs))


class _Growth:
    def __init__(self, data: Binned, plan: MemoryPlan, in_model: int) -> None:
        self.data, self.plan, self.in_model = data, plan, in_model
        self.height, self.width = data.original.shape
        self.held = plan.held_bytes + plan.model_bytes
        self.task_rows, self.by_passes_alone = plan.task_rows, False

    def trees(self, specs: Sequence[TreeSpec]) -> Solver[list[Tree]]:
        data, plan, rows = self.data, self.plan, max(spec.rows.count for spec in specs)
        worth_sharing = rows * min(specs[0].rules.max_features, self.width) >= _CELLS_TO_SHARE
        if len(specs) < plan.threads and worth_sharing:
            self.task_rows = min(self.task_rows, 3 * rows * len(specs) // (4 * plan.threads))
        if settings.forced_route("growth", ("levels",)):
            self.task_rows = min(self.task_rows, rows // 4)
        sizes = f"a tree has up to {rows:,} rows, and each of {plan.threads} threads takes {self.task_rows:,}"
        if plan.has_all_codes(len(specs)) and rows <= self.task_rows:
            log_taken("Tree growth", "whole trees", sizes)
            codes: Any = data.resident if data.stored is None else data.stored.source
            whole = GrowTree(codes, data.bins, plan.most_nodes)
            # A small tree spends its time in Python, where threads would only contend for the GIL.
            at_once = plan.threads if rows > 256 else 1
            return (yield from self._run_tasks(whole, specs, at_once, here=len(specs) == 1))
        why = "the codes are in scratch space" if data.resident is None else sizes
        log_rejected("Tree growth", "whole trees", why)
        log_taken("Tree growth", "level by level", f"tasks finish the nodes of up to {self.task_rows:,} rows")
        self.by_passes_alone = plan.by_passes_alone(specs[0].rules, rows, len(specs))
        unfinished = [GrowingTree(spec, self.width) for spec in specs]
        while wanted := self._next_level(unfinished):
            yield from self._split(wanted)
        trees: list[Tree] = []
        for batch in self._batches(unfinished):
            trees += yield from self._finish(batch)
        return trees

    def _run_tasks(self, task: Call, items: Sequence[Any], at_once: int, here: bool) -> Solver[list[Any]]:
        codes = 0 if self.data.resident is None else self.data.resident.nbytes
        (results,) = yield [
            Calls(self.data.original, task, items, at_once, here, held_bytes=self.held + codes)
        ]
        if any(result is None for result in results):
            raise too_many_nodes(self.plan, self.in_model)
        return results

    def _needs_a_pass(self, growing: GrowingTree, node: int) -> bool:
        is_large = growing.nodes[node, ROWS] > self.task_rows
        return node == 0 or is_large or self.by_passes_alone or growing.open[node] is not None

    def _next_level(self, unfinished: list[GrowingTree]) -> dict[GrowingTree, dict[int, Array]]:
        """The large nodes, and their features, as many as have histograms that fit in one pass."""
        wanted: dict[GrowingTree, dict[int, Array]] = {}
        left = self.plan.histogram_bytes
        for growing in unfinished:
            each = histogram_bytes(1, growing.spec.rules)
            for node in [node for node in growing.open if self._needs_a_pass(growing, node)]:
                if wanted and left < each * min(growing.spec.rules.max_features, self.width):
                    return wanted
                features = growing.next_features(node, max(left // each, 1))
                wanted.setdefault(growing, {})[node] = features
                left -= each * len(features)
        return wanted

    def _split(self, wanted: dict[GrowingTree, dict[int, Array]]) -> Solver[None]:
        frontiers = tuple(_frontier(growing, nodes) for growing, nodes in wanted.items())
        found = yield from self.data.reduce(LevelHistograms(frontiers), self.held)
        for position, (growing, nodes) in enumerate(wanted.items()):
            for node, features in nodes.items():
                growing.take_histograms(node, features, found[position, node])
            growing.close_beyond_leaf_limit()

    def _batches(self, unfinished: list[GrowingTree]) -> Iterator[list[GrowingTree]]:
        """Trees whose rows are sorted into scratch space by one pass. Empties `unfinished`."""
        while unfinished:
            batch, left = [], SORTED_COPIES * self.height * (self.width + ENTRY.itemsize)
            while unfinished and (left > 0 or self.data.resident is not None):
                batch.append(unfinished.pop(0))
                left -= batch[-1].nodes[list(batch[-1].open), ROWS].sum() * (self.width + ENTRY.itemsize)
            yield batch

    def _finish(self, batch: list[GrowingTree]) -> Solver[list[Tree]]:
        """Grow the subtree of every open node."""
        trees: dict[int, Tree] = {}
        with scratch_folder() as folder:
            codes: Any = self.data.resident
            if self.data.resident is None and any(growing.open for growing in batch):
                folder.create()
                frontiers = tuple(_frontier(one, dict.fromkeys(one.open, _NO_FEATURES)) for one in batch)
                starts = yield from self.data.reduce(SortRows(frontiers, folder), self.held)
                codes = SortedRows(folder.shared, starts, wanted_nodes(frontiers))
            task = GrowSubtree(codes, self.width, self.plan.most_nodes)
            for group in self._node_groups(batch):
                tops = {tree: batch[tree].nodes.copy() for tree, _ in group}
                open_nodes = [OpenNode(batch[tree].spec, tops[tree], tree, node) for tree, node in group]
                here = self.data.resident is not None and len(batch) == 1 < self.in_model
                subtrees = yield from self._run_tasks(task, open_nodes, self.plan.threads, here)
                for tree, node in group:
                    if not self._attach(batch[tree], node, subtrees.pop(0)):
                        trees[tree] = batch[tree].finish(self.data.bins)
        return [trees.get(tree) or batch[tree].finish(self.data.bins) for tree in range(len(batch))]

    def _attach(self, growing: GrowingTree, node: int, subtree: Array) -> bool:
        growing.attach(node, subtree)
        if growing.size > self.plan.most_nodes:
            raise too_many_nodes(self.plan, self.in_model)
        return bool(growing.open)

    def _node_groups(self, batch: list[GrowingTree]) -> Iterator[list[tuple[int, int]]]:
        """Groups of open nodes, largest first within a tree, whose subtrees are sure to fit together."""
        group: list[tuple[int, int]] = []
        left = most = self.plan.working_bytes // 5
        for tree, growing in enumerate(batch):
            rules = growing.spec.rules
            for node in sorted(growing.open, key=growing.nodes[:, ROWS].__getitem__, reverse=True):
                size = most_possible_nodes(
                    int(growing.nodes[node, ROWS]), int(growing.nodes[node, DEPTH]), rules
                )
                needed = min(size, self.plan.most_nodes) * table_bytes(rules) // 2
                if needed > left and len(group) >= self.plan.threads:
                    yield group
                    group, left = [], most
                group.append((tree, node))
                left -= needed
        if group:
            yield group


def _frontier(growing: GrowingTree, wanted: dict[int, Array]) -> Frontier:
    # A copy, because a resumed fit may repeat the pass after the tree has grown.
    return Frontier(growing.spec.rows, growing.spec.rules, growing.nodes.copy(), wanted)
