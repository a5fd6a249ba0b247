"""Work on some of the rows only, numbered afresh from zero."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dml.engine.collect import Collect
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import is_long, over_rows
from dml.engine.sample import Sample
from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.row_vectors import PiecedVector, RowValues, piece_rows
from dml.storage.source import regular_edges


def rows_of(sample: Sample, length: int) -> Array:
    """The numbers of the rows that have a weight."""
    weights = sample.weights(slice(0, length))
    return np.arange(length) if weights is None else np.flatnonzero(weights)


def kept_rows(X: Matrix, sample: Sample) -> RowValues:
    """`rows_of`, but lazy if they are long."""
    return KeptRows.of(X, sample) if is_long(X) else rows_of(sample, X.shape[0])


@dataclass(eq=False)
class KeptRows(PiecedVector):
    """The numbers of the rows that have a weight. Piece `i` has those of `spans[i]:spans[i + 1]`."""

    sample: Sample
    spans: Array
    edges: Array

    def __post_init__(self) -> None:
        self.shape, self.dtype = (int(self.edges[-1]),), np.dtype(np.int64)

    @staticmethod
    def of(X: Matrix, sample: Sample) -> "KeptRows":
        # With the edges of the tiles among them, planning a pass need not make any piece.
        spans = np.union1d(regular_edges(X.shape[0], piece_rows(X.shape[0])), X.source.edges[0])
        return KeptRows(sample, spans, np.cumsum([0, *over_rows(X, _counts, sample, spans)]))

    def _load_piece(self, number: int) -> Array:
        start, stop = self.spans[number : number + 2].tolist()
        weights = self.sample.weights(slice(start, stop))
        return np.arange(start, stop) if weights is None else start + np.flatnonzero(weights)

    def searchsorted(self, rows: Any, side: str = "left", sorter: None = None) -> Array:
        """How many are below each of `rows`. `numpy.searchsorted` calls this."""
        assert side == "left"
        numbers = np.searchsorted(self.spans, rows, "right") - 1
        found = self.edges[numbers]
        for place in np.flatnonzero(self.spans[numbers] != rows):
            found[place] += self._piece(numbers[place]).searchsorted(rows[place])
        return found


def _counts(rows: slice, sample: Sample, spans: Array) -> list[int]:
    edges, weights = spans[(spans >= rows.start) & (spans <= rows.stop)], sample.weights(rows)
    counts = np.diff(edges) if weights is None else np.add.reduceat(weights > 0, edges[:-1] - rows.start)
    return counts.tolist()


@dataclass(frozen=True, eq=False)
class KeepRows(Transform):
    """`X[rows]` for ascending `rows`, so that later steps spend nothing on the others.

    It is the one transform that changes row numbers. Use it in requests that need no staging, not in
    views that reach `to_dask`.
    """

    rows: RowValues

    def apply(self, block: Block) -> Block:
        first, last = np.searchsorted(self.rows, (block.rows.start, block.rows.stop)).tolist()
        local = self.rows[first:last] - block.row_start
        unbroken = last > first and (np.diff(local) == 1).all()
        values = block.values[local[0] : local[-1] + 1] if unbroken else block.values[local]
        return Block.of(values, first, block.column_start, block.workspace)

    def form(self, form: Form) -> Form:
        return form._replace(shape=(len(self.rows), form.shape[1]))


@dataclass(frozen=True, eq=False)
class CollectRows(Collect):
    """`X[rows]` for ascending `rows`, from any tiles."""

    rows: Array = field(kw_only=True)

    def fold(self, state: Any, block: Block) -> Any:
        kept = KeepRows(self.rows).apply(block)
        return super().fold(state, kept) if kept.shape[0] else state

    def gathered_bytes(self, form: Form) -> int:
        return KeepRows(self.rows).form(form).nbytes
