"""Multiply by a matrix on the right."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class Product(Transform):
    """`(X - centre) @ right`, in the type of `right`. Columns whose centre is NaN are left out."""

    right: Array
    centre: Array | None = None

    reach = Reach.SUM

    def apply(self, block: Block) -> Block:
        centre = None if self.centre is None else self.centre[block.columns]
        return block.holding(block.product(self.right[block.columns], centre), column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.right.shape[1]), self.right.dtype)

    def fusion_key(self) -> Hashable | None:
        if not isinstance(self.right, np.ndarray):
            return None
        return self.right.dtype, None if self.centre is None else self.centre.tobytes()

    def fused(self, members: Sequence["Product"]) -> "Product":
        return Product(np.hstack([member.right for member in members]), self.centre)
