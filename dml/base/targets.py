"""Read `y`, however it is stored or chunked, into memory: it has one entry for each row."""

import os
import warnings
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import scipy.sparse
import zarr
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from dml.base.inputs import in_memory
from dml.engine.matrix import Matrix
from dml.io.files import is_streamed, scratch_copy
from dml.io.matching import check_order, obs_column, positions, stored_row_names, table_column
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.conventions.anndata import is_coded_column, read_column
from dml.storage.conventions.find_matrix import find_matrix
from dml.storage.files.arrays import map_npy
from dml.storage.files.data_file import find_file
from dml.storage.files.tables import TableOptions
from dml.storage.zarr.location import locate


@dataclass(frozen=True, eq=False)
class Labels:
    """The sorted distinct labels, and each row's position among them."""

    classes: Array
    codes: Array


def read_vector(values: Any, name: str, rows: int | Matrix | None = None) -> Array:
    """Numbers or text of shape (length,) or (length, n_targets). A wrong length is refused before reading.

    Given the matrix as `rows`, a path that has row names too is put in the order of the matrix's.
    """
    if not isinstance(values, str | os.PathLike):
        if isinstance(rows, Matrix) and hasattr(values, "iloc") and not dask.is_dask_collection(values):
            check_order(rows, values.index, name)
        return _read(values, name, rows.shape[0] if isinstance(rows, Matrix) else rows)
    X, length = (rows, rows.shape[0]) if isinstance(rows, Matrix) else (None, rows)
    if X is not None and isinstance(values, str):
        values = obs_column(X, values)
    file = find_file(values)
    if file is not None and file.is_table:
        return _read(table_column(file, X), name, length)
    if file is not None and is_streamed(file):
        values = f"{scratch_copy(file, TableOptions())}/{file.member or ''}"
    elif file is not None and file.format == "npy":
        return _read(map_npy(file.local_path()), name, length).copy()
    elif file is not None:
        values = open_matrix(values)
    if X is None:
        return _read(values, name, length)
    known = values.row_names if isinstance(values, Matrix) else stored_row_names(values)
    if known is None or X.row_names is None:
        return _read(values, name, length)
    matched = _read(values, name, None)[positions(X.row_names, known, f"the row names of {name}")]
    _check_length(len(matched), name, length)
    return matched


def _read(values: Any, name: str, length: int | None) -> Array:
    if isinstance(values, Labels):
        values = values.classes[values.codes]
    if isinstance(values, str | os.PathLike | zarr.Array | zarr.Group):
        node = values if isinstance(values, zarr.Array | zarr.Group) else None
        place, stored = find_matrix(locate(values, None), None, node)
        if is_coded_column(stored):
            values = read_column(place, stored)
        else:
            values = stored if getattr(stored, "dtype", FLOAT64).kind in "OSUT" else open_matrix(values)
    if scipy.sparse.issparse(values) or (isinstance(values, Matrix) and values.form.density is not None):
        raise TypeError(f"Sparse data was passed for {name}, but dense data is required")
    shape = getattr(values, "shape", ())
    if shape and isinstance(shape[0], int):
        _check_length(shape[0], name, length)
    if isinstance(values, Matrix):
        flat = values.source.stored_ndim == 1 and values.shape[1] == 1
        values = in_memory(values)[:, 0] if flat else in_memory(values)
    elif dask.is_dask_collection(values):
        (values,) = dask.compute(values)
    if np.ma.is_masked(values):
        raise ValueError(f"{name} is missing at row {np.argwhere(np.ma.getmaskarray(values))[0, 0]:,}")
    array = np.asarray(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} should be a 1d array, got an array of shape {array.shape} instead")
    _check_length(len(array), name, length)
    return array.astype(object) if array.dtype.kind == "T" else array


def _check_length(found: int, name: str, length: int | None) -> None:
    if length is not None and found != length:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {length:,} rows, "
            f"but {name} has {found:,}"
        )


def as_numbers(y: Any, X: Matrix, *, several: bool = False) -> Array:
    """Finite float64 targets of shape (n_samples,) or, if `several`, also (n_samples, n_targets)."""
    values = _read_target(y, X, several)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must be real")
    try:
        values = values.astype(FLOAT64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers: {error}") from None
    _require_finite(values)
    return values


def as_labels(y: Any, X: Matrix) -> Labels:
    if isinstance(y, Labels):
        return y
    return labels_of(_read_target(y, X, several=False))


def labels_of(values: Array) -> Labels:
    if values.dtype.kind == "f":
        _require_finite(values)
    try:
        classes, codes = np.unique(values, return_inverse=True)
    except TypeError:
        row = next((row for row, label in enumerate(values) if type(label) is not type(values[0])), 0)
        raise ValueError(
            f"y has a missing label, or mixes types: {values[0]!r} and, at row {row:,}, {values[row]!r}"
        ) from None
    # Twice over, or scikit-learn warns that nearly every label is unique.
    check_classification_targets(np.tile(classes, 2))
    return Labels(classes, codes.astype(np.int32))


def _read_target(y: Any, X: Matrix, several: bool) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    values = read_vector(y, "y", X)
    if values.ndim == 1 or several:
        return values
    if values.shape[1] != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {values.shape} instead")
    message = "A column-vector y was passed when a 1d array was expected. It is read as shape (n_samples,)."
    warnings.warn(message, DataConversionWarning, stacklevel=2)
    return values[:, 0]


def _require_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        raise ValueError(f"y contains {'NaN' if np.isnan(values[place]) else 'infinity'} at row {place[0]:,}")
