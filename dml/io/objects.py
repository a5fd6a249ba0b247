"""Open what the caller already holds: arrays, data frames and xarray's objects."""

import sys
from functools import partial
from typing import Any

import dask.array

from dml.engine.matrix import Matrix
from dml.io.fields import rows_first
from dml.io.opened import Opened
from dml.storage.checks import row_axis
from dml.storage.dask_array import DaskSource
from dml.storage.encoding import cf_encoding
from dml.storage.memory import MemorySource, as_numbers
from dml.storage.names import as_names, column_names, flattened_names, index_names
from dml.storage.tiles import frame_values


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name)) for name in classes)


def open_object(data: Any, rows: int | str | None) -> Opened:
    if isinstance(data, Matrix):
        source = DaskSource(data.to_dask(), data.view) if data.transforms else data.source
        names = (partial(getattr, data, which) for which in ("row_names", "feature_names"))
        return Opened(source, *names).with_rows(row_axis(rows, 2))
    if is_instance(data, "xarray", "DataArray"):
        return _open_xarray(data, rows)
    if is_instance(data, "pandas", "DataFrame", "Series"):
        frame = data.to_frame() if data.ndim == 1 else data
        source = MemorySource(frame_values(frame))
        source.stored_ndim = data.ndim
        opened = Opened(source, index_names(frame.index), column_names(frame.columns))
        return opened.with_rows(row_axis(rows, data.ndim))
    if is_instance(data, "dask.dataframe", "DataFrame", "Series"):
        opened = Opened(DaskSource(data), None, column_names(data.columns if data.ndim == 2 else [data.name]))
        return opened.with_rows(row_axis(rows, data.ndim))
    return open_array_like(data, rows)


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
    # xarray removes these attributes when it decodes, so any that remain are still to be applied.
    encoding = cf_encoding(data.attrs, source.dtype, None, "the DataArray")
    return Opened(source, row_names, flattened_names(axes), partial(rows_first, data, axis)).decoded(encoding)
