"""Open anything that holds a value for each row, of numbers or text, together with its row names."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
import zarr

from dml.engine.drive import in_memory
from dml.engine.matrix import Matrix
from dml.engine.naming.keys import Keys
from dml.io.files import check_whole, find_vector_file, is_streamed, scratch_copy
from dml.io.objects import as_pandas
from dml.io.opening import open as open_matrix
from dml.io.stacking import stacked_names
from dml.io.table_vectors import table_column
from dml.numerics.arrays import as_dense
from dml.storage.checks import is_instance
from dml.storage.conventions.anndata import enclosing_anndata, is_coded_column, read_column
from dml.storage.conventions.find_matrix import find_matrix, stored_row_names
from dml.storage.files.arrays import map_npy
from dml.storage.files.tables import TableOptions
from dml.storage.fs.patterns import matches_of
from dml.storage.naming.matching import are_disjoint
from dml.storage.naming.names import LazyNames
from dml.storage.opening import Opening
from dml.storage.zarr.location import locate


@dataclass(frozen=True, kw_only=True)
class Vector(Keys):
    """`load()` has shape (length,) or (length, n_targets). Missing values are masked, None or NaN."""

    load: Callable[[], Any]
    # None if only loading can tell.
    length: int | None
    # The array, frame or Matrix that `load` reads, if there is one.
    unread: Any = None
    # Whether PLINK's rule for a case status applies, which goes by all the values of one file.
    is_plink: bool = False


def open_vector(values: Any, name: str, X: Matrix | None = None, rows: LazyNames | None = None) -> Vector:
    """`rows` are the names that it will be matched to: they tell which column of a table holds its own.

    `X` lets a bare word stand for a column of its `obs`.
    """
    if isinstance(values, str) and X is not None and (columns := _obs_columns(X, values)):
        return _of_stores(columns, values, name)
    file = find_vector_file(values, X) if isinstance(values, str | os.PathLike) else None
    if file is None and (matches := matches_of(values)):
        return _joined([open_vector(path, name, X, rows) for path in matches.values()], list(matches))
    if file is None:
        is_stored = isinstance(values, str | os.PathLike | zarr.Array | zarr.Group)
        return _stored(values, name) if is_stored else _of_object(as_pandas(values), name)
    if file.is_table:
        column = table_column(file, X, rows, is_weight="weight" in name)
        keys = column.place, LazyNames(column.names), column.are_ids
        return Vector(*keys, load=lambda: column.values, length=len(column.values), is_plink=column.is_plink)
    if is_streamed(file):
        check_whole(file, Opening())
        return _stored(f"{scratch_copy(file, TableOptions())}/{file.member or ''}", name)
    if file.format == "npy":
        mapped = map_npy(file.local_path())
        return Vector(name, load=partial(np.array, mapped), length=_length(mapped), unread=mapped)
    return _of_object(open_matrix(values), name)


def _stored(values: Any, name: str) -> Vector:
    node = values if isinstance(values, zarr.Array | zarr.Group) else None
    place, stored = find_matrix(locate(values, None), None, node)
    if isinstance(stored, zarr.Array) and stored.dtype.kind in "OSUT":
        vector = replace(_of_object(stored, name), load=partial(read_column, place, stored))
    else:
        vector = _of_object(
            read_column(place, stored) if is_coded_column(stored) else open_matrix(values), name
        )
    return replace(vector, names=stored_row_names(place, stored))


def _of_object(values: Any, name: str) -> Vector:
    if scipy.sparse.issparse(values) or (isinstance(values, Matrix) and values.form.density is not None):
        if "weight" not in name:
            raise TypeError(f"Sparse data was passed for {name}, but dense data is required")
        values = open_matrix(values)
    return named_object(values, name)


def named_object(values: Any, name: str) -> Vector:
    """For what the caller holds: an array, a frame or a Matrix."""
    keys = vars(Keys.of(values, name))
    return Vector(**keys, load=partial(_loaded, values), length=_length(values), unread=values)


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


def _obs_columns(X: Matrix, name: str) -> list[str]:
    """The paths of that column of `obs` in the local AnnData stores that X is from, if `name` is no path."""
    if "/" in name or os.path.lexists(name):
        return []
    local = (location for location in sorted(X.source.locations()) if "://" not in location)
    stores = [found[0] for location in local if (found := enclosing_anndata(locate(location)))]
    # An unknown name without a dot is taken for a column, so that the error lists the columns.
    if "." in name and all(store.child(f"obs/{name}").node() is None for store in stores):
        return []
    return list(dict.fromkeys(f"{store}/obs/{name}" for store in stores))


def _of_stores(paths: list[str], column: str, name: str) -> Vector:
    """The order of the stores in X is not known here, so names must tell which one a row is from."""
    parts = [_stored(path, name) for path in paths]
    if parts[1:] and not are_disjoint(np.asarray(part.names()) for part in parts):
        raise ValueError(
            f"X comes from several stores that share row names, so {column!r} could be from any of them. "
            f"Open both by a pattern, as 'part-*.zarr' and 'part-*.zarr/obs/{column}', or pass a pandas "
            "Series indexed like X.row_names."
        )
    return _joined(parts, paths)


def _joined(parts: list[Vector], keys: list[str]) -> Vector:
    """One after the other, with names as `dml.open` gives them to the matches of a pattern."""
    if len(parts) == 1:
        return parts[0]
    each = [part.names() for part in parts]
    named = [names for names in each if names is not None]
    if 0 < len(named) < len(each):
        nameless = next(key for key, names in zip(keys, each, strict=True) if names is None)
        raise ValueError(f"The rows of {nameless} have no names, but those of other parts have.")
    names = LazyNames(stacked_names(named, keys) if named else None)
    lengths = [part.length for part in parts if part.length is not None]
    length = sum(lengths) if len(lengths) == len(parts) else None
    return Vector(
        parts[0].place, names, parts[0].are_ids, load=partial(_end_to_end, parts, keys), length=length
    )


def _end_to_end(parts: list[Vector], keys: list[str]) -> Any:
    loaded = [part.load() for part in parts]
    is_text = [part.dtype.kind in "OSU" for part in loaded]
    if any(is_text) and not all(is_text):
        raise ValueError(f"{keys[is_text.index(True)]} holds text, but {keys[is_text.index(False)]} numbers.")
    for key, part, own in zip(keys, parts, loaded, strict=True):
        if part.is_plink and not any(is_text) and (np.isin(own, (0, 1)) | np.isnan(own)).all():
            raise ValueError(
                f"{key} may hold a case status, whose codes only the whole column shows. Join the files."
            )
    return (np.ma.concatenate if any(map(np.ma.isMaskedArray, loaded)) else np.concatenate)(loaded)
