"""Open what the caller already holds: arrays, data frames and xarray's objects."""

import os
from functools import partial
from typing import Any

import dask.array

from dml.engine.matrix import Matrix
from dml.engine.naming.keys import row_names_of
from dml.engine.passes.computed import as_source
from dml.engine.passes.results import note_of
from dml.io.fields import rows_first
from dml.io.opened import Opened
from dml.storage.checks import is_instance, row_axis
from dml.storage.conventions.netcdf import variable_encoding
from dml.storage.dask_array import DaskSource
from dml.storage.files.tables import is_identifier
from dml.storage.fs.extras import require
from dml.storage.memory import MemorySource, as_numbers
from dml.storage.naming.names import as_names, column_names, flattened_names, index_names
from dml.storage.tiles import frame_values, is_sparse


def open_object(data: Any, rows: int | str | None) -> Opened:
    if isinstance(data, Matrix):
        opened = Opened(as_source(data.view), data.lazy_row_names, data.lazy_feature_names, facts=data.facts)
        return opened.with_rows(row_axis(rows, 2))
    if is_instance(data, "xarray", "DataArray"):
        return _open_xarray(data, rows)
    if is_instance(data := as_pandas(data), "pandas", "DataFrame", "Series"):
        frame = data.to_frame() if data.ndim == 1 else data
        source = MemorySource(frame_values(frame))
        source.stored_ndim = data.ndim
        opened = Opened(source, index_names(frame.index), column_names(frame.columns))
        return opened.with_rows(row_axis(rows, data.ndim))
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        names = row_names_of(data), column_names(data.columns if data.ndim == 2 else [data.name])
        return Opened(DaskSource(data), *names).with_rows(row_axis(rows, data.ndim))
    if isinstance(data, dask.array.Array) and data.ndim and not row_axis(rows, data.ndim):
        note = note_of(data)
        return Opened(DaskSource(data), row_names_of(data), note.feature_names if note else None)
    if isinstance(data, dask.array.Array) and data.ndim == 2 and (note := note_of(data)):
        return Opened(DaskSource(data), note.row_names, note.feature_names).transposed()
    if (known := row_names_of(data)).implied and not row_axis(rows, data.ndim):
        return open_array_like(data, rows)._replace(row_names=known)
    return open_array_like(data, rows)


def refuse_list_of_matrices(data: Any, or_texts: bool = False) -> None:
    """NumPy would load each item whole, and take it for one sample.

    `or_texts` takes texts for paths, for a caller to which they cannot be labels.
    """
    if not isinstance(data, list | tuple):
        return
    for item in {type(item): item for item in data}.values():
        is_path = isinstance(item, os.PathLike) or (
            or_texts and isinstance(item, str) and ("://" in item or os.path.exists(item))
        )
        is_matrix = isinstance(item, Matrix) or hasattr(item, "columns") or hasattr(item, "obs_names")
        is_array = hasattr(item, "chunks") or is_sparse(item)
        if is_path or is_matrix or (is_array and item.ndim > 1):
            kind = "paths" if is_path else f"{type(item).__name__} objects"
            raise ValueError(
                f"A list of {kind} is not a matrix. Stack their rows with dml.concat(parts), or their "
                "columns with dml.concat(parts, axis=1)."
            )


def as_pandas(data: Any) -> Any:
    """An Arrow or polars table as a pandas frame, and anything else as it is.

    They have no index, so a first column of distinct texts, or one titled like "id", becomes that.
    """
    if not (is_instance(data, "pyarrow", "Table", "RecordBatch") or is_instance(data, "polars", "DataFrame")):
        return data
    require("pandas", "Reading an Arrow or polars table")
    frame = data.to_pandas()
    if frame.shape[1] > 1 and index_names(frame.index) is None:
        title, first = frame.columns[0], frame.iloc[:, 0]
        if is_identifier(title) or (first.dtype.kind in "OUT" and first.is_unique):
            return frame.set_index(title)
    return frame


def open_array_like(data: Any, rows: int | str | None) -> Opened:
    lazy = hasattr(data, "chunks") and hasattr(data, "shape") and hasattr(data, "dtype")
    if not lazy:
        data = as_numbers(data)
    elif not hasattr(data, "__dask_graph__"):
        # An array on disk, such as an HDF5 dataset, which NumPy would load whole.
        data = dask.array.from_array(data, name=False)
    axis = row_axis(rows, data.ndim)
    if axis and data.ndim > 2:
        data, axis = data.transpose((axis, *(other for other in range(data.ndim) if other != axis))), 0
    return Opened(DaskSource(data) if lazy else MemorySource(data)).with_rows(axis)


def _open_xarray(data: Any, rows: int | str | None) -> Opened:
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
    source = open_array_like(data.data, axis).source
    encoding = variable_encoding(data, source.dtype)
    return Opened(source, row_names, flattened_names(axes), partial(rows_first, data, axis)).decoded(encoding)
