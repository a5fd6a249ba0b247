"""Open anything that holds a value for each row, of numbers or text, together with its row names."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
import zarr

from dml.engine.drive import in_memory
from dml.engine.keys import Keys
from dml.engine.matrix import Matrix
from dml.io.files import find_vector_file, is_streamed, scratch_copy
from dml.io.objects import as_pandas
from dml.io.opening import open as open_matrix
from dml.io.table_vectors import table_column
from dml.numerics.arrays import FLOAT64, as_dense
from dml.storage.checks import is_instance
from dml.storage.conventions.anndata import enclosing_anndata, is_coded_column, read_column
from dml.storage.conventions.find_matrix import find_matrix, stored_row_names
from dml.storage.files.arrays import map_npy
from dml.storage.files.tables import TableOptions
from dml.storage.names import LazyNames
from dml.storage.zarr.location import locate


@dataclass(frozen=True, kw_only=True)
class Vector(Keys):
    """`load()` has shape (length,) or (length, n_targets). Missing values are masked, None or NaN."""

    load: Callable[[], Any]
    # None if only loading can tell.
    length: int | None


def open_vector(values: Any, name: str, X: Matrix | None = None, rows: LazyNames | None = None) -> Vector:
    """`rows` are the names that it will be matched to: they tell which column of a table holds its own.

    `X` lets a bare word stand for a column of its `obs`.
    """
    if isinstance(values, str) and X is not None:
        values = _obs_column(X, values)
    file = find_vector_file(values, X) if isinstance(values, str | os.PathLike) else None
    if file is None:
        is_stored = isinstance(values, str | os.PathLike | zarr.Array | zarr.Group)
        return _stored(values, name) if is_stored else _of_object(as_pandas(values), name)
    if file.is_table:
        column = table_column(file, X, rows, is_weight="weight" in name)
        keys = column.place, LazyNames(column.names), column.are_ids
        return Vector(*keys, load=lambda: column.values, length=len(column.values))
    if is_streamed(file):
        return _stored(f"{scratch_copy(file, TableOptions())}/{file.member or ''}", name)
    if file.format == "npy":
        mapped = map_npy(file.local_path())
        return Vector(name, load=partial(np.array, mapped), length=_length(mapped))
    return _of_object(open_matrix(values), name)


def _stored(values: Any, name: str) -> Vector:
    node = values if isinstance(values, zarr.Array | zarr.Group) else None
    place, stored = find_matrix(locate(values, None), None, node)
    if is_coded_column(stored):
        values = read_column(place, stored)
    else:
        values = stored if getattr(stored, "dtype", FLOAT64).kind in "OSUT" else open_matrix(values)
    vector = _of_object(values, name)
    return Vector(vector.place, stored_row_names(place, stored), load=vector.load, length=vector.length)


def _of_object(values: Any, name: str) -> Vector:
    if scipy.sparse.issparse(values) or (isinstance(values, Matrix) and values.form.density is not None):
        if "weight" not in name:
            raise TypeError(f"Sparse data was passed for {name}, but dense data is required")
        values = open_matrix(values)
    return named_object(values, name)


def named_object(values: Any, name: str) -> Vector:
    """For what the caller holds: an array, a frame or a Matrix."""
    return Vector(**vars(Keys.of(values, name)), load=partial(_loaded, values), length=_length(values))


def _length(values: Any) -> int | None:
    if dask.is_dask_collection(values) and not isinstance(values, da.Array):
        return None
    shape = getattr(values, "shape", ())
    return shape[0] if shape and isinstance(shape[0], int) else None


def _loaded(values: Any) -> Any:
    if isinstance(values, Matrix):
        is_flat = values.source.stored_ndim == 1 and values.shape[1] == 1
        dense = as_dense(in_memory(values))
        return dense[:, 0] if is_flat else dense
    if dask.is_dask_collection(values):
        (values,) = dask.compute(values)
    if is_instance(values, "pandas", "Series") and values.hasnans and np.asarray(values).dtype.kind != "f":
        # pandas has several markers for missing text, and NumPy can compare none of them.
        return np.ma.MaskedArray(np.asarray(values), values.isna().to_numpy())
    array = values if np.ma.isMaskedArray(values) else np.asarray(values)
    return array.astype(object) if array.dtype.kind == "T" else array


def _obs_column(X: Matrix, name: str) -> str:
    """The path of that column of `obs`, if X is from one local AnnData store and `name` is no path."""
    if "/" in name or os.path.lexists(name):
        return name
    for location in sorted(X.source.locations()):
        found = None if "://" in location else enclosing_anndata(locate(location))
        # An unknown name without a dot is taken for a column, so that the error lists the columns.
        if found and ("." not in name or found[0].child(f"obs/{name}").node() is not None):
            return f"{found[0]}/obs/{name}"
    return name
