"""Pearson correlations of the columns with some targets."""

from dataclasses import dataclass

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.linear_model._shared.column_products import ColumnProducts, Products
from dml.numerics.arrays import Array
from dml.storage.block import Block

# Correlations and their column numbers, each of shape (n_targets, count), strongest first.
Strongest = tuple[Array, Array]


def correlations(products: Products) -> Array:
    """Of shape (n_targets, n_columns), for centred unit targets: 0 for a constant column, NaN if missing."""
    values, squares = products.about(centre=True)
    values /= np.sqrt(np.where(squares > 0, squares, np.inf))
    values[:, products.moments.missing] = np.nan
    return np.clip(values, -1.0, 1.0, out=values)


def strongest(values: Array, columns: Array, count: int) -> Strongest:
    """Ties go to the lowest column. Values are rounded so that duplicates tie, whatever their block."""
    columns, sort_keys = np.broadcast_to(columns, values.shape), -np.abs(values).round(12)
    sort_keys[np.isnan(sort_keys)] = 1
    count = min(count, values.shape[1])
    cuts = np.partition(sort_keys, count - 1, axis=1)[:, count - 1]
    order = np.empty((len(values), count), np.intp)
    for row, cut in enumerate(cuts):
        close = np.flatnonzero(sort_keys[row] <= cut)
        order[row] = close[np.lexsort((columns[row, close], sort_keys[row, close]))[:count]]
    return np.take_along_axis(values, order, 1), np.take_along_axis(columns, order, 1)


@dataclass(frozen=True, eq=False)
class StrongestCorrelations(Reduction[Strongest]):
    """From column panels, in memory that does not grow with the number of columns."""

    # Centred, weighted and of unit length, of shape (n_targets, n_rows).
    targets: Array
    count: int
    # Not named `sample`, because the results for disjoint samples do not merge.
    rows: Sample = ALL_ROWS

    panels = Panels.COLUMNS

    def fold(self, state: Strongest | None, block: Block) -> Strongest:
        whole = ColumnProducts(self.targets, self.rows, allow_missing=True)
        values = correlations(whole.finish(whole.seal(whole.fold(None, block))))
        found = strongest(values, block.column_start + np.arange(block.shape[1]), self.count)
        return found if state is None else self.merge(state, found)

    def merge(self, first: Strongest, second: Strongest) -> Strongest:
        return strongest(np.hstack([first[0], second[0]]), np.hstack([first[1], second[1]]), self.count)

    def state_bytes(self, form: Form) -> int:
        return 32 * len(self.targets) * self.count

    def line_bytes(self, length: int, form: Form) -> float:
        return 2 * super().line_bytes(length, form) + 48 * len(self.targets) + 32 * min(length, 64)
