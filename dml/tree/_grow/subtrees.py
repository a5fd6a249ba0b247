"""The tasks that grow a whole tree, or the subtree of one node, in a worker's memory."""

import threading
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dml.engine.tasks.planner import even_parts
from dml.numerics.arrays import Array
from dml.numerics.intrinsics import read_only
from dml.storage.row_vectors import StoredVector
from dml.storage.source import Source
from dml.storage.workspace import Workspace
from dml.tree._grow.growing_tree import TreeSpec, finished_tree
from dml.tree._grow.row_state import ROWS_TOGETHER
from dml.tree._grow.tree_nodes import SortedRows
from dml.tree._kernels.bins import Bins
from dml.tree._kernels.growth import grow
from dml.tree._kernels.histograms import ENTRY, add_totals
from dml.tree._kernels.nodes import ROWS, TOTALS, root_node
from dml.tree._kernels.tree import Tree

_loading = threading.Lock()


@dataclass(frozen=True, eq=False)
class GrowTree:
    """A tree of more than `most_nodes` gives None."""

    # In memory, or in scratch space, from where each worker loads them once for all its trees.
    codes: Array | Source
    bins: Bins
    most_nodes: int

    @cached_property
    def _loaded(self) -> Array:
        codes = self.codes
        return read_only(StoredVector(codes, codes.shape)[:] if isinstance(codes, Source) else codes)

    def __call__(self, spec: TreeSpec, workspace: Workspace) -> Tree | None:
        with _loading:
            codes = self._loaded
        entries, count = workspace.array("entries", (2 * spec.rows.count,), ENTRY), 0
        for span in even_parts(range(len(codes)), ROWS_TOGETHER):
            count += spec.rows.write(slice(span.start, span.stop), span.start, entries[count:])
        (root,) = root_node(spec.key, spec.rules)
        root[ROWS] = count
        add_totals(entries[:count], spec.rules, root[TOTALS:])
        features = spec.available(codes.shape[1])
        nodes = grow(codes, entries, root, features, spec.rules_for(root), self.most_nodes)
        return None if nodes is None else finished_tree(nodes, spec, self.bins)


class OpenNode(NamedTuple):
    """An open node, with the top of its tree, and that tree's position among those whose rows were sorted."""

    spec: TreeSpec
    nodes: Array
    tree: int
    node: int


@dataclass(frozen=True, eq=False)
class GrowSubtree:
    """Gives a table of nodes, or None if it would have more than `most_nodes`."""

    codes: Array | SortedRows
    width: int
    most_nodes: int

    def __call__(self, open_node: OpenNode, workspace: Workspace) -> Array | None:
        if isinstance(self.codes, SortedRows):
            shape = int(open_node.nodes[open_node.node, ROWS]), self.width
            codes, entries = self.codes.read(open_node.tree, open_node.node, shape, workspace)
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
