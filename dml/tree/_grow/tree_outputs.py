"""What trees predict."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, Values, result_dtype
from dml.storage.block import Block
from dml.tree._grow.tree_inputs import dense_pieces, refuse_infinity
from dml.tree._kernels.tree import Tree


def _checked_pieces(block: Block) -> Iterator[tuple[slice, Array]]:
    for span, values in dense_pieces(block):
        refuse_infinity(values, range(block.rows.start, block.rows.stop)[span], 0)
        yield span, values


@dataclass(frozen=True)
class _OfTrees(Transform):
    trees: tuple[Tree, ...]

    reach = Reach.ROWS

    @property
    def held_bytes(self) -> int:
        return sum(tree.nbytes for tree in self.trees)


@dataclass(frozen=True)
class TreeAverage(_OfTrees):
    """The mean value of the leaves that a row falls into."""

    def apply(self, block: Block) -> Block:
        totals = np.zeros((block.shape[0], self.trees[0].value.shape[2]))
        for span, values in _checked_pieces(block):
            for tree in self.trees:
                tree.add_values(tree.leaves(values), totals[span])
        totals /= len(self.trees)
        return block.holding(totals.astype(result_dtype(block.values.dtype), copy=False), column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.trees[0].value.shape[2]), result_dtype(form.dtype))


@dataclass(frozen=True)
class OutOfBagAverage(_OfTrees):
    """The mean over the trees whose bag left a row out. NaN if there are none."""

    bags: tuple[Bootstrap, ...]

    def apply(self, block: Block) -> Block:
        totals, voters = np.zeros((block.shape[0], self.trees[0].value.shape[2])), np.zeros(block.shape[0])
        for span, values in dense_pieces(block):
            for tree, bag in zip(self.trees, self.bags, strict=True):
                left_out = bag.counts(block.row_start + span.start, block.row_start + span.stop) == 0
                rows = np.flatnonzero(left_out)
                tree.add_values(tree.leaves(values, rows), totals[span], rows)
                voters[span] += left_out
        with np.errstate(invalid="ignore"):
            return block.holding(totals / voters[:, None], column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.trees[0].value.shape[2]), np.dtype(np.float64))


@dataclass(frozen=True)
class TreeLeaves(_OfTrees):
    """For each tree, the position of the leaf that a row falls into."""

    def apply(self, block: Block) -> Block:
        leaves = np.empty((block.shape[0], len(self.trees)), np.int64)
        for span, values in _checked_pieces(block):
            for column, tree in enumerate(self.trees):
                leaves[span, column] = tree.leaves(values)
        return block.holding(leaves, column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], len(self.trees)), np.dtype(np.int64))


def _predictions(tree: Tree, classifies: bool) -> Array:
    return tree.value[:, 0].argmax(axis=1).astype(float) if classifies else tree.value[:, 0, 0]


@dataclass(frozen=True)
class TreePredictions(_OfTrees):
    """For each tree, the value of a row's leaf, or the position of its largest class."""

    classifies: bool

    def apply(self, block: Block) -> Block:
        tables = [_predictions(tree, self.classifies) for tree in self.trees]
        predictions = np.empty((len(self.trees), block.shape[0]))
        for span, values in _checked_pieces(block):
            for column, tree in enumerate(self.trees):
                predictions[column, span] = tables[column].take(tree.leaves(values))
        return block.holding(predictions.T, column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], len(self.trees)), np.dtype(np.float64))


@dataclass(frozen=True)
class CodedPrediction(Transform):
    """`TreePredictions` from bin codes, for one tree whose thresholds are codes."""

    tree: Tree
    classifies: bool

    reach = Reach.ROWS

    def of(self, codes: Values) -> Array:
        return _predictions(self.tree, self.classifies).take(self.tree.leaves(codes))

    def apply(self, block: Block) -> Block:
        return block.holding(self.of(block.values)[:, None], column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 1), np.dtype(np.float64))
