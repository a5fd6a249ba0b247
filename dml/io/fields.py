"""Matrices that were flattened from labelled dimensions, and can give them back."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import zarr

from dml.engine.matrix import Matrix
from dml.numerics.arrays import Array
from dml.storage.checks import is_instance
from dml.storage.conventions.xarray import dimension_names
from dml.storage.fs.extras import require
from dml.storage.row_vectors import RowValues
from dml.storage.source import Source
from dml.storage.versions import check_all
from dml.storage.zarr.location import ZarrPath
from dml.storage.zarr.whole import check_stored


class Field(Matrix):
    """`fields()` gives a DataArray, rows first, for each variable whose cells are among the columns, in turn.

    They are for the coordinates: their values are not to be read.
    """

    def __init__(self, source: Source, fields: Callable[[], list[Any]], **names: Any) -> None:
        super().__init__(source, **names)
        self.fields = fields

    def _taken(self, rows: RowValues | None, columns: Array | None) -> Matrix:
        taken = super()._taken(rows, columns)
        if rows is None or columns is not None:
            return taken
        names = {"row_names": taken.lazy_row_names, "feature_names": taken.lazy_feature_names}
        return Field(taken.source, partial(_some_samples, self.fields, rows), facts=taken.facts, **names)


def one_field(labelled: Callable[[], Any]) -> list[Any]:
    return [labelled()]


def stacked_fields(parts: Sequence[Field], axis: int, keys: Sequence[str] | None) -> list[Any]:
    """The `fields` of a stack, whose other axis is that of its first part."""
    each = [part.fields() for part in parts]
    if axis:
        named = zip(keys or [""] * len(parts), each, strict=True)
        fields = [
            field.rename(key) if key and len(own) == 1 else field for key, own in named for field in own
        ]
        return [
            fields[0],
            *(
                _with_samples(field, fields[0].dims[0], parts[0].shape[0], along_samples(fields[0]))
                for field in fields[1:]
            ),
        ]
    samples, along = each[0][0].dims[0], [along_samples(own[0]) for own in each]
    joined = {
        name: (samples, np.concatenate([coords[name].values for coords in along]), values.attrs)
        for name, values in along[0].items()
        if values.ndim and all(name in coords and coords[name].ndim for coords in along)
    }
    return [_with_samples(field, samples, sum(part.shape[0] for part in parts), joined) for field in each[0]]


def _some_samples(fields: Callable[[], list[Any]], rows: RowValues) -> list[Any]:
    whole, rows = fields(), np.asarray(rows)
    along = {name: values[rows] for name, values in along_samples(whole[0]).items() if values.ndim}
    return [_with_samples(field, whole[0].dims[0], len(rows), along) for field in whole]


def _with_samples(field: Any, samples: Hashable, count: int, along: Mapping[Hashable, Any]) -> Any:
    grid = grid_of(field)
    blank = np.broadcast_to(np.nan, (count, *grid.shape))
    return type(field)(blank, {**grid.coords, **along}, (samples, *grid.dims), field.name)


def along_samples(field: Any) -> dict[Hashable, Any]:
    """The coordinates that are the same all over the grid."""
    return {
        name: values.variable for name, values in field.coords.items() if set(values.dims) <= {field.dims[0]}
    }


def grid_of(field: Any) -> Any:
    """One sample, without the coordinates that change from sample to sample."""
    samples = field.dims[0]
    return field.drop_vars([name for name in field.coords if samples in field[name].dims]).isel({samples: 0})


def on_grid(values: Any, grid: Any, name: str) -> Array:
    """A DataArray over some of the dimensions of `grid`, as a value for each of its cells, in C order.

    It may list the cells in another order, or more of them, but a cell that it lacks is a mistake.
    """
    if not is_instance(values, "xarray", "DataArray") or not set(values.dims) <= set(grid.dims):
        raise ValueError(f"{name} must be a DataArray whose dimensions are among {grid.dims}")
    for dimension in values.dims:
        if dimension in values.indexes and dimension in grid.indexes:
            known, wanted = values.indexes[dimension], grid.indexes[dimension]
            if known.equals(wanted):
                continue
            if not known.is_unique:
                raise ValueError(f"{name} repeats {dimension}={known[known.duplicated()][0]}")
            if ((places := known.get_indexer(wanted)) < 0).any():
                raise ValueError(
                    f"{name} lacks {dimension}={wanted[places.argmin()]}. Put it on the grid of X first"
                )
            values = values.isel({dimension: places})
        elif values.sizes[dimension] != grid.sizes[dimension]:
            own, needed = values.sizes[dimension], grid.sizes[dimension]
            raise ValueError(f"{name} has {own:,} cells along {dimension}, but X has {needed:,}")
    return values.variable.set_dims(dict(grid.sizes)).values.ravel()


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
    check_all(place.opening.versions)
    for coordinate in dataset[name].coords:
        beside = parent.child(str(coordinate))
        if isinstance(stored := beside.node(), zarr.Array) and stored.ndim:
            check_stored(beside, stored)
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
        raise ValueError(f"Choose one of the Dataset's variables with array=, or a list of several: {names}.")
    return dataset[name]
