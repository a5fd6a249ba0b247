"""Matrices that were flattened from labelled dimensions, and can give them back."""

import os
from collections.abc import Callable, Hashable
from pathlib import PurePath
from typing import Any

import numpy as np
import zarr

from dml.engine.matrix import Matrix
from dml.storage.conventions.xarray import dimension_names
from dml.storage.fs.extras import require
from dml.storage.source import Source
from dml.storage.zarr.location import ZarrPath


class Field(Matrix):
    """`labelled()` gives a DataArray, rows first, with the coordinates. Its values are not to be read."""

    def __init__(self, source: Source, labelled: Callable[[], Any], **names: Any) -> None:
        super().__init__(source, **names)
        self.labelled = labelled


def rows_first(data: Any, axis: int) -> Any:
    return data.transpose(data.dims[axis], ...)


def stored_variable(place: ZarrPath, array: "zarr.Array[Any]", axis: int) -> Any:
    """The array at `place` as xarray sees it."""
    import xarray

    parent = place.parent()
    if parent is None or not isinstance(parent.node_if_allowed(), zarr.Group):
        alone = xarray.DataArray(np.broadcast_to(np.nan, array.shape), dims=dimension_names(array))
        return rows_first(alone, axis)
    name = str(place).replace("\\", "/").rpartition("/")[2]
    dataset = xarray.open_zarr(parent.store, group=parent.path or None, chunks=None, consolidated=False)
    return rows_first(dataset[name], axis)


def is_netcdf(source: Any) -> bool:
    is_path = isinstance(source, str | PurePath)
    return is_path and str(source).lower().endswith((".nc", ".nc4")) and os.path.isfile(source)


def open_netcdf(path: str | PurePath) -> Any:
    """A lazy Dataset, which workers with another working directory can read too."""
    xarray, path = require("xarray", "Reading NetCDF"), os.path.abspath(path)
    try:
        dataset = xarray.open_dataset(path)
    except ValueError:
        require("netCDF4", f"{path} is not NetCDF 3. Reading NetCDF 4")
        raise
    for name, variable in dataset.data_vars.items():
        # Dask cannot choose chunks for text or for the dates of other calendars.
        if variable.dtype.kind in "biuf" and variable.size:
            dataset[name] = variable.chunk("auto")
            dataset[name].encoding["source"] = path
    return dataset


def data_variable(dataset: Any, name: Hashable | None) -> Any:
    """The variable `name` of an xarray Dataset, or the only one that does not just describe coordinates."""
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    names = [key for key, variable in dataset.data_vars.items() if key not in bounds and variable.ndim]
    if name is None and len(names) == 1:
        return dataset[names[0]]
    if name not in dataset.data_vars:
        raise ValueError(f"Choose one of the Dataset's variables with array=: {names}.")
    return dataset[name]
