"""Where an AnnData store keeps its matrices, their names, and the columns of `obs` and `var`."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import zarr

from dml.numerics.arrays import Array
from dml.storage.naming.names import as_names
from dml.storage.zarr.location import Node, ZarrPath
from dml.storage.zarr.whole import read_whole

# The tables that name the rows and the columns of each kind of member.
_TABLES = {
    "raw/X": ("obs", "raw/var"),
    "X|layers/[^/]+": ("obs", "var"),
    "obsp/[^/]+": ("obs", "obs"),
    "varp/[^/]+": ("var", "var"),
    "obsm?/[^/]+": ("obs", None),
    "varm?/[^/]+": ("var", None),
}
# Marks a table whose index only counts the rows of a matrix that had no names.
UNNAMED = "dml-unnamed"
_COLUMN_GROUPS = ("categorical", "nullable-integer", "nullable-boolean", "nullable-string-array")


def is_anndata(place: ZarrPath, node: "Node | None") -> bool:
    if not isinstance(node, zarr.Group):
        return False
    if "encoding-type" in node.attrs:
        return node.attrs["encoding-type"] == "anndata"
    # Before version 0.8, anndata did not mark the root.
    return all(_index_place(place.child(table)) is not None for table in ("obs", "var"))


def anndata_member(place: ZarrPath, member: str | None) -> str:
    """`X` by default. A layer may go by its bare name."""
    if member is None:
        return "X"
    is_layer = place.child(member).node() is None and place.child(f"layers/{member}").node() is not None
    return f"layers/{member}" if is_layer else member


def enclosing_anndata(place: ZarrPath) -> tuple[ZarrPath, tuple[str, str | None]] | None:
    """The store that holds the member at `place`, and the tables that name the member's axes."""
    for pattern, tables in _TABLES.items():
        if found := re.search(f"/({pattern})$", str(place).replace("\\", "/")):
            root: ZarrPath | None = place
            for _ in found[1].split("/"):
                root = root and root.parent()
            if root is not None and is_anndata(root, root.node_if_allowed()):
                return root, tables
    return None


def anndata_names(place: ZarrPath, shape: tuple[int, ...]) -> list[Callable[[], Array | None] | None] | None:
    """A loader of names for each axis, if `place` is a matrix or a column of an AnnData store."""
    found = enclosing_anndata(place) if len(shape) <= 2 else None
    if found is None:
        return None
    root, tables = found
    return [
        None if table is None else partial(read_names, root.child(table), length)
        for table, length in zip(tables, shape, strict=False)
    ]


def is_logged(place: ZarrPath) -> bool:
    """Whether `place` is the `X` of a store that has been through scanpy's `log1p`."""
    found = enclosing_anndata(place)
    if found is None or str(found[0].child("X")) != str(place):
        return False
    return found[0].child("uns/log1p").node_if_allowed() is not None


def read_names(table: ZarrPath, length: int | None = None) -> Array | None:
    node = table.node()
    return None if node is not None and node.attrs.get(UNNAMED) else read_index(table, length)


def read_index(table: ZarrPath, length: int | None = None) -> Array:
    """The names of the rows of `obs` or `var`."""
    place = _index_place(table)
    node = None if place is None else place.node()
    if place is None or node is None:
        raise FileNotFoundError(f"{table} has no index. Pass feature_names and row_names to dml.open.")
    names = as_names(np.ma.getdata(read_column(place, node)))
    if length is not None and len(names) != length:
        raise ValueError(f"{table} names {len(names):,} rows, but its matrix has {length:,}.")
    return names


def _index_place(table: ZarrPath) -> ZarrPath | None:
    node = table.node()
    if isinstance(node, zarr.Array):
        return table if "index" in (node.dtype.names or ()) else None
    return table.child(str(node.attrs["_index"])) if node is not None and "_index" in node.attrs else None


def is_coded_column(node: "Node | None") -> bool:
    """Whether the stored numbers are not the column's values: it is categorical, or has a mask."""
    if isinstance(node, zarr.Array):
        return str(node.attrs.get("categories")).startswith("__categories/")
    return node is not None and node.attrs.get("encoding-type") in _COLUMN_GROUPS


def read_column(place: ZarrPath, node: Node) -> Array:
    """A column of a table, in memory. Missing entries are masked."""
    if not is_coded_column(node):
        values = _read(place, node)
        return values["index"] if values.dtype.names else values
    if isinstance(node, zarr.Array):
        table = place.parent() or place
        codes, categories = _read(place, node), _member(table, str(node.attrs["categories"]))
    elif node.attrs["encoding-type"] == "categorical":
        codes, categories = _member(place, "codes"), _member(place, "categories")
    else:
        values = _member(place, "values")
        # Missing text is stored as "". With none, the mask is all fill, and has no chunks to read.
        is_complete = values.dtype.kind == "O" and values.all()
        return np.ma.MaskedArray(values, False if is_complete else _member(place, "mask"))
    values = np.ma.getdata(categories)[codes] if len(categories) else codes
    return np.ma.MaskedArray(values, codes < 0)


def _member(group: ZarrPath, name: str) -> Array:
    place = group.child(name)
    if (node := place.node()) is None:
        raise FileNotFoundError(f"The column is incomplete: there is no {place}.")
    return read_column(place, node)


def _read(place: ZarrPath, array: Any) -> Array:
    values = read_whole(place, array)
    return values.astype(object) if values.dtype.kind == "T" else values
