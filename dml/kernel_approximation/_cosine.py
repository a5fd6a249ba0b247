"""Random Fourier features (Rahimi and Recht, 2007), for `RBFSampler`.

    exp(-gamma |x - x'|**2) ~ f(x) . f(x'),    f(x) = sqrt(2 / m) cos(x @ W + b)

`W` has `m` columns of normal numbers with variance `2 gamma`, and `b` is uniform between 0 and `2 pi`. The
features are computed a block at a time, and only `W` and `b` are held.
"""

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
        # A large mean would cost the angles their digits, so its part is added to the phases in float64.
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
