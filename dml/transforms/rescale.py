"""Scale columns, or rows."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, all_finite, result_dtype
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class ScaleColumns(Transform):
    """`(X - centre) / scale`, where either may be None. NaN stays. Sparse blocks take no centre."""

    centre: Array | None
    scale: Array | None

    def apply(self, block: Block) -> Block:
        values = block.stored
        out = block.fresh(result_dtype(values.dtype))
        if self.centre is not None:
            centre = block.beside_stored(self.centre)
            rounded = centre.astype(out.dtype)
            values = np.subtract(values, rounded, out=out)
            if out.dtype != centre.dtype:
                # The rest of the centre, so that a large mean costs no digits.
                out -= (centre - rounded).astype(out.dtype)
        if self.scale is not None:
            values = np.divide(values, block.beside_stored(self.scale).astype(out.dtype, copy=False), out=out)
        if values is not out:
            out[...] = values
        if not all_finite(out):
            block.refuse_infinity()
        return block.storing(out)

    def form(self, form: Form) -> Form:
        return form._replace(dtype=result_dtype(form.dtype))


@dataclass(frozen=True)
class NormaliseRows(Transform):
    """Each row over its `norm`, one of `NORMS`. Rows of zeros stay."""

    norm: str

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        return block.normalised_rows(self.norm, result_dtype(block.values.dtype))

    def form(self, form: Form) -> Form:
        return form._replace(dtype=result_dtype(form.dtype))

    def names(self, names: Array | None) -> Array | None:
        return names
