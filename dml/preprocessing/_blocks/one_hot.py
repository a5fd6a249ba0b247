"""Replace each column with indicators of its categories, and back."""

import warnings
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array
from dml.preprocessing._blocks.lookup import find_levels
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class OneHot(Transform):
    # As `find_levels` takes them, in int64 or float64.
    levels: Array
    starts: Array
    # The output column of each level, and of each input column's unknown values; -1 for none.
    outputs: Array
    unknown_outputs: Array
    # "error", "warn" or "ignore".
    on_unknown: str
    width: int
    dtype: np.dtype
    sparse_output: bool
    # What each column's values stand for, if they are codes of text.
    texts: list[Array] | None = None

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        block.refuse_infinity()
        values = block.contiguous(np.float64 if block.values.dtype.kind == "f" else np.int64)
        found = find_levels(values, self.levels, self.starts)
        index = scipy.sparse.get_index_dtype(maxval=max(found.size, self.width))
        outputs, unknown = self.outputs.astype(index).take(found), found < 0
        if unknown.any():
            row, column = divmod(int(unknown.argmax()), block.shape[1])
            self._report(values[row, column].item(), block.row_start + row, column)
            np.copyto(outputs, self.unknown_outputs, where=unknown)
        present, counts = outputs >= 0, np.full(block.shape[0], block.shape[1])
        if not present.all():
            outputs, counts = outputs[present], np.count_nonzero(present, axis=1)
        parts = (
            np.ones(outputs.size, self.dtype),
            outputs.ravel(),
            np.append(0, counts.cumsum()).astype(index),
        )
        ones = scipy.sparse.csr_array(parts, shape=(block.shape[0], self.width))
        return block.holding(ones if self.sparse_output else ones.toarray())

    def _report(self, value: Any, row: int, column: int) -> None:
        value = value if self.texts is None else self.texts[column].item(value)
        message = f"Found unknown categories, first {value!r} at row {row:,}, column {column:,}"
        if self.on_unknown == "error":
            raise ValueError(f'{message}; list it in categories, or set handle_unknown="ignore"')
        if self.on_unknown == "warn":
            warnings.warn(f"{message}; they count as infrequent, or else give zeros", stacklevel=2)

    def form(self, form: Form) -> Form:
        density = min(form.shape[1] / self.width, 1.0) if self.sparse_output else None
        return Form((form.shape[0], self.width), self.dtype, density)


@dataclass(frozen=True, eq=False)
class HotColumns(Transform):
    """For each span of columns between `edges`, the position of its largest value; -1 if all are zero."""

    edges: Array

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        block.require_finite()
        values = block.by_columns()
        positions = np.full((block.shape[0], len(self.edges) - 1), -1, np.int32)
        for column, (start, stop) in enumerate(pairwise(self.edges)):
            if stop > start:
                span = values[:, start:stop]
                positions[:, column] = np.where((span != 0).sum(axis=1) > 0, span.argmax(axis=1), -1)
        return block.holding(positions)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], len(self.edges) - 1), np.dtype(np.int32))
