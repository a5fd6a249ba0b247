"""The members' out-of-fold predictions, arrays or lazy, as the input of a final model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import stored
from dml.engine.sample import Sample, weights_in
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.memory import MemorySource
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector, piece_rows, width_of
from dml.storage.source import Reading, Source, Tile, regular_edges


def as_columns(values: RowValues, method: str, classes: Array | None, sample: Sample) -> RowVector:
    """One member's columns, from what its `method` gave. `classes` are a classifier's."""
    # Two probabilities add up to 1, so the first is redundant.
    first = int(method == "predict_proba" and width_of(values) == 2)
    arguments = values, first, classes if method == "predict" else None, sample
    return DerivedVector((len(values), width_of(values) - first), FLOAT64, _columns, arguments)


def _columns(rows: slice, values: RowValues, first: int, classes: Array | None, sample: Sample) -> Array:
    own = values[rows]
    if classes is not None:
        # Rows of weight zero may hold any label, and get position 0.
        own = np.searchsorted(classes, np.where(weights_in(rows, sample) > 0, own, classes[:1]))
    return own.reshape(len(own), -1)[:, first:]


def joined(columns: Sequence[RowVector], X: Matrix, in_scratch: bool) -> RowValues:
    """`hstack(columns)`."""
    whole = DerivedVector((X.shape[0], sum(map(width_of, columns))), FLOAT64, _joined, (columns,))
    return stored(whole, X) if in_scratch else whole[:]


def _joined(rows: slice, columns: Sequence[RowVector]) -> Array:
    return np.hstack([part[rows] for part in columns])


def as_input(values: RowValues) -> Matrix:
    return Matrix(_LazyPredictions(values) if isinstance(values, RowVector) else _Predictions(values))


class _Predictions(MemorySource):
    counted = False


class _LazyPredictions(Source):
    counted, is_raw = False, True

    def __init__(self, values: RowVector) -> None:
        length, width = values.shape
        self._values, self.dtype = values, values.dtype
        self.edges = regular_edges(length, piece_rows(length, width)), np.array([0, width])

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [self._values[slice(*self.edges[0][row : row + 2].tolist())] for row, _ in tiles]

    def identity(self) -> Any:
        return self._values
