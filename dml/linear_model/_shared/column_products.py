"""The products of every centred column with a few vectors, from any tiles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dml.engine.reduction import SampleReduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.numerics.arrays import FLOAT64, Array
from dml.reductions.moments import Centring, Moments, has_rows
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues, RowVector


class Products(NamedTuple):
    moments: Moments
    # Of shape (n_vectors, n_columns): `vectors @ (sqrt(w) * (X - moments.shift))`, and `vectors @ sqrt(w)`.
    shifted: Array
    totals: Array

    def about(self, centre: bool) -> tuple[Array, Array]:
        """The products and the columns' squared lengths, about the means or about zero."""
        moments = self.moments
        if centre:
            return self.shifted - np.outer(self.totals, moments.offset), moments.squares
        squares = moments.squares + moments.weight * moments.mean**2
        return self.shifted + np.outer(self.totals, moments.shift), squares


@dataclass(frozen=True, eq=False)
class ColumnProducts(SampleReduction[Products]):
    """In float64, with the columns' moments. `vectors` has shape (n_vectors, n_rows).

    A `RowVector` has its rows first, as always.
    """

    vectors: RowValues
    sample: Sample = ALL_ROWS
    # Whether several tasks see the same columns, and so each hold a state for them.
    row_tiles: bool = True
    # Whether a column may be NaN in every row.
    allow_missing: bool = False

    def fold(self, state: Any, block: Block) -> Any:
        weights = self.sample.weights(block.rows)
        if not has_rows(weights):
            return state
        state, vectors = state or {}, self._vectors_in(block.rows)
        if weights is not None:
            vectors = vectors[:, weights > 0]
        totals = vectors.sum(axis=1) if weights is None else vectors @ np.sqrt(weights[weights > 0])
        if block.column_start not in state:
            state[block.column_start] = [Centring(block, weights, self.allow_missing), 0.0, 0.0]
        part = state[block.column_start]
        part[1] += vectors @ part[0].add(block, weights, FLOAT64)
        part[2] += totals
        return state

    def _vectors_in(self, rows: slice) -> Array:
        return self.vectors[rows].T if isinstance(self.vectors, RowVector) else self.vectors[:, rows]

    @property
    def _count(self) -> int:
        return self.vectors.shape[isinstance(self.vectors, RowVector)]

    def seal(self, state: Any) -> dict[int, Products]:
        return {start: Products(centring.moments(), *sums) for start, (centring, *sums) in state.items()}

    def merge(self, first: dict[int, Products], second: dict[int, Products]) -> dict[int, Products]:
        return first | second | {key: _merged(first[key], second[key]) for key in first.keys() & second}

    def finish(self, state: dict[int, Products]) -> Products:
        parts = [state[start] for start in sorted(state)]
        moments = Moments.side_by_side({start: part.moments for start, part in state.items()})
        return Products(moments, np.concatenate([part.shifted for part in parts], axis=1), parts[0].totals)

    def state_bytes(self, form: Form) -> int:
        return self.row_tiles * 8 * (self._count + 4) * form.shape[1]

    def gathered_bytes(self, form: Form) -> int:
        return (not self.row_tiles) * 8 * (self._count + 4) * form.shape[1]


def _merged(first: Products, second: Products) -> Products:
    shifted = np.outer(second.totals, second.moments.shift - first.moments.shift)
    shifted += first.shifted
    shifted += second.shifted
    return Products(first.moments.merged(second.moments)[0], shifted, first.totals + second.totals)
