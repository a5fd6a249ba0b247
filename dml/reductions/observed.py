"""Means, variances and ranges of columns that may have missing values."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.engine.reduction import SampleReduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.numerics.arrays import Array, exact_dtype
from dml.reductions.moments import has_rows
from dml.storage.block import Block


class Observed(NamedTuple):
    """Of each column's values that are not NaN. The mean is kept in two parts, as in `Moments`."""

    weight: Array
    shift: Array
    offset: Array
    squares: Array
    low: Array
    high: Array
    missing_weight: Array

    @property
    def mean(self) -> Array:
        """NaN for a column with no values, like `variance`."""
        return np.where(self.weight > 0, self.shift + self.offset, np.nan)

    @property
    def variance(self) -> Array:
        return self.squares / np.where(self.weight > 0, self.weight, np.nan)

    def merged(self, other: "Observed") -> "Observed":
        weight = self.weight + other.weight
        share = other.weight / np.where(weight > 0, weight, 1.0)
        shift = np.where(self.weight > 0, self.shift, other.shift)
        step = (other.shift - shift) + (other.offset - self.offset)
        return Observed(
            weight,
            shift,
            self.offset + step * share,
            self.squares + other.squares + self.weight * share * step * step,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.missing_weight + other.missing_weight,
        )


@dataclass(frozen=True, eq=False)
class ObservedMoments(SampleReduction[Observed]):
    """From any tiles, in memory proportional to the number of columns. Infinity is always refused."""

    sample: Sample = ALL_ROWS
    allow_missing: bool = True

    def fold(self, state: dict[int, Observed] | None, block: Block) -> dict[int, Observed] | None:
        weights = self.sample.weights(block.rows)
        if not has_rows(weights):
            return state
        state, start = state or {}, block.column_start
        part = self._observe(block, np.ones(block.shape[0]) if weights is None else weights)
        state[start] = state[start].merged(part) if start in state else part
        return state

    def _observe(self, block: Block, weights: Array) -> Observed:
        shift, weight, sums, squares, low, high, missing = block.observed_sums(weights)
        if not self.allow_missing and missing.any():
            block.require_finite(weights=weights)
        if not np.isfinite(squares).all():
            block.refuse_infinity(weights)
            column = block.column_start + np.argmin(np.isfinite(squares))
            raise ValueError(f"Column {column:,} is too large to square; rescale it")
        offset = sums / np.where(weight > 0, weight, 1.0)
        squares = np.maximum(squares - sums * offset, 0)
        return Observed(weight, np.where(weight > 0, shift, 0.0), offset, squares, low, high, missing)

    def merge(self, first: dict[int, Observed], second: dict[int, Observed]) -> dict[int, Observed]:
        return first | second | {start: first[start].merged(second[start]) for start in first.keys() & second}

    def finish(self, state: dict[int, Observed]) -> Observed:
        return Observed(*map(np.concatenate, zip(*(state[start] for start in sorted(state)), strict=True)))

    def gathered_bytes(self, form: Form) -> int:
        return 128 * form.shape[1]

    def line_bytes(self, length: int, form: Form) -> float:
        return length * (form.density or 1) * exact_dtype(form.dtype).itemsize
