"""Add a number to each column."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class Offset(Transform):
    """`X + offset`, added in float64 and then rounded to `dtype`."""

    offset: Array
    dtype: np.dtype

    def apply(self, block: Block) -> Block:
        out = block.fresh(self.dtype, block.shape[1])
        return block.holding(np.add(block.dense(), self.offset[block.columns], out=out, casting="same_kind"))

    def form(self, form: Form) -> Form:
        return Form(form.shape, self.dtype)
