"""Blocks as the tree kernels take them, and their bin codes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dml.engine.tasks.planner import even_parts
from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array, exact_dtype
from dml.numerics.intrinsics import read_only
from dml.storage.block import Block, NonFiniteError
from dml.tree._kernels.bins import Bins

# Sparse blocks are made dense this many cells at a time.
PIECE_CELLS = 500_000


def dense_pieces(block: Block) -> Iterator[tuple[slice, Array]]:
    """Spans of the block's own rows, with their values as C-ordered floats."""
    for span in even_parts(range(block.rows.start, block.rows.stop), max(PIECE_CELLS // block.shape[1], 1)):
        piece = block.within(span, None)
        assert piece is not None
        values = read_only(piece.dense(exact_dtype(block.values.dtype)))
        yield slice(span.start - block.row_start, span.stop - block.row_start), values


def refuse_infinity(values: Array, rows: Array | range, column_start: int) -> None:
    """`rows` are the global numbers of the rows of `values`."""
    infinite = np.isinf(values)
    if infinite.any():
        row, column = np.argwhere(infinite)[0].tolist()
        raise NonFiniteError(float(values[row, column]), int(rows[row]), column_start + column)


@dataclass(frozen=True)
class BinCodes(Transform):
    """The number of each value's bin, as a dense byte."""

    bins: Bins

    def apply(self, block: Block) -> Block:
        codes = np.empty(block.shape, np.uint8)
        for span, values in dense_pieces(block):
            self.bins.encode(values, block.column_start, codes[span])
        return block.holding(codes)

    def form(self, form: Form) -> Form:
        return Form(form.shape, np.dtype(np.uint8))
