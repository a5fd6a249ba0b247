"""Split matrices and vectors into training and test rows."""

import os
from typing import Any

import dask
import numpy as np
import sklearn.model_selection
import zarr

from dml.base.targets import read_vector
from dml.engine.matrix import Matrix
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array
from dml.transforms.rows import select_rows


def train_test_split(
    *arrays: Any,
    test_size: float | None = None,
    train_size: float | None = None,
    random_state: Any = None,
    shuffle: bool = True,
    stratify: Any = None,
) -> list[Any]:
    """Two parts of each array, with the rows that scikit-learn's function would choose. No matrix is read.

    A lazy matrix of shape (n_samples, n_features) gives `dml.Matrix` views, and a lazy vector is read into
    memory. If any array is lazy, the rows of every part stay in their stored order.
    """
    options = {
        "test_size": test_size,
        "train_size": train_size,
        "random_state": random_state,
        "shuffle": shuffle,
        "stratify": read_vector(stratify, "stratify") if _is_lazy(stratify) else stratify,
    }
    if not any(map(_is_lazy, arrays)):
        return sklearn.model_selection.train_test_split(*arrays, **options)
    opened = [_opened(array) if _is_lazy(array) else array for array in arrays]
    lengths = [array.shape[0] if hasattr(array, "shape") else len(array) for array in opened]
    if len(set(lengths)) > 1:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {lengths}")
    parts = [
        np.sort(rows) for rows in sklearn.model_selection.train_test_split(np.arange(lengths[0]), **options)
    ]
    return [_take(array, rows) for array in opened for rows in parts]


def _is_lazy(array: Any) -> bool:
    stored = isinstance(array, str | os.PathLike | Matrix | zarr.Array | zarr.Group)
    return stored or dask.is_dask_collection(array) or getattr(array, "chunks", None) is not None


def _opened(array: Any) -> Any:
    try:
        matrix = open_matrix(array)
    except (TypeError, ValueError):
        # Labels may be text, which no Matrix holds. Anything else fails again here.
        if getattr(array, "ndim", 1) != 1:
            raise
        return read_vector(array, "array")
    return read_vector(matrix, "array") if matrix.source.stored_ndim == 1 else matrix


def _take(array: Any, rows: Array) -> Any:
    if isinstance(array, Matrix):
        return select_rows(array, rows)
    if isinstance(array, list | tuple):
        return [array[row] for row in rows]
    if hasattr(array, "iloc"):
        return array.iloc[rows]
    return (array.tocsr() if hasattr(array, "tocsr") else array)[rows]
