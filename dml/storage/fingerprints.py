"""What changes when stored data does, found without reading it."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from zarr.storage import LocalStore, ZipStore

from dml.numerics.arrays import Array
from dml.storage.url_store import UrlStore
from dml.storage.zarr_location import Place, innermost

# What file systems call the things that change with an object's content.
_STAMPS = ("ETag", "etag", "generation", "md5Hash", "CRC", "mtime", "LastModified", "last_modified")
# Copies in scratch space are made anew by each process, so they are known by what they were made from.
_origins: dict[str, Any] = {}


def note_origin(url: str, origin: Any) -> None:
    """The store at `url` follows from `origin`, which changes when the store's content would."""
    _origins[url] = origin


def fingerprint(place: Place) -> Any:
    """The address of `place` and a digest of one listing of it. None if that would not show a change."""
    address, store = str(place), innermost(place.store)
    for url, origin in _origins.items():
        if address.startswith(url):
            return origin, address.removeprefix(url)
    entries: Iterable[Any] = ()
    with place.explaining("the list of chunks"):
        if isinstance(store, LocalStore):
            entries = _files(str(store.root / place.path))
        elif isinstance(store, ZipStore) and store.path is not None:
            entries = [_stamp(str(store.path))]
        elif isinstance(store, UrlStore) and not store.fs.is_read_only:
            entries = _objects(store, place.path)
        total, count = hashlib.sha256(), 0
        for entry in entries:
            total.update(repr(entry).encode())
            count += 1
    return (address, total.hexdigest()) if count else None


def mapped_file(values: Array) -> Any:
    """Where in which file `values` lie, if they are mapped read-only. Otherwise None."""
    whole = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.mode != "r" or not os.path.exists(whole.filename or ""):
        return None
    start = whole.offset + values.ctypes.data - whole.ctypes.data
    return _stamp(str(whole.filename)), start, values.shape, values.strides, values.dtype


def _stamp(path: str) -> tuple[str, int, int]:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns


def _files(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as listing:
        entries = sorted((entry.path, entry.is_dir()) for entry in listing)
    for path, is_folder in entries:
        yield from _files(path) if is_folder else [_stamp(path)]


def _objects(store: UrlStore, path: str) -> list[Any]:
    store.fs.invalidate_cache()
    try:
        found = store.fs.find(store.path_of(path), detail=True)
    except PermissionError:
        # A bucket may allow reading, but no listing.
        return []
    entries = [
        (name, facts["size"], [str(facts[key]) for key in _STAMPS if facts.get(key)])
        for name, facts in sorted(found.items())
    ]
    return entries if all(stamps for *_, stamps in entries) else []
