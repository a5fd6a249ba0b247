"""Combine the answers of an ensemble's members, which stand side by side and are equally wide."""

from dataclasses import dataclass

import numpy as np

from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class Average(Transform):
    """The mean over the members, by `weights`; or with `std`, their standard deviation."""

    weights: Array
    dtype: np.dtype = FLOAT64
    std: bool = False

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        answers = block.dense(FLOAT64).reshape(block.shape[0], len(self.weights), -1)
        # Dividing last keeps ties between whole votes exact.
        result = np.einsum("imk,m->ik", answers, self.weights) / self.weights.sum()
        if self.std:
            squares = np.square(answers - result[:, None])
            result = np.sqrt(np.einsum("imk,m->ik", squares, self.weights) / self.weights.sum())
        return block.holding(result.astype(self.dtype, copy=False), column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], form.shape[1] // len(self.weights)), self.dtype)


@dataclass(frozen=True, eq=False)
class AverageOutOfBag(Transform):
    """The mean over the members whose bag left a row out. NaN if there are none."""

    bags: tuple[Bootstrap, ...]

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        answers = block.dense(FLOAT64).reshape(block.shape[0], len(self.bags), -1)
        left_out = np.array([bag.out_of_bag.weights(block.rows) for bag in self.bags])
        with np.errstate(invalid="ignore"):
            means = np.einsum("imk,mi->ik", answers, left_out) / left_out.sum(axis=0)[:, None]
        return block.holding(means, column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], form.shape[1] // len(self.bags)), FLOAT64)


@dataclass(frozen=True, eq=False)
class Lookup(Transform):
    """The row of `table` at each position in a single column."""

    table: Array

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        return block.holding(self.table[block.dense()[:, 0]], column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.table.shape[1]), self.table.dtype)
