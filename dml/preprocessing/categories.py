"""The categories of one column, and tables that hold text."""

from collections import Counter
from typing import Any

import numpy as np

from dml.numerics.arrays import Array

INFREQUENT = "infrequent_sklearn"


def text_columns(X: Any) -> list[Array] | None:
    """The columns of an in-memory table, unless it is all numbers."""
    if hasattr(X, "iloc") and not hasattr(X, "dask") and X.ndim == 2:
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes):
            return None
        return [X.iloc[:, column].to_numpy() for column in range(X.shape[1])]
    if isinstance(X, list | tuple | np.ndarray) and np.asarray(X).dtype.kind in "OSUT":
        table = np.asarray(X, dtype=object)
        if table.ndim != 2:
            raise ValueError(
                f"Expected a 2D array, got {table.ndim}D. Reshape your data with reshape(-1, 1)."
            )
        return list(table.T)
    return None


def key(value: Any) -> Any:
    """`value`, or the one NaN object for any value that is not equal to itself, so that lookups find it."""
    equal = value == value
    return value if isinstance(equal, bool | np.bool_) and equal else np.nan


def count_text(column: Array, number: int) -> tuple[Array, Array]:
    """The sorted distinct values, with None and then NaN last, and their counts."""
    counts: Counter[Any] = Counter()
    try:
        for value, count in Counter(column.tolist()).items():
            counts[key(value)] += count
        missing = [value for value in (None, np.nan) if value in counts]
        values = sorted(value for value in counts if value is not None and value is not np.nan) + missing
    except TypeError:
        kinds = sorted({type(value).__name__ for value in column})
        raise TypeError(
            f"The argument must be uniformly strings or numbers in each column; column {number} has {kinds}"
        ) from None
    return np.fromiter(values, column.dtype, len(values)), np.array([counts[value] for value in values])


def positions_in(categories: Array, values: Array) -> Array:
    """Where each value is among the categories, or -1."""
    places, listed = {key(value): place for place, value in enumerate(categories.tolist())}, values.tolist()
    found = {value: places.get(key(value), -1) for value in set(listed)}
    return np.fromiter(map(found.__getitem__, listed), np.int64, len(listed))


def infrequent(counts: Array, min_frequency: float | None, max_categories: int | None) -> Array:
    """A mask of the categories that share one column."""
    least = min_frequency or 0
    rare = counts < (least * counts.sum() if 0 < least < 1 else least)
    if max_categories is not None and np.count_nonzero(~rare) >= max_categories:
        rare[np.argsort(counts, kind="stable")[: len(counts) - max_categories + 1]] = True
    return rare
