"""Passes over bin codes for the open nodes of growing trees: their histograms, or their rows."""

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
        return 2 * ENTRY.itemsize + 32 + length


# By (frontier, node): for each block that has rows there, the file's number, an offset, and how many.
Pieces = dict[tuple[int, int], list[tuple[int, int, int]]]


@dataclass(frozen=True, eq=False)
class SortRows(Reduction[Pieces]):
    """Writes each block to a scratch file sorted by node, so that a task can read one node's rows alone."""

    frontiers: tuple[Frontier, ...]
    folder: ScratchFolder

    panels = Panels.ROWS

    def fold(self, state: Pieces | None, block: Block) -> Pieces:
        state, codes = state or {}, read_only(block.dense())
        with create_file(self.folder, str(block.row_start)) as file:
            for tree, node, entries in _routed(self.frontiers, block, codes):
                state.setdefault((tree, node), []).append((block.row_start, file.tell(), len(entries)))
                file.write(entries.view(np.uint8).data)
                rows = entries["row"].view(np.int64)
                for span in even_parts(range(len(rows)), max(_COPIED_BYTES // codes.shape[1], 1)):
                    file.write(codes.take(rows[span.start : span.stop], axis=0).reshape(-1).data)
        return state

    def merge(self, first: Pieces, second: Pieces) -> Pieces:
        return {key: first.get(key, []) + second.get(key, []) for key in first | second}

    def line_bytes(self, length: int, form: Form) -> float:
        return 2 * ENTRY.itemsize + 32 + 2 * length


def read_sorted(
    shared: SharedFolder, pieces: list[tuple[int, int, int]], width: int, workspace: Workspace
) -> tuple[Array, Array]:
    """The codes of a node that `SortRows` wrote, and its entries with as many spare for partitioning."""
    count = sum(length for *_, length in pieces)
    codes, entries = (
        workspace.array("codes", (count, width), np.uint8),
        workspace.array("entries", (2 * count,), ENTRY),
    )
    top = 0
    for number, offset, length in pieces:
        with shared.open(str(number)) as file:
            file.seek(offset)
            for part in (entries[top : top + length].view(np.uint8), codes[top : top + length].reshape(-1)):
                if file.readinto(part.data) != len(part):
                    raise OSError(f"The scratch file {shared}/{number} is cut short")
        top += length
    entries["row"][:count] = np.arange(count)
    return codes, entries
