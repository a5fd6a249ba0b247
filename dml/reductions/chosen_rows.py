"""Gather some rows."""

from dataclasses import dataclass, field

import numpy as np

from dml.engine.collect import Collect, Pieces
from dml.engine.view import Form
from dml.numerics.arrays import Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class ChosenRows(Collect):
    """The rows with these increasing numbers, from any tiles."""

    rows: Array = field(kw_only=True)

    def fold(self, state: Pieces | None, block: Block) -> Pieces:
        first, last = np.searchsorted(self.rows, (block.rows.start, block.rows.stop)).tolist()
        if first == last:
            return state or {}
        chosen = block.values[self.rows[first:last] - block.row_start]
        return super().fold(state, Block.of(chosen, first, block.column_start, block.workspace))

    def gathered_bytes(self, form: Form) -> int:
        return int(len(self.rows) * form.shape[1] * form.cell_bytes)
