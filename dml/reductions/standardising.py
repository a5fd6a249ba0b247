"""How columns are prepared for products."""

from dataclasses import dataclass

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.reductions.moments import Moments


@dataclass(frozen=True, eq=False)
class Standardising:
    """What is done to each column before products: centring, unit variance, then a multiplier."""

    centre: bool = True
    scale: bool = False
    feature_weight: Array | None = None
    # Columns that are NaN in every row count as zeros.
    allow_missing: bool = False

    def deviations(self, moments: Moments) -> Array:
        """Standard deviations, with 1 for constant columns."""
        variances = moments.squares / max(moments.degrees_of_freedom, np.finfo(FLOAT64).tiny)
        return np.sqrt(np.where(moments.squares > 0, variances, 1.0))

    def multipliers(self, moments: Moments) -> Array:
        columns = slice(moments.column_start, moments.column_start + len(moments.shift))
        weights = np.ones(len(moments.shift)) if self.feature_weight is None else self.feature_weight[columns]
        return weights / self.deviations(moments) if self.scale else weights

    def squares(self, moments: Moments) -> Array:
        """Each standardised column's weighted sum of squares."""
        about_zero = 0.0 if self.centre else moments.weight * np.nan_to_num(moments.mean) ** 2
        return (moments.squares + about_zero) * self.multipliers(moments) ** 2
