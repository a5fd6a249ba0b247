"""Which column is largest in each row."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.storage.block import Block


@dataclass(frozen=True)
class BestColumn(Transform):
    """One column of positions. Ties go to the first."""

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        return block.holding(block.dense().argmax(axis=1).astype(np.int32)[:, None], column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 1), np.dtype(np.int32))


@dataclass(frozen=True)
class IsPositive(BestColumn):
    """The better of two classes, from one column that holds the log odds of the second."""

    def apply(self, block: Block) -> Block:
        return block.holding((block.dense() > 0).astype(np.int32), column_start=0)
