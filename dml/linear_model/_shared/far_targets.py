"""Whether some target lies so far out that it would drown the other rows' products in float32."""

from weakref import WeakKeyDictionary

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import at_rows, over_rows
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues, RowVector

# That is this many times as far out as a typical one, for each root of the number of rows.
_FAR_TARGET = 100
# Every fold asks, and finding out reads a lazy vector.
_found: WeakKeyDictionary[RowVector, bool] = WeakKeyDictionary()


def has_far_target(X: Matrix, targets: RowValues) -> bool:
    """`targets` has shape (n_rows,) or (n_rows, n_targets)."""
    if not isinstance(targets, RowVector):
        return _is_far(X, targets)
    if targets not in _found:
        _found[targets] = _is_far(X, targets)
    return _found[targets]


def _is_far(X: Matrix, targets: RowValues) -> bool:
    rows = np.arange(0, len(targets), 1 + len(targets) // 256)
    steps = np.abs(np.diff(at_rows(X, targets, rows).reshape(len(rows), -1), axis=0)).T
    if not steps.any():
        return False
    typical = np.array([np.median(each[each > 0]) if each.any() else np.inf for each in steps])
    if isinstance(targets, RowVector):
        highest = over_rows(X, _highest, targets, merge=_higher)
    else:
        highest = _highest(slice(None), targets)
    return bool((highest.sum(axis=0) > _FAR_TARGET * len(targets) ** 0.5 * typical).any())


def _highest(rows: slice, targets: RowValues) -> Array:
    """Of the targets and of their negatives, which add up to their range."""
    values = targets[rows]
    return np.array([values.max(axis=0), -values.min(axis=0)])


def _higher(first: Array, second: Array) -> Array:
    return np.maximum(first, second)
