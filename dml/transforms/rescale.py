"""Scale columns, or rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, all_finite, result_dtype
from dml.numerics.row_norms import NORMS, normalise_rows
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
        dtype = result_dtype(block.values.dtype)
        if scipy.sparse.issparse(block.values):
            block = block.holding(block.values.tocsr())
            values, starts = block.stored.astype(dtype, copy=False), block.values.indptr.astype(np.intp)
            out = block.fresh(dtype)
        else:
            values, starts = block.contiguous(dtype), np.arange(block.shape[0] + 1) * block.shape[1]
            out = block.fresh(dtype, block.shape[1])
        if (row := normalise_rows(values.ravel(), starts, NORMS.index(self.norm), out.ravel())) >= 0:
            block.require_finite()
            raise ValueError(f"The norm of row {block.row_start + row:,} overflows; rescale X")
        return block.storing(out)

    def form(self, form: Form) -> Form:
        return form._replace(dtype=result_dtype(form.dtype))

    def names(self, names: Array | None) -> Array | None:
        return names
