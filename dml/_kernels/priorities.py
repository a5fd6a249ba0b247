"""Priority sampling (Duffield, Lund and Thorup, 2007): a draw that favours far rows, and stands for all.

    priority = weight * max(square / mean square, 1) / uniform

A row's square is its squared residual, score or distance from the bulk, since a few far rows can decide a
fit. A draw takes the highest priorities, so a larger draw holds a smaller one. Each drawn row is weighted by
the inverse of its chance, which keeps sums unbiased.

The mean square is known only after the pass. Until then the leaders under either side of the `max` are kept,
so memory follows the size of the draw and not the number of rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dml.engine.reduction import Panels, Reduction, merge_states
from dml.engine.sample import Sample
from dml.engine.view import Form
from dml.numerics.arrays import Array
from dml.numerics.hashing import random_uniform
from dml.storage.block import Block


class Draw(NamedTuple):
    rows: Array
    weights: Array
    # The chance that each of them had.
    chances: Array

    def in_order(self) -> "Draw":
        order = np.argsort(self.rows)
        return Draw(self.rows[order], self.weights[order], self.chances[order])


@dataclass(frozen=True, eq=False)
class Priorities:
    """The rows that can be in a draw of up to `most`."""

    most: int
    seed: int
    rows: Array
    weights: Array
    squares: Array
    # Over all the rows: the sum of the weights, and of the weighted squares.
    totals: Array

    @staticmethod
    def of(most: int, seed: int, weights: Array, squares: Array, first_row: int = 0) -> "Priorities":
        rows = np.flatnonzero(weights)
        weights, squares = weights[rows], squares[rows]
        totals = np.array([weights.sum(), weights @ squares])
        return Priorities(most, seed, first_row + rows, weights, squares, totals)._pruned()

    def merged(self, other: "Priorities") -> "Priorities":
        pairs = (self.rows, other.rows), (self.weights, other.weights), (self.squares, other.squares)
        rows, weights, squares = map(np.concatenate, pairs)
        return Priorities(self.most, self.seed, rows, weights, squares, self.totals + other.totals)._pruned()

    def draw(self, count: int) -> Draw:
        """The highest priority first."""
        needs = self.weights * np.maximum(self.squares / (self.totals[1] / self.totals[0] or 1.0), 1)
        priorities = self._priorities(needs)
        order = np.argsort(-priorities, kind="stable")
        chosen, chances = order[:count], np.ones(min(count, len(order)))
        if len(order) > count:
            chances = np.minimum(needs[chosen] / priorities[order[count]], 1)
        return Draw(self.rows[chosen], self.weights[chosen] / chances, chances)

    def added_to(self, rows: Array) -> Array:
        """`most` increasing row numbers that include `rows`."""
        new = np.setdiff1d(self.draw(self.most).rows, rows, assume_unique=True)
        return np.union1d(rows, new[: self.most - len(rows)])

    def _priorities(self, needs: Array) -> Array:
        return needs / (1 - random_uniform(self.seed, self.rows))

    def _pruned(self) -> "Priorities":
        """One more is kept than can be drawn, because it sets the chances of the others."""
        if len(self.rows) <= (count := self.most + 1):
            return self
        even, far = self._priorities(self.weights), self._priorities(self.weights * self.squares)
        kept = even >= np.partition(even, -count)[-count]
        kept |= (far >= np.partition(far, -count)[-count]) & (far > 0)
        return replace(self, rows=self.rows[kept], weights=self.weights[kept], squares=self.squares[kept])


@dataclass(frozen=True, eq=False)
class FindPriorities(Reduction[Priorities]):
    """Of a view whose last column holds the rows' squares."""

    sample: Sample
    most: int
    seed: int

    panels = Panels.ROWS

    def fold(self, state: Priorities | None, block: Block) -> Priorities:
        weights = self.sample.weights(block.rows)
        weights = np.ones(block.shape[0]) if weights is None else weights
        found = Priorities.of(self.most, self.seed, weights, block.values[:, -1], block.row_start)
        return merge_states(self, state, found)

    def merge(self, first: Priorities, second: Priorities) -> Priorities:
        return first.merged(second)

    def state_bytes(self, form: Form) -> int:
        return 48 * (self.most + 1)

    def line_bytes(self, length: int, form: Form) -> float:
        return 96
