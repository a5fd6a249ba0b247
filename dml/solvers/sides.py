"""A standardised matrix `C` has two cross-products with one spectrum: `C'C` and `CC'`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dml.engine import settings
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Request
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, exact_dtype
from dml.numerics.gram import projected_out
from dml.numerics.summaries import Summary
from dml.reductions.moments import Moments
from dml.reductions.row_products import RowProducts
from dml.reductions.scatter import Scatter, Summed
from dml.reductions.standardising import Standardising

# Below this many multiplications, float64 products cost too little to be worth avoiding.
_WORTH_FLOAT32 = 1e9


@dataclass(frozen=True, eq=False)
class GramSide(ABC):
    """One of the two cross-products of a matrix.

    A pass cannot finish the standardising, because the means and scales are known only at its end. So
    reductions summarise partly standardised blocks, and a linear map, `adjust`, does the rest.
    """

    matrix: Matrix
    sample: Sample = ALL_ROWS
    standardising: Standardising = field(default_factory=Standardising)

    def __str__(self) -> str:
        return f"{self.matrix.shape[1 - self.axis]:,} {'rows' if self.axis else 'columns'}"

    @property
    @abstractmethod
    def axis(self) -> int:
        """The axis that is summed over."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The order of the cross-product."""

    @abstractmethod
    def reduction(self, summary: Summary, dtype: np.dtype) -> Reduction[Summed]: ...

    @abstractmethod
    def adjust(self, vectors: Array, moments: Moments | None) -> Array:
        """Apply the symmetric map to each column. `moments` are needed if `needs_moments`."""

    def adjust_gram(self, gram: Array, moments: Moments) -> Array:
        """Apply the map on both sides. The result may be `gram` itself."""
        return self.adjust(self.adjust(gram, moments).T, moments).T

    @abstractmethod
    def raw_squares(self, summed: Summed) -> Array:
        """The diagonal of the Gram before the correction for the means, which sets its rounding error."""

    @property
    def needs_moments(self) -> bool:
        return False

    def total(self, summed: Summed, summary: Summary) -> Any:
        """The summary's total, ready for `adjust`."""
        return summed.total

    def request(
        self, summary: Summary, dtype: np.dtype, lines: range | None = None, held_bytes: int = 0
    ) -> Request:
        rows, columns = (lines, None) if self.axis == 0 else (None, lines)
        return Request(
            self.matrix, self.reduction(summary, dtype), rows=rows, columns=columns, held_bytes=held_bytes
        )

    def product_dtype(self, width: int) -> np.dtype:
        """The type to try first, for products with `width` multiplications a cell."""
        form = self.matrix.form
        large = form.shape[0] * form.shape[1] * width > _WORTH_FLOAT32
        if forced := settings.forced_route("products", ("float32", "float64")):
            large = forced == "float32"
        # Only centred values are small enough for float32, and sparse ones gain little from it.
        centred = form.density is None and (self.standardising.centre or self.axis == 0)
        return FLOAT32 if large and centred and exact_dtype(form.dtype) == FLOAT32 else FLOAT64

    def answered(self, summed: Summed | None) -> Summed:
        """A pass's result, which is None only if it met no row with a weight."""
        if summed is None:
            raise ValueError("No row has a weight above zero")
        return summed


class FeatureSide(GramSide):
    """`C'C`, from row panels."""

    axis = 0

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    @property
    def needs_moments(self) -> bool:
        return self.standardising.scale

    def reduction(self, summary: Summary, dtype: np.dtype) -> Scatter:
        return Scatter(summary, dtype, self.sample, self.standardising.allow_missing)

    def multipliers(self, moments: Moments | None) -> Array | None:
        how = self.standardising
        return how.multipliers(moments) if how.scale and moments is not None else how.feature_weight

    def adjust(self, vectors: Array, moments: Moments | None) -> Array:
        multipliers = self.multipliers(moments)
        return vectors if multipliers is None else vectors * multipliers[:, None]

    def raw_squares(self, summed: Summed) -> Array:
        return summed.moments.raw_squares * self.standardising.multipliers(summed.moments) ** 2

    def total(self, summed: Summed, summary: Summary) -> Any:
        if self.standardising.centre:
            return summed.total
        # The scatter about zero has one more row than the scatter about the mean.
        return summary.add_row(summed.total.copy(), np.sqrt(summed.moments.weight) * summed.moments.mean)


class RowSide(GramSide):
    """`CC'` over the rows that have a weight, from column panels."""

    axis = 1

    @cached_property
    def mean_direction(self) -> Array:
        """The unit vector that centred columns are orthogonal to."""
        weights = self.sample.weights(slice(0, self.matrix.shape[0]))
        weights = np.ones(self.matrix.shape[0]) if weights is None else weights[weights > 0]
        return np.sqrt(weights / weights.sum())

    @property
    def size(self) -> int:
        return len(self.mean_direction)

    def reduction(self, summary: Summary, dtype: np.dtype) -> RowProducts:
        return RowProducts(summary, self.standardising, dtype, self.sample)

    def adjust(self, vectors: Array, moments: Moments | None) -> Array:
        if not self.standardising.centre:
            return vectors
        return vectors - np.outer(self.mean_direction, self.mean_direction @ vectors)

    def adjust_gram(self, gram: Array, moments: Moments) -> Array:
        return projected_out(gram, self.mean_direction) if self.standardising.centre else gram

    def raw_squares(self, summed: Summed) -> Array:
        return np.diag(summed.total).astype(FLOAT64)
