"""The density of probabilistic PCA (Tipping and Bishop, 1999)."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.storage.block import Block

# Rows are taken a few at a time, because they become dense float64 here, several times over.
_CELLS_AT_ONCE = 65_536


@dataclass(frozen=True, eq=False)
class LogLikelihood(Transform):
    """One column: each row's log-density, with `noise` as the variance across the components."""

    mean: Array
    multipliers: Array
    components: Array
    variances: Array
    noise: float

    reach = Reach.ROWS

    @property
    def held_bytes(self) -> int:
        return self.components.nbytes

    def apply(self, block: Block) -> Block:
        columns = np.count_nonzero(~np.isnan(self.mean))
        across = columns - len(self.components)
        variances = np.maximum(self.variances.astype(FLOAT64), self.noise)
        dtype = result_dtype(block.values.dtype)
        if variances.min() <= 0 or (across and self.noise <= 0):
            return block.holding(np.full((block.shape[0], 1), -np.inf, dtype), 0)
        constant = columns * np.log(2 * np.pi) + np.log(variances).sum() + across * np.log(self.noise or 1.0)
        distances = np.empty(block.shape[0])
        step = max(_CELLS_AT_ONCE // block.shape[1], 1)
        for top in range(block.row_start, block.rows.stop, step):
            part = block.within(range(top, top + step), None)
            assert part is not None
            rows = part.holding(part.dense()).shifted(self.mean).values * self.multipliers
            scores = rows @ self.components.T
            left = np.square(rows - scores @ self.components).sum(axis=1) / self.noise if across else 0.0
            distances[top - block.row_start :][:step] = np.square(scores) @ (1 / variances) + left
        return block.holding((-0.5 * (distances + constant))[:, None].astype(dtype), 0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 1), result_dtype(form.dtype))
