"""Choosing the array to read from a Zarr group."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import zarr

from dml.storage.zarr_array import written_by_dml
from dml.storage.zarr_bytes import run_all
from dml.storage.zarr_location import Node, Place
from dml.storage.zarr_names import dimension_names

_LISTED = 20


def find_array(
    place: Place, member: str | None, node: "Node | None" = None
) -> "tuple[Place, zarr.Array[Any]]":
    """The array at `place` or its `member`; in a group, the only data array. `node` is `place`, if open."""
    if member is not None:
        if isinstance(node, zarr.Array) or (node := place.child(member).node()) is None:
            raise _no_member(place, member)
        place = place.child(member)
    elif node is None and (node := place.node()) is None:
        raise _not_zarr(place)
    if isinstance(node, zarr.Group) and not _is_sparse(node):
        # Refuses a newer format, whose members may mean something else.
        written_by_dml(place, node)
        candidates = _candidates(place)
        if not candidates:
            raise ValueError(f"Found no numeric array in the Zarr group {place}.")
        if len(candidates) > 1:
            raise ValueError(
                f"{place} holds several arrays: {_listing(candidates)}. "
                f"Choose one by its path, or with array={next(iter(candidates))!r}."
            )
        return find_array(place, next(iter(candidates)))
    if isinstance(node, zarr.Group):
        raise ValueError(
            f"{place} is a sparse matrix in AnnData's layout, which dml does not read from a path. "
            "Pass anndata.experimental.read_elem_lazy(...) of it."
        )
    if str(place).endswith("/call_genotype"):
        raise ValueError(
            f"{place} holds VCF allele indices, not dosages, and dml does not convert them. "
            "Pass a matrix of allele counts."
        )
    return place, node


def _not_zarr(place: Place) -> Exception:
    if any("://" not in location for location in place.locations()) and not place.path:
        return ValueError(f"{place} is not a Zarr store: it has no zarr.json, .zarray or .zgroup.")
    return FileNotFoundError(f"Found no Zarr array or group at {place}.")


def _no_member(place: Place, member: str) -> Exception:
    node = place.node()
    if node is None:
        return _not_zarr(place)
    if isinstance(node, zarr.Array):
        return ValueError(f"{place} is an array, not a group, so array={member!r} does not apply.")
    return FileNotFoundError(f"{place} has no member {member!r}. It holds: {_listing(_candidates(place))}.")


def _listing(candidates: "dict[str, Node | None]") -> str:
    shown = [f"{name} {getattr(node, 'shape', '')}".strip() for name, node in candidates.items()]
    more = f" and {len(shown) - _LISTED:,} more" if len(shown) > _LISTED else ""
    return ", ".join(shown[:_LISTED]) + more or "no numeric array"


def _is_sparse(group: zarr.Group) -> bool:
    return group.attrs.get("encoding-type") in ("csr_matrix", "csc_matrix")


def _candidates(place: Place) -> "dict[str, Node | None]":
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


def _members(place: Place, prefix: str) -> "Iterator[tuple[str, Node | None]]":
    """Arrays and sparse matrices at any depth. An unreadable member is None: it may be the one wanted."""
    for name in _child_names(place):
        try:
            node = place.child(name).node()
        except OSError:
            yield prefix + name, None
            continue
        if isinstance(node, zarr.Group) and not _is_sparse(node):
            yield from _members(place.child(name), f"{prefix}{name}/")
        elif node is not None:
            yield prefix + name, node


def _child_names(place: Place) -> list[str]:
    async def listed() -> list[str]:
        return [name.strip("/") async for name in place.store.list_dir(place.path)]

    names: set[str] = set()
    # A web server may list nothing. Only then is consolidated metadata worth the risk that it is stale.
    with suppress(Exception):
        names = set(run_all([listed()])[0])
    if not names:
        with suppress(Exception):
            names = set(zarr.open_group(place.store, path=place.path, mode="r", use_consolidated=True))
    return sorted(name for name in names if name and name != "zarr.json" and not name.startswith("."))
