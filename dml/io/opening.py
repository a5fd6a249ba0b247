"""`dml.open`: anything that holds a matrix, as a lazy Matrix."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask.array
import numpy as np
import zarr

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.io.fields import Field, data_variable, is_netcdf, open_netcdf, rows_first, stored_variable
from dml.io.files import fingerprint_of, is_streamed, scratch_copy, table_options
from dml.storage.anndata_layout import anndata_names, is_coded_column, read_column
from dml.storage.checks import check_not_empty, row_axis
from dml.storage.dask_array import DaskSource
from dml.storage.encoding import Encoding, cf_encoding, markers
from dml.storage.files.arrays import open_array
from dml.storage.files.locating import File, find_file
from dml.storage.files.tables import TableOptions
from dml.storage.memory import MemorySource, as_numbers
from dml.storage.names import Names, as_names, column_names, flattened_names, given_names, index_names
from dml.storage.source import Source
from dml.storage.tiles import frame_values
from dml.storage.vcf_layout import dosage_source, is_genotypes, vcf_names
from dml.storage.wrappers import Decoded, Transposed
from dml.storage.zarr_array import written_by_dml, zarr_source
from dml.storage.zarr_groups import find_matrix
from dml.storage.zarr_location import Place, locate
from dml.storage.zarr_names import dimension_names, label_loaders
from dml.storage.zarr_sparse import SparseSource


class _Opened(NamedTuple):
    source: Source
    row_names: Names = None
    feature_names: Names = None
    # As in `Field`.
    labelled: Callable[[], Any] | None = None

    def transposed(self) -> "_Opened":
        return _Opened(Transposed(self.source), self.feature_names, self.row_names)

    def with_rows(self, axis: int) -> "_Opened":
        return self.transposed() if axis else self

    def decoded(self, encoding: Encoding) -> "_Opened":
        return self._replace(source=Decoded(self.source, encoding)) if encoding.changes_values else self


def open(
    source: Any,
    *,
    array: str | None = None,
    rows: int | str | None = None,
    transpose: bool = False,
    missing_value: float | Sequence[float] | None = None,
    feature_names: Sequence[str] | None = None,
    row_names: Sequence[str] | None = None,
    absent_chunks: str = "auto",
    storage_options: Mapping[str, Any] | None = None,
    **table: Any,
) -> Matrix:
    """Open data as a lazy matrix of shape (n_samples, n_features).

    Only metadata is read, except that a Dask collection with unknown chunk lengths is computed once
    to count them, and that a text, Parquet, Matrix Market or .h5ad file is converted once into scratch
    space. The caller's object is never changed.

    Parameters
    ----------
    source : path, URL or array
        A Zarr store (v2 or v3; a directory, zip file or URL), `zarr.Array`, `zarr.Group`, Dask array or
        data frame, `xarray.DataArray`, NumPy array, SciPy sparse matrix, pandas frame or `Matrix`.
        A vector is one column. An AnnData store gives cells by genes, and VCF Zarr gives dosages, samples
        by variants.
    array : str, optional
        The member of a Zarr group or `xarray.Dataset`, or an AnnData layer. Not needed for AnnData's `X`,
        or where there is only one.
    rows : int or str, optional
        The position or name of the sample dimension; by default the first. The other dimensions are
        flattened in C order.
    transpose : bool
        Swap rows and columns, with their stored names.
    missing_value : number or list of numbers, optional
        Stored numbers to read as NaN. Integers of up to 16 bits become float32, and wider ones float64.
    feature_names, row_names : sequence of str, optional
        Names for the result's columns and rows, in place of any stored ones.
    absent_chunks : {"auto", "fill", "raise"}
        Whether a chunk that a Zarr store lacks holds the fill value or is an error. "auto" raises for
        stores that dml wrote, for sparse matrices, and for float or packed ones whose fill value does not
        mean missing.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    name_column : str or False, optional
        A table's column of row names, or False for none. By default, one that plainly holds names.
    drop : str or list of str, optional
        A table's columns to leave out, by name or by a pattern such as "call*".
    header, separator, decimal, encoding : optional
        For a text table. The first three are found from its first lines, and the encoding is UTF-8.
    """
    if absent_chunks not in ("auto", "fill", "raise"):
        raise ValueError(f'absent_chunks must be "auto", "fill" or "raise", not {absent_chunks!r}.')
    missing = markers(missing_value)
    source = open_netcdf(source) if is_netcdf(source) else source
    file = find_file(source, storage_options)
    options = table_options(table, file) if table else TableOptions()
    if file is not None and is_streamed(file):
        opened = _open_zarr(scratch_copy(file, options), array or file.member, rows, missing, "auto", None)
    elif file is not None:
        opened = _open_array_file(file, array or file.member, rows, missing)
    elif _is_zarr(source):
        opened = _open_zarr(source, array, rows, missing, absent_chunks, storage_options)
    else:
        if _is(source, "xarray", "Dataset"):
            source, array = data_variable(source, array), None
        if _is(source, "anndata", "AnnData"):
            source, array = _anndata_matrix(source, array), None
        if array is not None or storage_options or absent_chunks != "auto":
            raise ValueError(
                "array, absent_chunks and storage_options apply to Zarr stores, "
                f"not to a {type(source).__name__}."
            )
        if isinstance(source, Matrix) and rows is None and not transpose and not missing:
            return _renamed(source, row_names, feature_names)
        opened = _open_object(source, rows)
        if missing:
            opened = opened.decoded(Encoding(missing))
    if transpose:
        opened = opened.transposed()
    check_not_empty(opened.source.shape)
    names: dict[str, Any] = {"feature_names": opened.feature_names, "row_names": opened.row_names}
    matrix = (
        Field(opened.source, opened.labelled, **names) if opened.labelled else Matrix(opened.source, **names)
    )
    return _renamed(matrix, row_names, feature_names)


def _renamed(matrix: Matrix, row_names: Any, feature_names: Any) -> Matrix:
    if row_names is None and feature_names is None:
        return matrix
    given = {"row_names": row_names, "feature_names": feature_names}
    names: dict[str, Any] = {
        which: partial(getattr, matrix, which) if labels is None else given_names(labels, length, which)
        for (which, labels), length in zip(given.items(), matrix.shape, strict=True)
    }
    if isinstance(matrix, Field):
        return Field(matrix.source, matrix.labelled, **names)
    return Matrix(matrix.source, matrix.transforms, **names)


def _is(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name)) for name in classes)


def _is_zarr(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return False
    if isinstance(source, str | os.PathLike) or _is(source, "upath", "UPath"):
        return True
    return _is(source, "zarr", "Array", "Group") or _is(source, "zarr.abc.store", "Store")


def _open_zarr(
    source: Any,
    member: str | None,
    rows: int | str | None,
    missing: tuple[float, ...],
    absent_chunks: str,
    storage_options: Mapping[str, Any] | None,
) -> _Opened:
    node = source if _is(source, "zarr", "Array", "Group") else None
    place, found = find_matrix(locate(source, storage_options), member, node)
    if is_coded_column(found):
        opened = _open_array(read_column(place, found), rows)
    elif isinstance(found, zarr.Group):
        opened = _Opened(SparseSource(place, found, absent_chunks))
    elif is_genotypes(place, found):
        dosages = dosage_source(place, found, absent_chunks)
        opened = _Opened(dosages, *vcf_names(place, dosages.shape))
        return opened.with_rows(row_axis(rows, 2, ("samples", "variants"))).decoded(Encoding(missing))
    else:
        opened = _open_stored_array(place, found, rows, missing, absent_chunks)
        if names := anndata_names(place, found.shape):
            return _Opened(opened.source, *(names[::-1] if row_axis(rows, found.ndim) else names))
        return opened
    shape = opened.source.shape[: opened.source.stored_ndim]
    opened = _Opened(opened.source, *anndata_names(place, shape) or ())
    return opened.with_rows(row_axis(rows, len(shape))).decoded(Encoding(missing))


def _open_stored_array(
    place: Place, array: "zarr.Array[Any]", rows: int | str | None, missing: tuple[float, ...], absent: str
) -> _Opened:
    dimensions = dimension_names(array)
    axis = row_axis(rows, array.ndim, dimensions)
    loaders = label_loaders(place, array, written_by_dml(place, array))
    axes = list(zip(dimensions, array.shape, loaders, strict=True))
    row_names = axes.pop(axis)[2]
    labelled = partial(stored_variable, place, array, axis) if all(dimensions) else None
    return _Opened(
        zarr_source(place, array, axis, missing, absent), row_names, flattened_names(axes), labelled
    )


def _open_array_file(
    file: File, member: str | None, rows: int | str | None, missing: tuple[float, ...]
) -> _Opened:
    values, labels, attributes = open_array(file, member, Budget.here().limit)
    axis = row_axis(rows, values.ndim, [name for name, _ in labels])
    axes = [
        (name, length, None if names is None else partial(as_names, names))
        for (name, names), length in zip(labels, values.shape, strict=True)
    ]
    row_names, source = axes.pop(axis)[2], _open_array(values, axis).source
    if isinstance(source, DaskSource):
        source.origin = fingerprint_of(file), member or file.member, axis
    encoding = cf_encoding(attributes, source.dtype, None, str(file))
    encoding = replace(encoding, missing=encoding.missing + missing)
    return _Opened(source, row_names, flattened_names(axes)).decoded(encoding)


def _anndata_matrix(data: Any, layer: str | None) -> Matrix:
    if data.isbacked:
        raise ValueError(f"This AnnData is backed by a file. Pass its path, {str(data.filename)!r}.")
    layer = None if layer in (None, "X") else str(layer).removeprefix("layers/")
    if layer is not None and layer not in data.layers:
        raise ValueError(f"The AnnData has no layer {layer!r}. It has: {list(data.layers)}.")
    values = data.X if layer is None else data.layers[layer]
    return open(values, row_names=data.obs_names, feature_names=data.var_names)


def _open_object(data: Any, rows: int | str | None) -> _Opened:
    if isinstance(data, np.ndarray):
        return _open_array(data, rows)
    if isinstance(data, Matrix):
        source = DaskSource(data.to_dask(), data.view) if data.transforms else data.source
        names = (partial(getattr, data, which) for which in ("row_names", "feature_names"))
        return _Opened(source, *names).with_rows(row_axis(rows, 2))
    if _is(data, "xarray", "DataArray"):
        return _open_xarray(data, rows)
    if _is(data, "pandas", "DataFrame", "Series"):
        frame = data.to_frame() if data.ndim == 1 else data
        source = MemorySource(frame_values(frame))
        source.stored_ndim = data.ndim
        opened = _Opened(source, index_names(frame.index), column_names(frame.columns))
        return opened.with_rows(row_axis(rows, data.ndim))
    if _is(data, "dask.dataframe", "DataFrame", "Series"):
        opened = _Opened(
            DaskSource(data), None, column_names(data.columns if data.ndim == 2 else [data.name])
        )
        return opened.with_rows(row_axis(rows, data.ndim))
    return _open_array(data, rows)


def _open_array(data: Any, rows: int | str | None) -> _Opened:
    lazy = hasattr(data, "chunks") and hasattr(data, "shape") and hasattr(data, "dtype")
    if not lazy:
        data = as_numbers(data)
    elif not hasattr(data, "__dask_graph__"):
        # An array on disk, such as an HDF5 dataset, which NumPy would load whole.
        data = dask.array.from_array(data, name=False)
    axis = row_axis(rows, data.ndim)
    if axis and data.ndim > 2:
        data, axis = data.transpose((axis, *(other for other in range(data.ndim) if other != axis))), 0
    return _Opened(DaskSource(data) if lazy else MemorySource(data)).with_rows(axis)


def _open_xarray(data: Any, rows: int | str | None) -> _Opened:
    axis = row_axis(rows, data.ndim, data.dims)
    # xarray has no public test for this. Without the attribute, data stays lazy, which is safe.
    if data.chunks is None and not getattr(data.variable, "_in_memory", False):
        stored = data.encoding.get("preferred_chunks", {})
        data = data.chunk({name: stored.get(name, "auto") for name in data.dims})
    axes = [
        (name, length, partial(as_names, data[name].values) if name in data.coords else None)
        for name, length in data.sizes.items()
    ]
    row_names = axes.pop(axis)[2]
    source = _open_array(data.data, axis).source
    # xarray removes these attributes when it decodes, so any that remain are still to be applied.
    encoding = cf_encoding(data.attrs, source.dtype, None, "the DataArray")
    return _Opened(source, row_names, flattened_names(axes), partial(rows_first, data, axis)).decoded(
        encoding
    )
