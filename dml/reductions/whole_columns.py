"""Any statistic of whole columns, such as a median."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from dml.engine.reduction import Panels, Reduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.numerics.arrays import Array, Values, exact_dtype
from dml.numerics.distributions import Column
from dml.storage.block import Block


def columns_of(values: Values, weights: Array | None) -> Iterator[Column]:
    """Each column of a dense or sparse block, whose rows all have a weight."""
    if not scipy.sparse.issparse(values):
        yield from (Column(column, weights) for column in np.ascontiguousarray(values.T))
        return
    values, weights = values.tocsc(), np.ones(values.shape[0]) if weights is None else weights
    total = weights.sum()
    for start, stop in zip(values.indptr[:-1], values.indptr[1:], strict=True):
        data, shares = values.data[start:stop], weights[values.indices[start:stop]]
        if len(data) < len(weights):
            data, shares = np.append(data, data.dtype.type(0)), np.append(shares, total - shares.sum())
        yield Column(data, shares)


def weighted_rows(block: Block, sample: Sample) -> tuple[Values, Array | None]:
    """The rows that have a weight, and their weights unless these are all one."""
    weights = sample.weights(block.rows)
    if weights is None:
        return block.array, None
    kept = np.flatnonzero(weights)
    return block.array[kept], None if (weights[kept] == 1).all() else weights[kept]


@dataclass(frozen=True, eq=False)
class WholeColumns(Reduction[Array]):
    """Shape (n_columns, width), from `statistic(values, weights, first_column)` on panels of columns.

    The statistic sees floating-point values of the rows that have a weight.
    """

    statistic: Callable[[Values, Array | None, int], Array]
    width: int = 1
    # Not named `sample`, because results for parts of the rows do not merge.
    rows: Sample = ALL_ROWS
    allow_missing: bool = False

    panels = Panels.COLUMNS

    def fold(self, state: dict[int, Array] | None, block: Block) -> dict[int, Array]:
        check = block.refuse_infinity if self.allow_missing else block.require_finite
        check(weights=self.rows.weights(block.rows))
        values, weights = weighted_rows(block, self.rows)
        found = self.statistic(
            values.astype(exact_dtype(values.dtype), copy=False), weights, block.column_start
        )
        state = state or {}
        state[block.column_start] = np.reshape(found, (block.shape[1], self.width))
        return state

    def merge(self, first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
        return first | second

    def finish(self, state: dict[int, Array]) -> Array:
        return np.concatenate([state[start] for start in sorted(state)])

    def state_bytes(self, form: Form) -> int:
        # Sorting one column, with its weights.
        return 48 * form.shape[0]

    def gathered_bytes(self, form: Form) -> int:
        return 8 * self.width * form.shape[1]

    def fold_bytes(self, form: Form) -> int:
        return 0

    def line_bytes(self, length: int, form: Form) -> float:
        return length * (16 if form.density is None else 40 * form.density)


@dataclass(frozen=True, eq=False)
class EachColumn:
    """A statistic for `WholeColumns`: `function(column, *arguments)`."""

    function: Callable[..., Array | float]
    arguments: tuple = ()

    def __call__(self, values: Values, weights: Array | None, first_column: int) -> Array:
        return np.array([self.function(column, *self.arguments) for column in columns_of(values, weights)])
