"""Weighted means and variances of the columns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dml.engine.reduction import SampleReduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values
from dml.storage.block import Block, NonFiniteError

# Sums of squares outside this range would overflow or underflow in float32 products.
_FLOAT32_SQUARES = 1e-22, 1e30


@dataclass(frozen=True, eq=False)
class Moments:
    """Of some rows. The mean is `shift + offset`, kept in two parts so that a large mean loses no digits.

    A column that is missing in all these rows has a NaN mean and zeros elsewhere.
    """

    # How many rows have a weight, the sum of the weights and of their squares, and one such row.
    rows: int
    weight: float
    squared_weight: float
    some_row: int
    column_start: int
    shift: Array
    offset: Array
    # The weighted sums of squares about the mean.
    squares: Array
    # Those of the values that were multiplied, which were only roughly centred. They set the rounding error.
    raw_squares: Array

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def missing(self) -> Array:
        return np.isnan(self.shift)

    @property
    def degrees_of_freedom(self) -> float:
        """`rows - 1`, generalised: counts act as repeated rows, and weights below one as relative."""
        return self.weight - min(1.0, self.squared_weight / self.weight)

    def require_missing_alike(self, other: "Moments") -> None:
        """Refuse a column that is missing in only one of the two sets of rows."""
        for column in np.flatnonzero(self.missing != other.missing)[:1]:
            row = self.some_row if self.missing[column] else other.some_row
            raise NonFiniteError(np.nan, row, self.column_start + int(column))

    def merged(self, other: "Moments") -> tuple["Moments", Array]:
        """The moments of both sets of rows, and the one row that their different means add to the scatter."""
        self.require_missing_alike(other)
        weight = self.weight + other.weight
        step = np.nan_to_num(other.shift - self.shift) + (other.offset - self.offset)
        row = step * np.sqrt(self.weight * other.weight / weight)
        merged = Moments(
            self.rows + other.rows,
            weight,
            self.squared_weight + other.squared_weight,
            self.some_row,
            self.column_start,
            self.shift,
            self.offset + step * (other.weight / weight),
            self.squares + other.squares + row**2,
            self.raw_squares + other.raw_squares + row**2,
        )
        return merged, row

    @staticmethod
    def side_by_side(parts: "dict[int, Moments]") -> "Moments":
        """Join the moments of neighbouring columns, keyed by their first column."""
        ordered = [parts[start] for start in sorted(parts)]
        first = ordered[0]
        names = "shift", "offset", "squares", "raw_squares"
        joined = (np.concatenate([getattr(part, name) for part in ordered]) for name in names)
        return Moments(
            first.rows, first.weight, first.squared_weight, first.some_row, first.column_start, *joined
        )


class Centring:
    """Brings one task's blocks near zero with one shift, and keeps the sums that finish the centring."""

    def __init__(self, block: Block, weights: Array | None, allow_missing: bool = False) -> None:
        """With `allow_missing`, a column may be NaN in every row."""
        self._some_row = block.row_start + (0 if weights is None else int(np.argmax(weights > 0)))
        self._column_start = block.column_start
        self._shift = block.shift_near_mean(weights)
        if not allow_missing:
            self._shift = np.nan_to_num(self._shift)
        self._missing = np.flatnonzero(np.isnan(self._shift))
        self._rows, self._weight, self._squared_weight = 0, 0.0, 0.0
        self._sums, self._squares = np.zeros(block.shape[1]), np.zeros(block.shape[1])

    def add(self, block: Block, weights: Array | None, dtype: DTypeLike = FLOAT64) -> Values:
        """The block's shifted, weighted rows, in `dtype` or, if that cannot hold their products, float64."""
        if len(self._missing):
            self._require_still_missing(block, weights)
        values, weight, sums, squares = block.shifted(self._shift, weights, dtype)
        least, most = _FLOAT32_SQUARES
        if dtype == FLOAT32 and (squares.max() > most or ((squares > 0) & (squares < least)).any()):
            values = block.shifted(self._shift, weights, FLOAT64).values
        self._rows += values.shape[0]
        self._weight += weight
        self._squared_weight += weight if weights is None else float(weights @ weights)
        self._sums += sums
        self._squares += squares
        return values

    def moments(self) -> Moments:
        offset = self._sums / self._weight
        squares = np.maximum(self._squares - self._sums * offset, 0)
        counts = self._rows, self._weight, self._squared_weight, self._some_row, self._column_start
        return Moments(*counts, self._shift, offset, squares, self._squares)

    def _require_still_missing(self, block: Block, weights: Array | None) -> None:
        present = ~np.isnan(block.holding(block.values[:, self._missing]).dense())
        present = (present if weights is None else present[weights > 0]).any(axis=0)
        if present.any():
            raise NonFiniteError(np.nan, self._some_row, self._column_start + int(self._missing[present][0]))


def has_rows(weights: Array | None) -> bool:
    return weights is None or bool(weights.any())


@dataclass(frozen=True, eq=False)
class ColumnMoments(SampleReduction[Moments]):
    """From any tiles, in memory proportional to the number of columns."""

    sample: Sample = ALL_ROWS
    allow_missing: bool = False

    def fold(self, state: dict[int, Centring] | None, block: Block) -> dict[int, Centring] | None:
        weights = self.sample.weights(block.rows)
        if has_rows(weights):
            state = state or {}
            if block.column_start not in state:
                state[block.column_start] = Centring(block, weights, self.allow_missing)
            state[block.column_start].add(block, weights, FLOAT32)
        return state

    def seal(self, state: dict[int, Centring]) -> dict[int, Moments]:
        return {start: centring.moments() for start, centring in state.items()}

    def merge(self, first: dict[int, Moments], second: dict[int, Moments]) -> dict[int, Moments]:
        return (
            first | second | {start: first[start].merged(second[start])[0] for start in first.keys() & second}
        )

    def finish(self, state: dict[int, Moments]) -> Moments:
        return Moments.side_by_side(state)

    def gathered_bytes(self, form: Form) -> int:
        return 64 * form.shape[1]
