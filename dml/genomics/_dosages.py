"""Impute, centre and scale genotype dosages in one sweep."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array
from dml.numerics.dosages import standardise
from dml.storage.block import Block
from dml.storage.naming.facts import Facts


@dataclass(frozen=True, eq=False)
class StandardDosages(Transform):
    """`(X - mean) * factor` as dense `dtype`, and 0 for NaN. Values outside 0 to `ploidy` are refused."""

    mean: Array
    factor: Array
    ploidy: int
    dtype: np.dtype

    def apply(self, block: Block) -> Block:
        values = block.dense(self.dtype)
        # VCF Zarr keeps the calls of a variant together.
        by_variants = values.strides[0] < values.strides[1]
        lines = np.require(values.T if by_variants else values, requirements=["C", "A", "W"])
        out = np.empty_like(lines) if by_variants else block.fresh(self.dtype, block.shape[1])
        mean, factor = (values[block.columns].astype(self.dtype) for values in (self.mean, self.factor))
        if standardise(lines, by_variants, mean, factor, self.dtype.type(self.ploidy), out):
            column, row = np.argwhere((values.T < 0) | (self.ploidy < values.T))[0]
            raise ValueError(
                f"Row {block.row_start + row:,} holds {values[row, column]:g}, but dosages lie "
                f"between 0 and ploidy={self.ploidy}. If it marks a missing call, pass it to dml.open as "
                "missing_value"
            )
        return block.holding(out.T if by_variants else out)

    def form(self, form: Form) -> Form:
        return Form(form.shape, self.dtype)

    def facts(self, facts: Facts) -> Facts:
        """The sign still depends on which allele is counted, but the values are no longer dosages."""
        return Facts(alleles=facts.alleles)
