"""A method of another library's fitted estimator, applied to whole rows."""

from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, Values, as_dense
from dml.storage.block import Block


def as_foreign_input(values: Values, names: Array | None) -> Any:
    """A data frame where there are names and pandas, since such estimators may choose columns by name.

    They refuse a frame in which a name repeats.
    """
    if (
        names is None
        or len(set(names)) < len(names)
        or scipy.sparse.issparse(values)
        or not find_spec("pandas")
    ):
        return values
    return import_module("pandas").DataFrame(values, columns=names, copy=False)


def as_columns(result: Any) -> Values:
    if scipy.sparse.issparse(result):
        rows = scipy.sparse.csr_array(result, copy=True)
        rows.sum_duplicates()
        return rows
    return np.array(result).reshape(len(result), -1)


@dataclass(frozen=True, eq=False)
class ForeignMethod(Transform):
    """`estimator.method(X)`. With `classes`, labels become their positions among them."""

    estimator: Any
    method: str
    input_names: Array | None
    # Its number of rows is not used.
    output: Form
    classes: Array | None = None

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        # The estimator may keep or change what it is given.
        result = getattr(self.estimator, self.method)(as_foreign_input(block.array.copy(), self.input_names))
        values = as_columns(result)
        if self.classes is not None:
            order = np.argsort(self.classes)
            values = order[np.searchsorted(self.classes, values, sorter=order)]
        values = as_dense(values) if self.output.density is None else scipy.sparse.csr_array(values)
        return block.holding(values.astype(self.output.dtype, copy=False), column_start=0)

    def form(self, form: Form) -> Form:
        return self.output._replace(shape=(form.shape[0], self.output.shape[1]))


@dataclass(frozen=True, eq=False)
class ReplaceRows(Transform):
    """The ascending `rows` become those of `values`, which is sparse if the blocks are."""

    rows: Array
    values: Values

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        first, last = np.searchsorted(self.rows, [block.rows.start, block.rows.stop])
        joined = block.appended(self.values[first:last].astype(block.values.dtype), axis=0)
        order = np.arange(block.shape[0])
        order[self.rows[first:last] - block.row_start] = np.arange(len(order), joined.shape[0])
        return block.holding(joined[order])
