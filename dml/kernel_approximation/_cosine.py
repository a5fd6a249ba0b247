"""Random Fourier features."""

from dataclasses import dataclass

import numpy as np

from dml._kernels.elementwise import cosine_in_place
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class CosineFeatures(Transform):
    """`sqrt(2 / width) * cos(X @ weights + phases)`, in the type of `weights`."""

    weights: Array
    phases: Array

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        # The rows' distance from the origin goes into the phases, in float64.
        shift = np.nan_to_num(block.shift_near_mean())
        angles = block.product(self.weights, shift)
        moved = np.flatnonzero(shift)
        cosine_in_place(
            angles, self.phases + shift[moved] @ self.weights[moved], (2 / len(self.phases)) ** 0.5
        )
        return block.holding(angles, column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], len(self.phases)), self.weights.dtype)

    @property
    def held_bytes(self) -> int:
        return self.weights.nbytes

    def apply_bytes(self, form: Form) -> int:
        return 0 if form.density is not None else 3 * self.weights.nbytes
