"""Put a weight for each column in the order of a matrix's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dml.base.inputs import as_weights
from dml.engine.matrix import Matrix
from dml.engine.naming.keys import places_in
from dml.io.fields import Field, grid_of, on_grid
from dml.io.vectors import named_object
from dml.numerics.arrays import Array
from dml.storage.checks import is_instance


def column_weights(values: Any, X: Matrix, name: str) -> Array:
    """From a number, a vector, a Series keyed by column name, a labelled grid, or a dict of grids."""
    if isinstance(values, Mapping) or is_instance(values, "xarray", "DataArray"):
        values = _from_grids(values, X, name)
    if (order := places_in(values, name, X.lazy_feature_names, X.shape[1], "column")) is not None:
        values = named_object(values, name).load()[order]
    return as_weights(values, X.shape[1], name, "column")


def _from_grids(values: Any, X: Matrix, name: str) -> Any:
    """A weight for each cell of the fields of `X`. A DataArray that is a plain vector is left as it is."""
    grids = _grids(X)
    if not isinstance(values, Mapping):
        is_plain = not grids or (
            values.shape == X.shape[1:] and all(values.dims[0] not in grid.dims for grid in grids)
        )
        if values.ndim <= 1 and is_plain:
            return values if values.ndim else float(values)
    if not grids:
        raise ValueError(
            f"{name} is a labelled grid, but the columns of X are not the cells of one. Pass a DataArray as "
            "X, with no earlier step that drops or mixes columns, or give a weight for each column."
        )
    if not isinstance(values, Mapping):
        return np.concatenate([on_grid(values, grid, name) for grid in grids])
    if absent := [grid.name for grid in grids if grid.name not in values]:
        raise ValueError(f"{name} has no entry for the fields {absent}. It has {list(values)}.")
    each = ((values[grid.name], grid) for grid in grids)
    return np.concatenate(
        [
            np.full(grid.size, own) if np.isscalar(own) else on_grid(own, grid, f"{name}[{grid.name!r}]")
            for own, grid in each
        ]
    )


def _grids(X: Matrix) -> list[Any]:
    """Those of the fields that `X` is from, if earlier steps of a pipeline left the columns as they were."""
    origin = X.origin
    if not isinstance(origin, Field) or origin.shape != X.shape:
        return []
    is_same = np.array_equal(np.asarray(origin.feature_names), np.asarray(X.feature_names))
    return list(map(grid_of, origin.fields())) if is_same else []
