"""Products with the Gram of centred columns, once their means are known."""

from dataclasses import dataclass

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.sample import Sample
from dml.engine.view import Form
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.numerics.arrays import Array
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class NormalProducts(Reduction[Array]):
    """`vectors @ A.T @ diag(w) @ A`, where `A` has those `columns`. The values must be known to be finite."""

    columns: StandardisedColumns
    vectors: Array
    # Not named `sample`: folds have vectors of their own, and share nothing but the read.
    rows: Sample

    panels = Panels.ROWS

    def fold(self, state: Array | None, block: Block) -> Array | None:
        weights = self.rows.weights(block.rows)
        weights = np.ones(block.shape[0]) if weights is None else weights
        if not len(kept := weights[weights > 0, None]):
            return state
        design = self.columns.design(block, weights)
        total = design.sweep(self.vectors, lambda part, scores: scores * kept[part], None)
        return total if state is None else np.add(state, total, out=total)

    def merge(self, first: Array, second: Array) -> Array:
        return first + second

    def state_bytes(self, form: Form) -> int:
        return self.vectors.nbytes

    def fold_bytes(self, form: Form) -> int:
        return 3 * self.vectors.nbytes

    def line_bytes(self, length: int, form: Form) -> float:
        return (0 if form.density is None else 32 * form.density * length) + 16 * len(self.vectors) + 40
