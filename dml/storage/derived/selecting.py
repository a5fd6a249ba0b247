"""Take rows or columns of a source, as near to the stored chunks as possible."""

from itertools import pairwise

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.derived.stacked import Stacked
from dml.storage.derived.taken_rows import GatheredRows, SelectedRows, TakenRows, tallest_tile
from dml.storage.derived.wrappers import Transposed, is_free_to_load, transposed
from dml.storage.row_vectors import RowValues, RowVector
from dml.storage.source import Source


def take(source: Source, positions: RowValues, axis: int) -> Source:
    """The rows or columns at `positions`, which are in range and at least one, in any order. Reads nothing.

    A selection goes beneath those before it and into the parts of a stack, so that a scratch copy of
    these holds only what is wanted.
    """
    if isinstance(positions, RowVector):
        # Lazy positions are rows, and ascend.
        return SelectedRows(source, positions)
    if len(positions) == source.shape[axis] and np.array_equal(positions, np.arange(len(positions))):
        return source
    if isinstance(source, Transposed):
        return transposed(take(source.inner, positions, 1 - axis))
    if isinstance(source, TakenRows) and axis == 0:
        return take(source.inner, source.rows[positions], 0)
    if isinstance(source, GatheredRows) and not is_free_to_load(source.inner):
        return GatheredRows(take(source.inner, positions, 1), source.rows)
    if isinstance(source, Stacked):
        if axis != source.axis:
            if _ascend(positions):
                return source.with_inputs([take(part, positions, axis) for part in source.parts])
        elif _ascend(positions):
            bounds = pairwise(np.searchsorted(positions, source.starts))
            parts = zip(source.parts, source.starts, bounds, strict=False)
            return source.with_inputs(
                [take(part, positions[a:b] - start, axis) for part, start, (a, b) in parts if b > a]
            )
        distinct, positions = np.unique(positions, return_inverse=True)
        source = take(source, distinct, axis)
    return transposed(_rows(transposed(source), positions)) if axis else _rows(source, positions)


def _rows(source: Source, rows: Array) -> Source:
    if (rows[1:] < rows[:-1]).any():
        return GatheredRows(source, rows)
    # Many repeats could make a tile of any size.
    tallest = np.diff(np.searchsorted(rows, source.edges[0])).max()
    return SelectedRows(source, rows) if tallest <= 2 * tallest_tile(source) else GatheredRows(source, rows)


def _ascend(positions: Array) -> bool:
    return bool((positions[1:] > positions[:-1]).all())
