"""Predictions from the lists of `NearestRows`: the neighbours' votes, mean or median."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.neighbors._search.stored_rows import StoredRows
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class _FromNeighbours(Transform):
    """`weights` is "uniform", "distance" or a function of the distances."""

    stored: StoredRows
    k: int
    weights: Any

    reach = Reach.ROWS

    def targets_and_weights(self, block: Block) -> tuple[Array, Array]:
        """The neighbours' targets, and their weights."""
        distances, numbers = block.values[:, ::2], block.values[:, 1::2].astype(np.intp)
        shares = np.ones_like(distances) if self.stored.weights is None else self.stored.weights[numbers]
        if self.stored.repeats is not None:
            # A repeated row takes several of the k places.
            shares = np.diff(np.minimum(shares.cumsum(axis=1), self.k), axis=1, prepend=0)
        if callable(self.weights):
            shares = shares * self.weights(distances)
        elif self.weights == "distance":
            # Relative to the nearest, so that rows at distance zero, if any, take all the weight.
            shares *= np.divide(distances[:, :1], distances, np.ones_like(distances), where=distances > 0)
        totals = shares.sum(axis=1)
        for row in np.flatnonzero(~(np.isfinite(totals) & (totals > 0) & (shares.min(axis=1) >= 0)))[:1]:
            raise ValueError(
                f"The neighbours of row {block.row_start + row:,} have the weights {shares[row]}; "
                "weights must be finite, not negative, and not all zero"
            )
        assert self.stored.targets is not None
        return self.stored.targets[numbers], shares


@dataclass(frozen=True, eq=False)
class NeighbourVotes(_FromNeighbours):
    """Each class's share of the weight."""

    classes: int
    dtype: np.dtype

    def apply(self, block: Block) -> Block:
        codes, shares = self.targets_and_weights(block)
        cells = codes + self.classes * np.arange(len(codes))[:, None]
        votes = np.bincount(cells.ravel(), shares.ravel(), len(codes) * self.classes).reshape(len(codes), -1)
        return block.holding((votes / shares.sum(axis=1, keepdims=True)).astype(self.dtype, copy=False))

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.classes), self.dtype)


@dataclass(frozen=True, eq=False)
class NeighbourAverage(_FromNeighbours):
    """The weighted mean or median of each target."""

    median: bool

    def apply(self, block: Block) -> Block:
        values, shares = self.targets_and_weights(block)
        values = values.reshape(*shares.shape, -1)
        if not self.median:
            return block.holding(np.einsum("ikt,ik->it", values, shares) / shares.sum(axis=1, keepdims=True))
        order = values.argsort(axis=1, kind="stable")
        reached = np.take_along_axis(shares[:, :, None], order, axis=1).cumsum(axis=1)
        # Where the weight splits evenly between two values, the median is midway.
        middle = np.stack(
            [test(2 * reached, reached[:, -1:]).argmax(axis=1) for test in (np.greater_equal, np.greater)], 1
        )
        return block.holding(np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1).mean(axis=1))

    def form(self, form: Form) -> Form:
        assert self.stored.targets is not None
        return Form((form.shape[0], self.stored.targets[0].size), FLOAT64)
