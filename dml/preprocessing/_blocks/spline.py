"""Replace each column with its B-spline basis."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, exact_dtype, result_dtype
from dml.preprocessing._blocks.splines import EXTRAPOLATIONS, spline_values
from dml.storage.block import Block

_DENSE_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class Splines(Transform):
    # Of shape (n_columns, n_knots + 2 * degree).
    knots: Array
    degree: int
    extrapolation: str
    bias: bool
    allow_missing: bool
    sparse_output: bool

    # Whole rows, so that the engine sizes blocks by the wider output.
    reach = Reach.ROWS

    @property
    def count(self) -> int:
        """The splines of each column, with the one that goes when there is no `bias`."""
        return self.knots.shape[1] - self.degree - 1 - self.degree * (self.extrapolation == "periodic")

    @property
    def kept(self) -> int:
        return self.count - (not self.bias)

    def apply(self, block: Block) -> Block:
        (block.refuse_infinity if self.allow_missing else block.require_finite)()
        values, dtype = block.contiguous(exact_dtype(block.values.dtype)), result_dtype(block.values.dtype)
        if self.extrapolation == "error":
            self._require_inside(values, block.row_start)
        if not self.sparse_output:
            return block.holding(self._dense(values, dtype))
        step = max(_DENSE_CELLS // (len(self.knots) * self.count), 1)
        parts = (self._dense(values[top : top + step], dtype) for top in range(0, len(values), step))
        return block.holding(scipy.sparse.vstack(list(map(scipy.sparse.csr_array, parts)), format="csr"))

    def _dense(self, values: Array, dtype: np.dtype) -> Array:
        out = np.zeros((*values.shape, self.kept), dtype)
        spline_values(
            values, self.knots, self.degree, EXTRAPOLATIONS.index(self.extrapolation), self.count, out
        )
        return out.reshape(len(values), -1)

    def _require_inside(self, values: Array, row_start: int) -> None:
        low, high = self.knots[:, self.degree], self.knots[:, -self.degree - 1]
        for row, column in np.argwhere((values < low) | (values > high))[:1]:
            raise ValueError(
                f"X contains values beyond the limits of the knots: {values[row, column]:g} at row "
                f"{row_start + row:,}, column {column:,} is outside {low[column]:g} to {high[column]:g}"
            )

    def form(self, form: Form) -> Form:
        density = min((self.degree + 1) / self.kept, 1.0) if self.sparse_output else None
        return Form((form.shape[0], len(self.knots) * self.kept), result_dtype(form.dtype), density)
