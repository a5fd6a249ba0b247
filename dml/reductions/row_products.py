"""Products among the rows of a wide matrix, from column panels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dml.engine.lockstep.stacking import Stackable
from dml.engine.reduction import Panels, SampleReduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.summaries import Summary
from dml.reductions.moments import Centring, Moments, has_rows
from dml.reductions.scatter import SharedSummed, Summarising, Summed, summary_line_bytes
from dml.reductions.standardising import Standardising
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class RowProducts(Summarising):
    """A summary of the transpose of `sqrt(w) * X`, standardised, over the rows that have a weight.

    Centring is begun here, for accuracy. The caller ends it by projecting out `sqrt(w)`, which keeps
    sparse blocks sparse.
    """

    summary: Summary
    standardising: Standardising
    dtype: np.dtype = FLOAT64
    sample: Sample = ALL_ROWS

    panels = Panels.COLUMNS

    def fold(self, state: Any, block: Block) -> Any:
        weights = self.sample.weights(block.rows)
        if not has_rows(weights):
            return state
        parts, total = state or (dict[int, Moments](), None)
        values, moments = standardised(
            block if self.summary.additive else block.holding(block.dense()),
            weights,
            self.standardising,
            self.dtype,
        )
        parts[block.column_start] = moments
        return parts, self.summary.add(total, values.T, block.column_start)

    def merge(self, first: Any, second: Any) -> Any:
        return first[0] | second[0], self.summary.combine(first[1], second[1])

    def finish(self, state: Any) -> Summed:
        return SharedSummed(Moments.side_by_side(state[0]), state[1])

    def state_bytes(self, form: Form) -> int:
        return self.summary.nbytes(form.shape[0])

    def gathered_bytes(self, form: Form) -> int:
        # The moments, and the last pass's, which an iterating solver still holds.
        return 64 * form.shape[1]

    def line_bytes(self, length: int, form: Form) -> float:
        # Column slabs of C-ordered tiles are copied once more, and the shift is found from 64 rows.
        return summary_line_bytes(self.summary, self.dtype, length, form) + 32 * min(length, 64)


@dataclass(frozen=True, eq=False)
class RowCombinations(SampleReduction[Array]):
    """`weights.T @ (sqrt(w) * X)`, standardised, where centring requires `weights.T @ sqrt(w) = 0`."""

    weights: Array
    standardising: Standardising
    sample: Sample = ALL_ROWS

    panels = Panels.COLUMNS

    def fold(self, state: dict[int, Array] | None, block: Block) -> dict[int, Array]:
        values, _ = standardised(
            block, self.sample.weights(block.rows), self.standardising, self.weights.dtype
        )
        state = state or {}
        state[block.column_start] = self.weights.T @ values
        return state

    def merge(self, first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
        return first | second

    def finish(self, state: dict[int, Array]) -> Array:
        return np.concatenate([state[start] for start in sorted(state)], axis=1)

    def gathered_bytes(self, form: Form) -> int:
        return self.weights.itemsize * self.weights.shape[1] * form.shape[1]

    def line_bytes(self, length: int, form: Form) -> float:
        return 2 * super().line_bytes(length, form) + 32 * min(length, 64)


@dataclass(frozen=True, eq=False)
class StackedRowCombinations(Stackable[Array], SampleReduction[list[Array]]):
    """`RowCombinations` for each of `questions`, which standardises the block once for them all."""

    questions: tuple[Array, ...]
    standardising: Standardising
    sample: Sample = ALL_ROWS

    panels = Panels.COLUMNS

    @cached_property
    def _joined(self) -> RowCombinations:
        return RowCombinations(np.hstack(self.questions), self.standardising, self.sample)

    def fold(self, state: dict[int, Array] | None, block: Block) -> dict[int, Array]:
        return self._joined.fold(state, block)

    def merge(self, first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
        return self._joined.merge(first, second)

    def finish(self, state: dict[int, Array]) -> list[Array]:
        ends = np.cumsum([weights.shape[1] for weights in self.questions])
        return np.split(self._joined.finish(state), ends[:-1])

    def gathered_bytes(self, form: Form) -> int:
        return self._joined.gathered_bytes(form)

    def line_bytes(self, length: int, form: Form) -> float:
        return self._joined.line_bytes(length, form)


def standardised(
    block: Block, weights: Array | None, how: Standardising, dtype: np.dtype
) -> tuple[Any, Moments]:
    """The weighted rows of whole columns, and their moments. Centred columns are only nearly so."""
    centring = Centring(block, weights, how.allow_missing)
    values = centring.add(block, weights, dtype)
    moments = centring.moments()
    if not how.centre:
        values = block.shifted(np.zeros(block.shape[1]), weights, values.dtype).values
    if how.scale or how.feature_weight is not None:
        multipliers = how.multipliers(moments).astype(values.dtype)
        columns = block.holding(values, column_start=0)
        np.multiply(columns.stored, columns.beside_stored(multipliers), out=columns.stored)
    return values, moments
