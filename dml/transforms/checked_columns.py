"""Refuse NaN and infinity on the way through."""

from dataclasses import dataclass

from dml.engine.matrix import Matrix
from dml.engine.view import Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.transforms.columns import select_columns


@dataclass(frozen=True, eq=False)
class CheckedColumns(Transform):
    """The same values. Only `columns` must be finite; None means all."""

    columns: Array | None = None

    def apply(self, block: Block) -> Block:
        local = None if self.columns is None else self.columns - block.column_start
        block.require_finite(None if local is None else local[(local >= 0) & (local < block.shape[1])])
        return block


def checked_selection(X: Matrix, columns: Array) -> Matrix:
    """Those columns alone. NaN in them is named by its place in `X`."""
    return select_columns(X.then(CheckedColumns(columns)), columns)
