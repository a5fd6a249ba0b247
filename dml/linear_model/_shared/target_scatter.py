"""The scatter of `[X y]`, with the targets as last columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dml.engine.view import Form
from dml.numerics.summaries import Gram
from dml.reductions.moments import Centring, Moments, has_rows
from dml.reductions.scatter import Scatter, SharedSummed, Summed
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues


@dataclass(frozen=True, eq=False)
class TargetScatter(Scatter):
    """For a Gram or a Triangle. A Gram is built in pieces, so that no block is copied to append `targets`."""

    # In float64, of shape (n_rows,) or (n_rows, n_targets). They are shifted before any rounding.
    targets: RowValues = field(kw_only=True)

    def fold(self, state: Any, block: Block) -> Any:
        weights = self.sample.weights(block.rows)
        if not has_rows(weights):
            return state
        targets = block.holding(self.targets[block.rows].reshape(block.shape[0], -1), block.shape[1])
        if not self.summary.additive:
            return super().fold(state, block.holding(np.hstack([block.dense(), targets.values])))
        of_x, of_y, gram, cross, target_gram = state or (
            Centring(block, weights),
            Centring(targets, weights),
            None,
            0,
            0,
        )
        y = of_y.add(targets, weights).copy()
        x = of_x.add(block, weights, self.dtype)
        # Unit targets neither overflow nor vanish in float32.
        scale = np.maximum(np.abs(y).max(axis=0), np.finfo(y.dtype).tiny)
        cross = cross + scale[:, None] * ((y / scale).astype(x.dtype).T @ x)
        return of_x, of_y, self.summary.add(gram, x, block.row_start), cross, target_gram + y.T @ y

    def seal(self, state: Any) -> Summed:
        if not self.summary.additive:
            return state
        of_x, of_y, gram, cross, target_gram = state
        moments = Moments.side_by_side({0: of_x.moments(), 1: of_y.moments()})
        assert isinstance(self.summary, Gram)
        return self.centred(moments, self.summary.bordered(gram, cross, target_gram))

    def finish(self, state: Summed) -> SharedSummed:
        return SharedSummed(*state)

    def state_bytes(self, form: Form) -> int:
        return super().state_bytes(form._replace(shape=(form.shape[0], form.shape[1] + self._width)))

    def line_bytes(self, length: int, form: Form) -> float:
        appended = 0 if self.summary.additive else 8 * length
        return super().line_bytes(length, form) + appended + 40 * self._width

    @property
    def _width(self) -> int:
        return self.targets.size // len(self.targets)
