"""The categories of one column, and tables that hold text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.view import Transform
from dml.io.objects import refuse_list_of_matrices
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.naming.names import column_names, index_names

INFREQUENT = "infrequent_sklearn"


@dataclass(frozen=True)
class _Unreadable(Transform):
    def apply(self, block: Block) -> Block:
        raise ValueError("X holds text, which only OneHotEncoder reads; make that the first step")


class CodedTable(Matrix):
    """An in-memory table with text, as `codes` into each column's `levels`. It cannot be read as numbers."""

    def __init__(self, table: Any, columns: list[Array]) -> None:
        self.levels = [_levels(column, number) for number, column in enumerate(columns)]
        codes = np.empty((len(table), len(columns)), np.int64)
        for number, column in enumerate(columns):
            codes[:, number] = positions_in(self.levels[number], column)
        source = open_matrix(codes).source
        names: dict[str, Any] = {}
        if hasattr(table, "columns"):
            names = {"feature_names": column_names(table.columns), "row_names": index_names(table.index)}
        super().__init__(source, (_Unreadable(),), **names)
        self.codes = Matrix(source, **names)

    @staticmethod
    def of(X: Any) -> "CodedTable | None":
        """None unless `X` is an in-memory table that may hold text."""
        if hasattr(X, "iloc") and not hasattr(X, "dask") and X.ndim == 2:
            if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes):
                return None
            return CodedTable(X, [X.iloc[:, column].to_numpy() for column in range(X.shape[1])])
        refuse_list_of_matrices(X)
        if isinstance(X, list | tuple | np.ndarray) and np.asarray(X).dtype.kind in "OSUT":
            table = np.asarray(X, dtype=object)
            if table.ndim != 2:
                raise ValueError(
                    f"Expected a 2D array, got {table.ndim}D. Reshape your data with reshape(-1, 1)."
                )
            return CodedTable(table, list(table.T))
        return None

    def codes_of(self, number: int, categories: Array) -> Array:
        """Categories that the column lacks get distinct negative codes."""
        codes = positions_in(self.levels[number], categories)
        return np.where(codes < 0, -1 - np.arange(len(codes)), codes)


def key(value: Any) -> Any:
    """`value`, or the one NaN object for any value that is not equal to itself, so that lookups find it."""
    equal = value == value
    return value if isinstance(equal, bool | np.bool_) and equal else np.nan


def _levels(column: Array, number: int) -> Array:
    """The sorted distinct values, with None and then NaN last."""
    try:
        distinct = set(map(key, set(column.tolist())))
        missing = [value for value in (None, np.nan) if value in distinct]
        values = sorted(distinct.difference(missing)) + missing
    except TypeError:
        kinds = sorted({type(value).__name__ for value in column})
        raise TypeError(
            f"The argument must be uniformly strings or numbers in each column; column {number} has {kinds}"
        ) from None
    return np.fromiter(values, column.dtype, len(values))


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
