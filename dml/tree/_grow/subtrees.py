"""The tasks that grow a whole tree, or the subtree of one node, in a worker's memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.engine.tasks.planner import even_parts
from dml.numerics.arrays import Array
from dml.numerics.intrinsics import read_only
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.workspace import Workspace
from dml.tree._grow.growing_tree import TreeSpec, finished_tree
from dml.tree._grow.tree_nodes import read_sorted
from dml.tree._grow.tree_rows import ROWS_TOGETHER
from dml.tree._kernels.bins import Bins
from dml.tree._kernels.growth import grow
from dml.tree._kernels.histograms import ENTRY, add_totals
from dml.tree._kernels.nodes import ROWS, TOTALS, root_node
from dml.tree._kernels.tree import Tree


@dataclass(frozen=True, eq=False)
class GrowTree:
    """From codes in memory. A tree of more than `most_nodes` gives None."""

    codes: Array
    bins: Bins
    most_nodes: int

    def __call__(self, spec: TreeSpec, workspace: Workspace) -> Tree | None:
        entries = workspace.array("entries", (2 * spec.rows.count,), ENTRY)
        (root,) = root_node(spec.key, spec.rules)
        root[ROWS] = count = spec.rows.write(range(len(self.codes)), 0, entries)
        add_totals(entries[:count], spec.rules, root[TOTALS:])
        features = spec.available(self.codes.shape[1])
        nodes = grow(read_only(self.codes), entries, root, features, spec.rules_for(root), self.most_nodes)
        return None if nodes is None else finished_tree(nodes, spec, self.bins)


class OpenNode(NamedTuple):
    """An open node, with the top of its tree and, if its rows are in scratch space, their places."""

    spec: TreeSpec
    nodes: Array
    node: int
    pieces: list[tuple[int, int, int]]


@dataclass(frozen=True, eq=False)
class GrowSubtree:
    """Gives a table of nodes, or None if it would have more than `most_nodes`."""

    # The codes of all rows, or the scratch folder that `SortRows` filled.
    codes: Array | SharedFolder
    width: int
    most_nodes: int

    def __call__(self, open_node: OpenNode, workspace: Workspace) -> Array | None:
        if isinstance(self.codes, SharedFolder):
            codes, entries = read_sorted(self.codes, open_node.pieces, self.width, workspace)
        else:
            codes, entries = self.codes, _entries_of(open_node, self.codes, workspace)
        features, rules = open_node.spec.available(self.width), open_node.spec.rules_for(open_node.nodes[0])
        return grow(
            read_only(codes), entries, open_node.nodes[open_node.node], features, rules, self.most_nodes
        )


def _entries_of(open_node: OpenNode, codes: Array, workspace: Workspace) -> Array:
    entries, top = workspace.array("entries", (2 * int(open_node.nodes[open_node.node, ROWS]),), ENTRY), 0
    for span in even_parts(range(len(codes)), ROWS_TOGETHER):
        block = codes[span.start : span.stop]
        for _, found in open_node.spec.rows.by_node(
            block, span.start, open_node.nodes, [open_node.node], workspace
        ):
            found["row"] += np.uint64(span.start)
            entries[top : top + len(found)].view(np.uint8)[:] = found.view(np.uint8)
            top += len(found)
    return entries
