"""Passes over bin codes for the open nodes of growing trees: their histograms, or their rows."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.tasks.planner import even_parts
from dml.engine.view import Form
from dml.numerics.arrays import Array
from dml.numerics.intrinsics import read_only
from dml.storage.block import Block
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.scratch.folder import ScratchFolder, create_file
from dml.storage.workspace import Workspace
from dml.tree._grow.tree_rows import TreeRows
from dml.tree._kernels.histograms import BINS, ENTRY, accumulate
from dml.tree._kernels.nodes import SQUARED_ERROR, Rules

_COPIED_BYTES = 1_000_000
# For each row of a block: its entry and a spare, the arrays that those are made from, and lazy vectors' rows.
_ROUTING_BYTES = 2 * ENTRY.itemsize + 32 + 24
_PLACE = np.dtype([("offset", np.int64), ("count", np.int64)])


class Frontier(NamedTuple):
    """The `wanted` leaves of one growing tree, each with its features to histogram (none for `SortRows`)."""

    rows: TreeRows
    rules: Rules
    nodes: Array
    wanted: dict[int, Array]


class NodeHistograms(NamedTuple):
    # Features x bins x (the channels, then a count of rows).
    cells: Array
    # The least and the greatest target.
    extremes: Array


def histogram_bytes(features: int, rules: Rules) -> int:
    return 8 * features * BINS * (rules.channels + 1)


def _routed(frontiers: tuple[Frontier, ...], block: Block, codes: Array) -> Iterator[tuple[int, int, Array]]:
    for tree, (rows, _, nodes, wanted) in enumerate(frontiers):
        for node, entries in rows.by_node(codes, block.row_start, nodes, wanted, block.workspace):
            yield tree, node, entries


Histograms = dict[tuple[int, int], NodeHistograms]


@dataclass(frozen=True, eq=False)
class LevelHistograms(Reduction[Histograms]):
    """The histograms of each wanted node that has rows, by (frontier, node)."""

    frontiers: tuple[Frontier, ...]

    panels = Panels.ROWS

    def fold(self, state: Histograms | None, block: Block) -> Histograms:
        state, codes = state or {}, read_only(block.dense())
        for tree, node, entries in _routed(self.frontiers, block, codes):
            rules, features = self.frontiers[tree].rules, self.frontiers[tree].wanted[node]
            if (tree, node) not in state:
                cells = np.zeros((len(features), BINS, rules.channels + 1))
                state[tree, node] = NodeHistograms(cells, np.array([np.inf, -np.inf]))
            cells, extremes = state[tree, node]
            accumulate(codes, entries, 0, len(entries), features.astype(np.uint64), rules, cells)
            if rules.criterion == SQUARED_ERROR and not extremes[0] < extremes[1]:
                extremes[:] = (
                    min(extremes[0], entries["target"].min()),
                    max(extremes[1], entries["target"].max()),
                )
        return state

    def merge(self, first: Histograms, second: Histograms) -> Histograms:
        merged = first | second
        for key in first.keys() & second:
            (cells, ours), (more, theirs) = first[key], second[key]
            merged[key] = NodeHistograms(
                cells + more, np.array([min(ours[0], theirs[0]), max(ours[1], theirs[1])])
            )
        return merged

    def state_bytes(self, form: Form) -> int:
        return sum(histogram_bytes(sum(map(len, one.wanted.values())), one.rules) for one in self.frontiers)

    def line_bytes(self, length: int, form: Form) -> float:
        return _ROUTING_BYTES + length


def wanted_nodes(frontiers: tuple[Frontier, ...]) -> dict[tuple[int, int], int]:
    """A number for each wanted (frontier, node)."""
    pairs = ((tree, node) for tree, frontier in enumerate(frontiers) for node in frontier.wanted)
    return {pair: number for number, pair in enumerate(pairs)}


@dataclass(frozen=True, eq=False)
class SortRows(Reduction[list[int]]):
    """Writes each block to a scratch file sorted by node, so that a task can read one node's rows alone.

    It gives the blocks' first rows, which name the files. A file ends with the offset and the count of each
    node's rows: for all files together, those would grow as the square of the rows.
    """

    frontiers: tuple[Frontier, ...]
    folder: ScratchFolder

    panels = Panels.ROWS

    def fold(self, state: list[int] | None, block: Block) -> list[int]:
        codes, numbers = read_only(block.dense()), wanted_nodes(self.frontiers)
        places = np.zeros(len(numbers), _PLACE)
        with create_file(self.folder, str(block.row_start)) as file:
            for tree, node, entries in _routed(self.frontiers, block, codes):
                places[numbers[tree, node]] = file.tell(), len(entries)
                file.write(entries.view(np.uint8).data)
                rows = entries["row"].view(np.int64)
                for span in even_parts(range(len(rows)), max(_COPIED_BYTES // codes.shape[1], 1)):
                    file.write(codes.take(rows[span.start : span.stop], axis=0).reshape(-1).data)
            file.write(places.tobytes())
        return [*(state or ()), block.row_start]

    def merge(self, first: list[int], second: list[int]) -> list[int]:
        return first + second

    def line_bytes(self, length: int, form: Form) -> float:
        return _ROUTING_BYTES + 2 * length


class SortedRows(NamedTuple):
    """The files that `SortRows` wrote, and the `wanted_nodes` of its frontiers."""

    folder: SharedFolder
    starts: list[int]
    numbers: dict[tuple[int, int], int]

    def read(self, tree: int, node: int, shape: tuple[int, int], workspace: Workspace) -> tuple[Array, Array]:
        """The node's codes, of that shape, and its entries with as many spare for partitioning."""
        codes, count = workspace.array("codes", shape, np.uint8), shape[0]
        entries, place, top = workspace.array("entries", (2 * count,), ENTRY), np.empty(1, _PLACE), 0
        damaged = OSError(f"A file in the scratch folder {self.folder} is cut short")
        for start in self.starts:
            with self.folder.open(str(start)) as file:
                end = file.seek(0, os.SEEK_END) - len(self.numbers) * _PLACE.itemsize
                file.seek(max(end, 0) + self.numbers[tree, node] * _PLACE.itemsize)
                file.readinto(place.view(np.uint8).data)
                offset, length = place[0].tolist()
                if min(offset, length) < 0 or offset + length * (ENTRY.itemsize + shape[1]) > end:
                    raise damaged
                file.seek(offset)
                for part in (entries[top : top + length].view(np.uint8), codes[top : top + length].ravel()):
                    file.readinto(part.data)
            top += length
        if top != count:
            raise damaged
        entries["row"][:count] = np.arange(count)
        return codes, entries
