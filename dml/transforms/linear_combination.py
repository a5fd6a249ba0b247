"""A weighted sum of some columns, in float64."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT64, Array, all_finite
from dml.numerics.products import multiply
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class LinearCombination(Transform):
    """`X[:, columns] @ weights + offset`, for sorted `columns`. Tiles with none of them are not read.

    Sums are float64, so float32 data far from the origin loses nothing.
    """

    columns: Array
    weights: Array
    offset: Array
    # Refuse NaN and infinity. A solver that will drop some of the rows checks the others itself.
    checked: bool = True

    reach = Reach.SUM

    def apply(self, block: Block) -> Block:
        inside = slice(*np.searchsorted(self.columns, [block.columns.start, block.columns.stop]))
        local, weights = self.columns[inside] - block.column_start, self.weights[inside]
        values = block.array if len(local) == block.shape[1] else block.take(local)
        first = block.columns.start <= self.columns_needed(None)[0] < block.columns.stop
        offset = np.broadcast_to(self.offset, weights.shape[1]) if first else None
        out = block.fresh(FLOAT64, weights.shape[1])
        term = multiply(values, np.ascontiguousarray(weights, FLOAT64), out, offset=offset)
        if self.checked and not all_finite(term):
            block.require_finite(local)
        return block.holding(term, column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.weights.shape[1]), FLOAT64)

    def fusion_key(self) -> Hashable | None:
        return self.checked

    def fused(self, members: Sequence["LinearCombination"]) -> "LinearCombination":
        columns = np.unique(np.concatenate([member.columns_needed(None) for member in members]))
        padded = [np.zeros((len(columns), member.weights.shape[1])) for member in members]
        for weights, member in zip(padded, members, strict=True):
            weights[np.searchsorted(columns, member.columns)] = member.weights
        offsets = [np.broadcast_to(member.offset, member.weights.shape[1]) for member in members]
        return LinearCombination(columns, np.hstack(padded), np.concatenate(offsets), self.checked)

    def columns_needed(self, outputs: Array | None) -> Array:
        # The tile of the first column adds the offset.
        return self.columns if len(self.columns) else np.zeros(1, np.intp)
