"""Labels as xarray lays them out: beside a Zarr array, in vectors named after its dimensions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import zarr

from dml.numerics.arrays import Array
from dml.storage.encoding import cf_encoding
from dml.storage.naming.names import as_names
from dml.storage.zarr.location import ZarrPath
from dml.storage.zarr.whole import read_whole


def dimension_names(array: "zarr.Array[Any]") -> Sequence[Any]:
    """A name or None for each dimension."""
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return (
        list(names) if isinstance(names, list | tuple) and len(names) == array.ndim else [None] * array.ndim
    )


def label_loaders(
    place: ZarrPath, array: "zarr.Array[Any]", complete: bool
) -> list[Callable[[], Array] | None]:
    """For each dimension of the array at `place`, a function that loads its labels, if it has any.

    `complete` says that their writer stored every chunk.
    """
    parent, names = place.parent(), dimension_names(array)
    usable = [name for name in names if isinstance(name, str) and "/" not in name and name.strip(".")]
    if parent is None or not usable:
        return [None] * array.ndim
    for name in usable:
        parent.child(name).expect_node()
    # Stores that merely share a folder have nothing to do with each other.
    if not place.path and not isinstance(parent.node_if_allowed(), zarr.Group):
        return [None] * array.ndim
    return [
        _label_loader(parent.child(name), name, length, complete) if name in usable else None
        for name, length in zip(names, array.shape, strict=True)
    ]


def _label_loader(sibling: ZarrPath, name: str, length: int, complete: bool) -> Callable[[], Array] | None:
    labels = sibling.node()
    if labels is None and complete and _is_listed(sibling.parent(), name):
        return partial(_refuse_lost_labels, sibling)
    if (
        not isinstance(labels, zarr.Array)
        or labels.ndim != 1
        or dimension_names(labels)[0] not in (name, None)
    ):
        return None
    return partial(_load_labels, sibling, labels, length)


def _is_listed(group: ZarrPath | None, name: str) -> bool:
    """Whether a group that dml wrote lists that member in its consolidated metadata."""
    if group is None or not isinstance(node := group.node_if_allowed(), zarr.Group):
        return False
    if node.attrs.get("dml", {}).get("kind") != "matrix":  # type: ignore[union-attr]
        return False
    with group.explaining("the Zarr metadata"):
        listed = zarr.open_group(group.store, path=group.path, mode="r").metadata.consolidated_metadata
    return listed is not None and name in listed.metadata


def _refuse_lost_labels(place: ZarrPath) -> Array:
    raise FileNotFoundError(
        f"The names at {place} are gone. Repair the store, or pass feature_names or row_names to dml.open."
    )


def _load_labels(place: ZarrPath, labels: "zarr.Array[Any]", length: int) -> Array:
    if labels.shape != (length,):
        raise ValueError(
            f"{place} holds {labels.shape[0]:,} names for a dimension of length {length:,}. "
            "Repair it, or pass feature_names or row_names to dml.open."
        )
    values = read_whole(place, labels)
    if values.dtype.kind not in "iuf":
        return as_names(values)
    encoding = cf_encoding(labels.attrs, values.dtype, None, str(place))
    if encoding.packed:
        values = encoding.decode(values.astype(values.dtype.newbyteorder("=")), np.empty(length))
    units = str(labels.attrs.get("units"))
    if " since " not in units:
        return as_names(values)
    # Without xarray, or in a calendar that NumPy's dates cannot express, times stay numbers with their unit.
    with suppress(ImportError, ValueError):
        import xarray

        attributes = {"units": units, "calendar": labels.attrs.get("calendar", "standard")}
        return as_names(xarray.decode_cf(xarray.Dataset({"times": ("row", values, attributes)})).times.values)
    return as_names(values) + f" {units}"
