"""The standardised columns that an iterative fit works in."""

from dataclasses import dataclass

import numpy as np

from dml.linear_model._shared.design import Design
from dml.numerics.arrays import Array
from dml.reductions.moments import Moments
from dml.storage.block import Block

# A sparse column whose mean is this many deviations from zero is shifted before any product.
_FAR = 30


@dataclass(frozen=True, eq=False)
class StandardisedColumns:
    """The coordinates of a fit: `(X - shift - centre) * multipliers`, then ones if there is an intercept."""

    centre: Array
    multipliers: Array
    intercept: bool
    # For sparse columns that are too far from zero to be centred after a product.
    shift: Array | None = None

    @property
    def width(self) -> int:
        return len(self.centre) + self.intercept

    @property
    def origin(self) -> Array:
        return self.centre if self.shift is None else self.centre + self.shift

    def select(self, columns: Array) -> "StandardisedColumns":
        shift = None if self.shift is None else self.shift[columns]
        return StandardisedColumns(self.centre[columns], self.multipliers[columns], self.intercept, shift)

    def design(self, block: Block, weights: Array) -> Design:
        values, rows = block.values, np.flatnonzero(weights)
        if self.shift is not None:
            values, rows = block.shifted(self.shift, np.sign(weights)).values, np.arange(len(rows))
        return Design.of(values, rows, self.centre, self.multipliers, self.intercept)


def standard_columns(moments: Moments, intercept: bool, sparse: bool) -> StandardisedColumns:
    mean = moments.mean
    variances = moments.squares / moments.weight + (0.0 if intercept else mean**2)
    multipliers = np.where(variances > 0, variances, 1.0) ** -0.5
    centre = mean if intercept else np.zeros(len(mean))
    far = centre**2 > _FAR**2 * variances
    if sparse and far.any():
        return StandardisedColumns(centre * ~far, multipliers, intercept, centre * far)
    return StandardisedColumns(centre, multipliers, intercept)
