"""Empirical orthogonal functions: PCA of gridded fields, with xarray's labels in and out."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dml.base.estimator import output
from dml.base.inputs import as_matrix
from dml.io.fields import Field, along_samples, grid_of, on_grid
from dml.numerics.arrays import Array
from dml.pipeline.axes import input_axes
from dml.storage.fs.extras import require

if TYPE_CHECKING:
    import xarray

__all__ = ["components", "latitude_weights", "scores"]

_DEGREES_NORTH = ("degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen")


def latitude_weights(X: Any, *, latitude: str | None = None, mask: Any = None) -> Array:
    """`sqrt(cos(latitude))` for each column of `X`, as `PCA.fit` takes for `feature_weight`.

    On a regular grid, each cell's variance then counts by its area. No values of `X` are read.

    Parameters
    ----------
    X : DataArray, or a Matrix that `dml.open` made from one or from an xarray store
    latitude : str, optional
        The coordinate, in degrees. By default it is found by its CF attributes or its name.
    mask : DataArray, optional
        Over some of the grid's dimensions. Cells where it is false, 0 or NaN get no weight.

    Returns
    -------
    ndarray of shape (n_features,)
    """
    return np.concatenate([_cell_weights(grid_of(field), latitude, mask) for field in _fields(X)])


def _cell_weights(grid: "xarray.DataArray", latitude: str | None, mask: Any) -> Array:
    found = [name for name, values in grid.coords.items() if _is_latitude(str(name), values, latitude)]
    if len(found) != 1:
        raise ValueError(
            f"Found {len(found)} latitudes among the columns' coordinates {list(grid.coords)}; "
            "name one with latitude="
        )
    degrees = grid[found[0]].astype(np.float64)
    if (abs(degrees) > 90.001).any() or str(degrees.attrs.get("units")).startswith("rad"):
        raise ValueError(f"The coordinate {found[0]!r} must be in degrees, from -90 to 90")
    weights = degrees.copy(data=np.sqrt(np.cos(np.deg2rad(degrees.values)).clip(0))).fillna(0)
    inside = True if mask is None else np.nan_to_num(on_grid(mask, grid, "mask")) != 0
    return on_grid(weights, grid, "latitude") * inside


def components(model: Any, X: Any) -> Any:
    """The components of `model` on the grid of `X`, along a new dimension `mode` that counts from 1.

    `model` is a fitted PCA, or a pipeline that ends in one. Cells that were missing or had no weight are NaN.
    The coordinates `explained_variance` and `explained_variance_ratio` go along `mode`. Nothing is read.
    For several fields side by side, it is a dict with a DataArray for each, under the field's name.
    """
    matrix = as_matrix(X)
    grids, axes = list(map(grid_of, _fields(matrix))), input_axes(model, matrix)
    parts = np.split(axes.components, np.cumsum([grid.size for grid in grids[:-1]], dtype=int), axis=1)
    maps = [
        _with_modes(part.reshape(-1, *grid.shape), ("mode", *grid.dims), grid.coords, axes.pca, "components")
        for part, grid in zip(parts, grids, strict=True)
    ]
    if len(maps) == 1:
        return maps[0]
    names = [grid.name for grid in grids]
    return dict(zip(names if len(set(names) - {None}) == len(maps) else range(len(maps)), maps, strict=True))


def scores(model: Any, X: Any) -> "xarray.DataArray":
    """`model.transform(X)` over the sample dimension of `X` and `mode`. Lazy, unless `X` is in memory."""
    matrix = as_matrix(X)
    data, axes = _fields(matrix)[0], input_axes(model, matrix)
    return _with_modes(output(axes.scores), (data.dims[0], "mode"), along_samples(data), axes.pca, "scores")


def _fields(X: Any) -> "list[xarray.DataArray]":
    require("xarray", "dml.climate")
    matrix = as_matrix(X)
    if not isinstance(matrix, Field):
        raise ValueError(
            "X has no named dimensions. Pass a DataArray or a variable of an xarray store, and choose its "
            "sample dimension with rows=, not transpose=. A selection of columns has no grid; use a mask"
        )
    return matrix.fields()


def _is_latitude(name: str, values: "xarray.DataArray", chosen: str | None) -> bool:
    if chosen is not None:
        return name == chosen
    described = values.attrs.get("standard_name") == "latitude"
    return (
        described
        or str(values.attrs.get("units")).lower() in _DEGREES_NORTH
        or name.lower() in ("lat", "latitude")
    )


def _with_modes(values: Any, dims: tuple[Any, ...], coords: Any, pca: Any, name: str) -> "xarray.DataArray":
    if dims.count("mode") > 1:
        raise ValueError("X has a dimension named 'mode' already; rename it")
    modes = {
        "mode": np.arange(1, pca.n_components_ + 1),
        "explained_variance": ("mode", pca.explained_variance_),
        "explained_variance_ratio": ("mode", pca.explained_variance_ratio_),
    }
    labelled = require("xarray", "dml.climate").DataArray(values, dims=dims, name=name)
    labelled = labelled.assign_coords(coords).assign_coords(modes).copy(deep=False)
    for coordinate in labelled.coords.values():
        # The input's chunks and codecs would stop the result from being written in another format.
        coordinate.encoding = {
            key: coordinate.encoding[key] for key in ("units", "calendar") if key in coordinate.encoding
        }
    return labelled
