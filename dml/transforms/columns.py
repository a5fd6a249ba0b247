"""Keep some of the columns."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dml.engine.matrix import Matrix
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.naming.facts import Facts


def select_columns(X: Matrix, columns: ArrayLike) -> Matrix:
    """A lazy `X[:, columns]` with its names, in any order and with repeats. Sparse stays sparse.

    Increasing columns are cheapest: their view is tile-local, so any step after it still works from tiles.
    """
    wanted = np.asarray(columns, np.intp)
    for column in wanted[(wanted < 0) | (wanted >= X.shape[1])][:1]:
        raise IndexError(f"Column {column:,} is outside a matrix of {X.shape[1]:,} columns")
    distinct, order = np.unique(wanted, return_inverse=True)
    kept = X if len(distinct) == X.shape[1] else X.then(SelectColumns(distinct))
    return kept if np.array_equal(distinct, wanted) else kept.then(ArrangeColumns(order))


@dataclass(frozen=True, eq=False)
class SelectColumns(Transform):
    """`X[:, columns]` for strictly increasing `columns`. Tiles that hold none of them are not read."""

    columns: Array

    def apply(self, block: Block) -> Block:
        first, last = np.searchsorted(self.columns, (block.columns.start, block.columns.stop)).tolist()
        return block.holding(block.take(self.columns[first:last] - block.column_start), column_start=first)

    def form(self, form: Form) -> Form:
        return form._replace(shape=(form.shape[0], len(self.columns)))

    def names(self, names: Array | None) -> Array | None:
        return None if names is None else names[self.columns]

    def facts(self, facts: Facts) -> Facts:
        return facts.of_columns(self.columns)

    def column_edges(self, edges: Array) -> Array:
        return np.searchsorted(self.columns, edges)

    def columns_needed(self, outputs: Array | None) -> Array:
        return self.columns if outputs is None else self.columns[outputs]


@dataclass(frozen=True, eq=False)
class ArrangeColumns(Transform):
    """`X[:, order]`. Each tile fills its own places and leaves zeros elsewhere, so no row panel is needed."""

    order: Array

    reach = Reach.SUM

    def apply(self, block: Block) -> Block:
        places = np.flatnonzero((self.order >= block.columns.start) & (self.order < block.columns.stop))
        taken = block.holding(block.take(self.order[places] - block.column_start))
        return block.holding(taken.scattered(places, len(self.order)), column_start=0)

    def form(self, form: Form) -> Form:
        return form._replace(shape=(form.shape[0], len(self.order)))

    def names(self, names: Array | None) -> Array | None:
        return None if names is None else names[self.order]

    def facts(self, facts: Facts) -> Facts:
        return facts.of_columns(self.order)

    def columns_needed(self, outputs: Array | None) -> Array:
        return np.unique(self.order if outputs is None else self.order[outputs])


@dataclass(frozen=True, eq=False)
class ScatterColumns(Transform):
    """Undoes `SelectColumns(places)` on a matrix of `width` columns, with zeros in the others."""

    places: Array
    width: int

    reach = Reach.SUM

    def apply(self, block: Block) -> Block:
        return block.holding(block.scattered(self.places[block.columns], self.width), column_start=0)

    def form(self, form: Form) -> Form:
        density = None if form.density is None else form.density * form.shape[1] / self.width
        return Form((form.shape[0], self.width), form.dtype, density)
