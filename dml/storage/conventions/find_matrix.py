"""Choosing the array to read from a Zarr group."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import zarr

from dml.storage.conventions.anndata import (
    anndata_member,
    enclosing_anndata,
    is_anndata,
    is_coded_column,
    read_names,
)
from dml.storage.conventions.vcf import GENOTYPES
from dml.storage.conventions.xarray import dimension_names, label_loaders
from dml.storage.naming.names import LazyNames, abridged
from dml.storage.zarr.array import written_by_dml
from dml.storage.zarr.location import Node, ZarrPath
from dml.storage.zarr.loop import start
from dml.storage.zarr.sparse import is_sparse_group


def find_matrix(place: ZarrPath, member: str | None, node: "Node | None" = None) -> "tuple[ZarrPath, Node]":
    """The array, sparse matrix or coded column at `place` or its `member`. `node` is `place`, if open.

    In any other group it is AnnData's `X`, VCF's genotypes, or the only data array.
    """
    if node is None and (node := place.node()) is None and member is None:
        raise _not_zarr(place)
    if _holds_members(node):
        for name in ("obs", member) if member else ("obs", "X", GENOTYPES):
            place.child(name).expect_node()
    if is_anndata(place, node):
        member = anndata_member(place, member)
    if member is not None:
        if isinstance(node, zarr.Array) or (node := place.child(member).node()) is None:
            raise _no_member(place, member)
        return find_matrix(place.child(member), None, node)
    assert node is not None
    if not _holds_members(node):
        return place, node
    # `written_by_dml` also refuses a newer format, whose members may mean something else.
    if written_by_dml(place, node) and (own := place.child("X").node()) is not None:
        return place.child("X"), own
    if written_by_dml(place, node) and place.child("structure").node() is not None:
        raise ValueError(f"{place} is a saved model, not a matrix. Read it with dml.load.")
    if (genotypes := place.child(GENOTYPES).node()) is not None:
        return place.child(GENOTYPES), genotypes
    candidates = _candidates(place)
    if not candidates:
        raise ValueError(f"Found no numeric array in the Zarr group {place}.")
    if len(candidates) > 1:
        raise ValueError(
            f"{place} holds several arrays: {_listing(candidates)}. "
            f"Choose one by its path, or with array={next(iter(candidates))!r}."
        )
    return find_matrix(place, next(iter(candidates)), node)


def _not_zarr(place: ZarrPath) -> Exception:
    table = place.parent()
    node = None if table is None else table.node_if_allowed()
    if node is not None and "column-order" in node.attrs:
        return FileNotFoundError(
            f"There is no column at {place}. The table has: {node.attrs['column-order']}."
        )
    if any("://" not in location for location in place.locations()) and not place.path:
        return ValueError(f"{place} is not a Zarr store: it has no zarr.json, .zarray or .zgroup.")
    return FileNotFoundError(f"Found no Zarr array or group at {place}.")


def _no_member(place: ZarrPath, member: str) -> Exception:
    node = place.node()
    if node is None:
        return _not_zarr(place)
    if isinstance(node, zarr.Array):
        return ValueError(f"{place} is an array, not a group, so array={member!r} does not apply.")
    return FileNotFoundError(f"{place} has no member {member!r}. It holds: {_listing(_candidates(place))}.")


def _listing(candidates: "dict[str, Node | None]") -> str:
    shown = [f"{name} {getattr(node, 'shape', '')}".strip() for name, node in candidates.items()]
    return abridged(shown, 20) or "no numeric array"


def _holds_members(node: "Node | None") -> bool:
    return isinstance(node, zarr.Group) and not is_sparse_group(node) and not is_coded_column(node)


def _candidates(place: ZarrPath) -> "dict[str, Node | None]":
    """The members that could be the data: matrices, or else vectors, but never coordinates."""
    members = dict(_members(place, ""))
    coordinates = set()
    for path, node in members.items():
        if isinstance(node, zarr.Array):
            named = f"{node.attrs.get('coordinates', '')} {node.attrs.get('bounds', '')}".split()
            folder = path[: path.rfind("/") + 1]
            coordinates |= {f"{folder}{name}" for name in (*dimension_names(node), *named)}
    matrices: dict[str, Node | None] = {}
    vectors: dict[str, Node | None] = {}
    for path, node in members.items():
        if not isinstance(node, zarr.Array):
            matrices[path] = node
        elif node.dtype.kind in "biufc" and node.ndim and (path not in coordinates):
            (matrices if node.ndim > 1 else vectors)[path] = node
    return matrices or vectors


def _members(place: ZarrPath, prefix: str) -> "Iterator[tuple[str, Node | None]]":
    """Arrays and sparse matrices at any depth. An unreadable member is None: it may be the one wanted."""
    names = _child_names(place)
    for name in names:
        place.child(name).expect_node()
    for name in names:
        try:
            node = place.child(name).node()
        except OSError:
            yield prefix + name, None
            continue
        if _holds_members(node):
            yield from _members(place.child(name), f"{prefix}{name}/")
        elif node is not None and not is_coded_column(node):
            yield prefix + name, node


def _child_names(place: ZarrPath) -> list[str]:
    async def listed() -> list[str]:
        return [name.strip("/") async for name in place.store.list_dir(place.path)]

    names: set[str] = set()
    # A web server may list nothing. Only then is consolidated metadata worth the risk that it is stale.
    with suppress(Exception):
        names = set(start(listed()).result())
    if not names:
        with suppress(Exception):
            names = set(zarr.open_group(place.store, path=place.path, mode="r", use_consolidated=True))
    return sorted(name for name in names if name and name != "zarr.json" and not name.startswith("."))


def other_members(place: ZarrPath) -> list[str]:
    """What a group holds besides the matrix that it is opened as, and that matrix's names."""
    if not _holds_members(node := place.node_if_allowed()):
        return []
    matrix, stored = find_matrix(place, None, node)
    names = {name for name in _child_names(place) if not f"{matrix}/".startswith(f"{place.child(name)}/")}
    if not is_anndata(place, node):
        labels = dimension_names(stored) if isinstance(stored, zarr.Array) else ()
        return sorted(names - {*labels, "sample_id", "variant_id", "variant_id_mask", f"{GENOTYPES}_mask"})
    others = []
    for name in sorted(names):
        index = getattr(place.child(name).node(), "attrs", {}).get("_index")
        others += [f"{name}/{member}" for member in _child_names(place.child(name)) if member != index]
    return others


def stored_row_names(place: ZarrPath, stored: Node) -> LazyNames:
    """Those of a vector or matrix that `find_matrix` found, whether it holds numbers or text."""
    if found := enclosing_anndata(place):
        root, (table, _) = found
        return LazyNames(partial(read_names, root.child(table)))
    if not isinstance(stored, zarr.Array) or not stored.ndim:
        return LazyNames()
    return LazyNames(label_loaders(place, stored, written_by_dml(place, stored))[0])
