"""Grow trees on one binning, in any amount of memory.

Nodes are split level by level, from histogram passes that all trees share, until a node's rows fit in one
task; that task then finishes it depth first. Both stages use one split finder on exact sums, with draws keyed
by the node's path, so where one gives way to the other does not change the tree.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dml.engine.requests.calls import Calls
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import Array
from dml.tree._grow.binning import Binned, scratch_folder
from dml.tree._grow.growing_tree import Sapling, Seed
from dml.tree._grow.room import Room, table_bytes, too_many_nodes
from dml.tree._grow.subtrees import Bud, GrowSubtree, GrowTree
from dml.tree._grow.tree_nodes import Frontier, LevelHistograms, Pieces, SortRows, histogram_bytes
from dml.tree._kernels.growth import most_possible_nodes
from dml.tree._kernels.histograms import ENTRY
from dml.tree._kernels.nodes import DEPTH, ROWS
from dml.tree._kernels.tree import Tree

# Rows x features below which one tree is not worth sharing between threads.
_CELLS_TO_SHARE = 2_000_000
# Rows sorted by node take up to this many times the codes' size in scratch space, or one tree's worth.
SORTED_COPIES = 4
# A pass keeps several copies of its histograms: one in each task, and some that wait to be merged.
_HISTOGRAM_COPIES = 8
SHALLOW = 3
_NO_FEATURES = np.zeros(0, np.uint64)


def grow_trees(
    data: Binned, seeds: Sequence[Seed], room: Room, in_model: int | None = None
) -> Solver[list[Tree]]:
    """One tree for each seed. `in_model` is the number of trees that `room` was made for, if that is more."""
    return (yield from _Growth(data, room, in_model or len(seeds)).trees(seeds))


def node_group_bytes(room: Room) -> int:
    """The size of the histograms that one pass gathers."""
    return room.working_bytes // (_HISTOGRAM_COPIES + 2 * room.threads)


class _Growth:
    def __init__(self, data: Binned, room: Room, in_model: int) -> None:
        self.data, self.room, self.in_model = data, room, in_model
        self.height, self.width = data.original.shape
        self.held = room.held_bytes + room.model_bytes
        self.task_rows, self.trees_together = room.task_rows, 1

    def trees(self, seeds: Sequence[Seed]) -> Solver[list[Tree]]:
        data, room, rows = self.data, self.room, max(seed.rows.count for seed in seeds)
        worth_sharing = rows * min(seeds[0].rules.max_features, self.width) >= _CELLS_TO_SHARE
        if len(seeds) < room.threads and worth_sharing:
            self.task_rows = min(self.task_rows, 3 * rows * len(seeds) // (4 * room.threads))
        if data.resident is not None and rows <= self.task_rows:
            whole = GrowTree(data.resident, data.bins, room.most_nodes)
            # Small trees are mostly Python, which threads only slow down.
            at_once = room.threads if rows > 256 else 1
            return (yield from self._spread(Calls(whole, seeds, at_once, here=len(seeds) == 1)))
        self.trees_together = len(seeds)
        saplings = [Sapling(seed, self.width) for seed in seeds]
        while wanted := self._next_level(saplings):
            yield from self._split(wanted)
        trees: list[Tree] = []
        for batch in self._batches(saplings):
            trees += yield from self._finish(batch)
        return trees

    def _spread(self, calls: Calls) -> Solver[list[Any]]:
        codes = 0 if self.data.resident is None else self.data.resident.nbytes
        results = yield from ask(self.data.original, calls, held_bytes=self.held + codes)
        if any(result is None for result in results):
            raise too_many_nodes(self.room, self.in_model)
        return results

    def _needs_a_pass(self, sapling: Sapling, node: int) -> bool:
        rules, rows = sapling.seed.rules, sapling.nodes[node, ROWS]
        # Few passes finish a shallow tree, for less than it takes to hand its rows to tasks.
        widest = 2 ** min(rules.max_depth - 1, 40) * histogram_bytes(
            min(rules.max_features, self.width), rules
        )
        shallow = rules.max_depth <= SHALLOW and widest * self.trees_together <= node_group_bytes(self.room)
        return node == 0 or rows > self.task_rows or shallow or sapling.open[node] is not None

    def _next_level(self, saplings: list[Sapling]) -> dict[Sapling, dict[int, Array]]:
        """The large nodes, and their features, as far as one pass has room for their histograms."""
        wanted: dict[Sapling, dict[int, Array]] = {}
        left = node_group_bytes(self.room)
        for sapling in saplings:
            each = histogram_bytes(1, sapling.seed.rules)
            for node in [node for node in sapling.open if self._needs_a_pass(sapling, node)]:
                if wanted and left < each * min(sapling.seed.rules.max_features, self.width):
                    return wanted
                features = sapling.next_features(node, max(left // each, 1))
                wanted.setdefault(sapling, {})[node] = features
                left -= each * len(features)
        return wanted

    def _split(self, wanted: dict[Sapling, dict[int, Array]]) -> Solver[None]:
        frontiers = tuple(_frontier(sapling, nodes) for sapling, nodes in wanted.items())
        found = yield from self.data.reduce(LevelHistograms(frontiers), self.held)
        for position, (sapling, nodes) in enumerate(wanted.items()):
            for node, features in nodes.items():
                sapling.consider(node, features, found[position, node])
            sapling.close_hopeless()

    def _batches(self, saplings: list[Sapling]) -> Iterator[list[Sapling]]:
        """Trees whose rows are sorted into scratch space by one pass. Empties `saplings`."""
        while saplings:
            batch, left = [], SORTED_COPIES * self.height * (self.width + ENTRY.itemsize)
            while saplings and (left > 0 or self.data.resident is not None):
                batch.append(saplings.pop(0))
                left -= batch[-1].nodes[list(batch[-1].open), ROWS].sum() * (self.width + ENTRY.itemsize)
            yield batch

    def _finish(self, batch: list[Sapling]) -> Solver[list[Tree]]:
        """Grow the subtree of every open node."""
        trees: dict[int, Tree] = {}
        with scratch_folder() as folder:
            pieces: Pieces = {}
            if self.data.resident is None and any(sapling.open for sapling in batch):
                folder.create()
                frontiers = tuple(_frontier(one, dict.fromkeys(one.open, _NO_FEATURES)) for one in batch)
                pieces = yield from self.data.reduce(SortRows(frontiers, folder), self.held)
            codes = folder.shared if self.data.resident is None else self.data.resident
            task = GrowSubtree(codes, self.width, self.room.most_nodes)
            for wave in self._waves(batch):
                tops = {tree: batch[tree].nodes.copy() for tree, _ in wave}
                buds = [
                    Bud(batch[tree].seed, tops[tree], node, pieces.get((tree, node), []))
                    for tree, node in wave
                ]
                here = self.data.resident is not None and len(batch) == 1 < self.in_model
                subtrees = yield from self._spread(Calls(task, buds, self.room.threads, here))
                for tree, node in wave:
                    if not self._graft(batch[tree], node, subtrees.pop(0)):
                        trees[tree] = batch[tree].finish(self.data.bins)
        return [trees.get(tree) or batch[tree].finish(self.data.bins) for tree in range(len(batch))]

    def _graft(self, sapling: Sapling, node: int, subtree: Array) -> bool:
        sapling.graft(node, subtree)
        if sapling.size > self.room.most_nodes:
            raise too_many_nodes(self.room, self.in_model)
        return bool(sapling.open)

    def _waves(self, batch: list[Sapling]) -> Iterator[list[tuple[int, int]]]:
        """Open nodes, largest first within a tree, as many together as their tables surely have room."""
        wave: list[tuple[int, int]] = []
        left = room = self.room.working_bytes // 5
        for tree, sapling in enumerate(batch):
            rules = sapling.seed.rules
            for node in sorted(sapling.open, key=sapling.nodes[:, ROWS].__getitem__, reverse=True):
                size = most_possible_nodes(
                    int(sapling.nodes[node, ROWS]), int(sapling.nodes[node, DEPTH]), rules
                )
                needed = min(size, self.room.most_nodes) * table_bytes(rules) // 2
                if needed > left and len(wave) >= self.room.threads:
                    yield wave
                    wave, left = [], room
                wave.append((tree, node))
                left -= needed
        if wave:
            yield wave


def _frontier(sapling: Sapling, wanted: dict[int, Array]) -> Frontier:
    # A copy, because a resumed fit may repeat the pass after the tree has grown.
    return Frontier(sapling.seed.rows, sapling.seed.rules, sapling.nodes.copy(), wanted)
