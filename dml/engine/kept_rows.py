"""Work on some of the rows only, numbered afresh from zero."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dml.engine.collect import Collect
from dml.engine.sample import Sample
from dml.engine.view import Form, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block


def rows_of(sample: Sample, length: int) -> Array:
    """The numbers of the rows that have a weight."""
    weights = sample.weights(slice(0, length))
    return np.arange(length) if weights is None else np.flatnonzero(weights)


@dataclass(frozen=True, eq=False)
class KeepRows(Transform):
    """`X[rows]` for ascending `rows`, so that later steps spend nothing on the others.

    It is the one transform that changes row numbers. Use it in requests that need no staging, not in
    views that reach `to_dask`.
    """

    rows: Array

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
