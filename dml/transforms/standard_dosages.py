"""Impute, centre and scale genotype dosages in one sweep."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array
from dml.numerics.dosages import standardise
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class StandardDosages(Transform):
    """`(X - mean) * factor` as dense `dtype`, and 0 for NaN. Values outside 0 to `ploidy` are refused."""

    mean: Array
    factor: Array
    ploidy: int
    dtype: np.dtype

    def apply(self, block: Block) -> Block:
        # VCF Zarr keeps the calls of a variant together, so the kernel goes by variants.
        variants = np.require(block.dense(self.dtype).T, requirements=["C", "A", "W"])
        out = np.empty_like(variants)
        mean, factor = (values[block.columns].astype(self.dtype) for values in (self.mean, self.factor))
        if standardise(variants, mean, factor, self.dtype.type(self.ploidy), out):
            column, row = np.argwhere((variants < 0) | (variants > self.ploidy))[0]
            raise ValueError(
                f"Row {block.row_start + row:,} holds {variants[column, row]:g}, but dosages lie "
                f"between 0 and ploidy={self.ploidy}. If it marks a missing call, pass it to dml.open as "
                "missing_value"
            )
        return block.holding(out.T)

    def form(self, form: Form) -> Form:
        return Form(form.shape, self.dtype)
