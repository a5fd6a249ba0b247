"""Split matrices and vectors into training and test rows."""

import math
import os
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import dask
import numpy as np
import sklearn.model_selection
import zarr

from dml.base.alignment import RowOrder, align, read_vector, row_positions, row_vector
from dml.base.dealing import Strata, is_dealt_when_shuffled, shares
from dml.base.estimator import with_rows_of
from dml.base.inputs import as_seed
from dml.base.scores import as_one_label
from dml.base.targets import check_classes
from dml.engine.matrix import Matrix
from dml.engine.naming.keys import row_names_of
from dml.engine.rows.kept_rows import KeptRows
from dml.engine.sample import ALL_ROWS, Groups
from dml.io.lazy_vectors import as_dask, rows_matrix
from dml.io.objects import as_pandas
from dml.io.opening import open as open_matrix
from dml.io.vectors import open_vector
from dml.numerics.arrays import Array
from dml.storage.row_vectors import taken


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

    Past 5,000,000 rows of lazy data, nothing is held for each row: lazy vectors give Dask arrays, and a
    shuffle chooses other rows than scikit-learn's.
    """
    if not arrays:
        raise ValueError("At least one array is required as input")
    opened = [_opened(array) for array in arrays]
    first = next((array for array in opened if len(getattr(array, "shape", ())) == 2), opened[0])
    if (X := _with_many_rows(first)) is not None:
        sizes = _sizes(X.shape[0], train_size, test_size)
        return _dealt(opened, X, sizes, as_seed(random_state) if shuffle else None, stratify)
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


def _with_many_rows(first: Any) -> Matrix | None:
    if not isinstance(first, Matrix):
        first = rows_matrix(open_vector(first, "X")) if _is_lazy(first) else None
    return first if first is not None and is_dealt_when_shuffled(first) else None


def _sizes(count: int, train_size: Any, test_size: Any) -> Array:
    """The rows for training, for testing and for neither, rounded as by scikit-learn."""
    test_size = 0.25 if train_size is None and test_size is None else test_size
    train = _rows_for(train_size, "train_size", count, math.floor)
    test = _rows_for(test_size, "test_size", count, math.ceil)
    train = count - test if train_size is None else train
    test = count - train if test_size is None else test
    if not train or train + test > count:
        raise ValueError(f"{count:,} rows cannot give train_size={train_size!r} and test_size={test_size!r}")
    return np.array([train, test, count - train - test])


def _rows_for(size: Any, name: str, count: int, rounded: Callable[[float], int]) -> int:
    if size is None:
        return 0
    is_count = isinstance(size, Integral)
    if not (isinstance(size, Real) and 0 < float(size) < (count if is_count else 1)):
        raise ValueError(
            f"{name} must be a share between 0 and 1, or fewer than {count:,} rows, not {size!r}"
        )
    return rounded(float(size) * (1 if is_count else count))


def _dealt(arrays: list[Any], X: Matrix, sizes: Array, seed: int | None, stratify: Any) -> list[Any]:
    if stratify is not None and seed is None:
        raise ValueError("Stratified train/test split is not implemented for shuffle=False")
    labels = None if stratify is None else as_one_label(row_vector(stratify, "stratify", X), "stratify", X)
    if labels is not None:
        check_classes(labels.classes)
    strata = Strata.of(X, labels, ALL_ROWS)
    by_class = np.diff([shares(sizes, count) for count in np.append(0, strata.counts.cumsum())], axis=0)
    part_of_row = strata.deal(by_class, seed)
    parts = [KeptRows.of(X, Groups(part_of_row, (part,))) for part in (0, 1)]
    rows, views, found = RowOrder.of(X), [X.with_rows(part) for part in parts], []
    for number, array in enumerate(arrays):
        name = f"array {number + 1}"
        if array is X:
            found += views
        elif _is_lazy(array) and not _is_matrix(array):
            values = row_vector(array, name, X)
            found += [
                with_rows_of(view, as_dask(taken(values, part), X))
                for view, part in zip(views, parts, strict=True)
            ]
        elif (order := row_positions(array, name, rows)) is None and isinstance(array, Matrix):
            found += [array.with_rows(part) for part in parts]
        else:
            found += [_take(array, part[:] if order is None else order[part[:]]) for part in parts]
    return found


def _is_matrix(array: Any) -> bool:
    return isinstance(array, Matrix) and array.source.stored_ndim > 1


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
    if _is_lazy(array) and not _is_matrix(array):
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
