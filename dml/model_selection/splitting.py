"""Split matrices and vectors into training and test rows."""

import os
from typing import Any

import dask
import numpy as np
import sklearn.model_selection
import zarr

from dml.base.alignment import RowOrder, align, read_vector, row_positions
from dml.engine.keys import row_names_of
from dml.engine.matrix import Matrix
from dml.io.objects import as_pandas
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array


def train_test_split(
    *arrays: Any,
    test_size: float | None = None,
    train_size: float | None = None,
    random_state: Any = None,
    shuffle: bool = True,
    stratify: Any = None,
) -> list[Any]:
    """Two parts of each array, with the rows that scikit-learn's function would choose. No matrix is read.

    Arrays with row names are matched by name to the first matrix. The rows of each part stay in that
    matrix's order, so separate calls with one seed line up. A lazy matrix of shape (n_samples, n_features)
    gives `dml.Matrix` views, and a lazy vector is read into memory.
    """
    if not arrays:
        raise ValueError("At least one array is required as input")
    opened = [_opened(array) for array in arrays]
    first = next((array for array in opened if len(getattr(array, "shape", ())) == 2), opened[0])
    rows = _rows_of(first)
    matched = [_matched(array, f"array {number + 1}", rows) for number, array in enumerate(opened)]
    parts = sklearn.model_selection.train_test_split(
        np.arange(rows.count),
        test_size=test_size,
        train_size=train_size,
        random_state=random_state,
        shuffle=shuffle,
        stratify=None if stratify is None else read_vector(stratify, "stratify", rows),
    )
    parts = [np.sort(part) for part in parts]
    return [
        _take(array, part if order is None else order[part]) for array, order in matched for part in parts
    ]


def _is_lazy(array: Any) -> bool:
    stored = isinstance(array, str | os.PathLike | Matrix | zarr.Array | zarr.Group)
    return (
        stored
        or dask.is_dask_collection(array)
        or (hasattr(array, "dtype") and getattr(array, "chunks", None) is not None)
    )


def _opened(array: Any) -> Any:
    """A lazy matrix as a `Matrix`, and anything else as it is."""
    if not _is_lazy(array):
        return as_pandas(array)
    try:
        matrix = open_matrix(array)
    except (TypeError, ValueError, FileNotFoundError):
        # It may be a column, or text, which no Matrix holds. Anything else fails again when it is read.
        if getattr(array, "ndim", 1) != 1:
            raise
        return array
    return array if matrix.source.stored_ndim == 1 else matrix


def _rows_of(array: Any) -> RowOrder:
    if isinstance(array, Matrix):
        return RowOrder.of(array)
    if _is_lazy(array):
        return align(array, "X").rows
    return RowOrder(_length(array), row_names_of(array))


def _matched(array: Any, name: str, rows: RowOrder) -> tuple[Any, Array | None]:
    """What to take rows from, and where each of `rows` stands in it, unless that is by position."""
    is_matrix = isinstance(array, Matrix) and array.source.stored_ndim > 1
    if _is_lazy(array) and not is_matrix:
        return read_vector(array, name, rows), None
    return array, row_positions(array, name, rows)


def _length(array: Any) -> int:
    return array.shape[0] if hasattr(array, "shape") else len(array)


def _take(array: Any, rows: Array) -> Any:
    if isinstance(array, list | tuple | range):
        return [array[row] for row in rows]
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    return (array.tocsr() if hasattr(array, "tocsr") else array)[rows]
