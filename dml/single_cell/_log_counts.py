"""The logarithm of counts, after giving each row the same total."""

from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Transform
from dml.numerics.arrays import FLOAT64
from dml.storage.block import Block
from dml.storage.naming.facts import Facts
from dml.transforms.rescale import NormaliseRows

# A whole number above the first is a raw count. The exponential of the second can barely be squared.
_SUSPECT, _LARGEST = 30, 300


@dataclass(frozen=True)
class Counts(Transform):
    """The same values, if none is negative."""

    def apply(self, block: Block) -> Block:
        if block.stored.min(initial=0) < 0:
            rows, columns = (block.array < 0).nonzero()
            raise ValueError(
                f"Negative values in data: row {block.row_start + rows[0]:,}, column "
                f"{block.column_start + columns[0]:,} is {block.array[rows[0], columns[0]]:g}. "
                "Pass the raw counts, which may be in a layer"
            )
        return block


@dataclass(frozen=True)
class LogCounts(NormaliseRows):
    """`log1p(total * row / norm(row))`, for rows with no negative value."""

    total: float

    def apply(self, block: Block) -> Block:
        shares = super().apply(Counts().apply(block))
        # These values are new, and nobody else holds them yet.
        values = shares.stored
        values *= self.total
        np.log1p(values, out=values)
        return shares

    def facts(self, facts: Facts) -> Facts:
        return Facts(is_logged=True)


@dataclass(frozen=True)
class Unlogged(Transform):
    """`expm1(X)` in float64. Values too large to be logarithms of counts are refused."""

    def apply(self, block: Block) -> Block:
        values = block.stored.astype(FLOAT64)
        largest = values.max(initial=0)
        if largest > _LARGEST or (largest > _SUSPECT and largest.is_integer()):
            block.require_finite()
            raise ValueError(
                f"X holds {largest:g}, which is too large for the logarithm of a count. "
                "Put LogNormalizer (--log-normalize) first"
            )
        return block.storing(np.expm1(values, out=values))

    def form(self, form: Form) -> Form:
        return form._replace(dtype=FLOAT64)
