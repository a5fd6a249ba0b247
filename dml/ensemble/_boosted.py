"""Combine the predictions of boosted members, which stand side by side in columns."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block


@dataclass(frozen=True)
class SammeScores(Transform):
    """A member adds its share to the class that it predicts, and takes it evenly from the other classes.

    Two classes give one column: the second's score less the first's.
    """

    shares: Array
    classes: int
    dtype: np.dtype
    factor: float = 1.0

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        chosen = block.dense()
        if self.classes <= 2:
            scores = 4 * (chosen @ self.shares)[:, None] - 2
        else:
            votes, starts = np.zeros(len(chosen) * self.classes), np.arange(len(chosen)) * self.classes
            for share, column in zip(self.shares, chosen.T, strict=True):
                votes[starts + column.astype(np.intp)] += share
            scores = (votes.reshape(-1, self.classes) * self.classes - 1) / (self.classes - 1)
        return block.holding((self.factor * scores).astype(self.dtype), column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.classes if self.classes > 2 else 1), self.dtype)


@dataclass(frozen=True)
class WeightedMedian(Transform):
    """The least prediction with half of the shares at or below it."""

    shares: Array
    dtype: np.dtype

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        predictions = np.ascontiguousarray(block.dense())
        order = predictions.argsort(axis=1)
        below = self.shares[order].cumsum(axis=1)
        middle = np.take_along_axis(order, (below >= below[:, -1:] / 2).argmax(axis=1, keepdims=True), axis=1)
        return block.holding(
            np.take_along_axis(predictions, middle, axis=1).astype(self.dtype), column_start=0
        )

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 1), self.dtype)
