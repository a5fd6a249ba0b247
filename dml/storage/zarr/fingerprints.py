"""What changes when stored data does, found without reading it."""

import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from zarr.storage import LocalStore, ZipStore

from dml.numerics.arrays import Array
from dml.storage.versions import clock_tick
from dml.storage.zarr.location import ZarrPath, innermost
from dml.storage.zarr.url_store import UrlStore

# What file systems call the things that change with an object's content.
_TIMES = "mtime", "LastModified", "Last-Modified", "last_modified"
_STAMPS = "ETag", "etag", "generation", "md5Hash", "CRC", *_TIMES
_SAMPLES, _SAMPLE_BYTES = 64, 4096
_SECOND = 10**9


class Fingerprint(NamedTuple):
    name: str
    # None if a change would not show.
    stamp: str | None


# Copies in scratch space are made anew by each process, so they are known by what they were made from.
_origins: dict[str, tuple[str, Any, str | None]] = {}


def note_origin(url: str, original: Fingerprint, options: Any) -> None:
    """The store at `url` is a copy of a file, read with `options`."""
    _origins[url] = original.name, options, original.stamp


def fingerprint(place: ZarrPath) -> tuple[Fingerprint, Any]:
    """From one listing of `place`. For a converted file: that of the file, with its reading options."""
    address, store = str(place), innermost(place.store)
    for url, (name, options, stamp) in _origins.items():
        if address.startswith(url):
            return Fingerprint(name, stamp), (options, address.removeprefix(url))
    stamp = None
    with place.explaining("the list of chunks"):
        if isinstance(store, LocalStore):
            stamp = local_stamp(str(store.root / place.path), wait=True)
        elif isinstance(store, ZipStore) and store.path is not None:
            stamp = local_stamp(str(store.path), wait=True)
        elif isinstance(store, UrlStore) and not store.fs.is_read_only:
            store.fs.invalidate_cache()
            # A bucket may allow reading, but no listing.
            with suppress(PermissionError):
                stamp = listed_stamp(store.fs.find(store.path_of(place.path), detail=True))
    return Fingerprint(address, stamp), None


def mapped_file(values: Array) -> Any:
    """Where in which file `values` lie, if they are mapped read-only. Otherwise None."""
    whole = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or whole.mode != "r" or not os.path.exists(whole.filename or ""):
        return None
    path, start = str(whole.filename), whole.offset + values.ctypes.data - whole.ctypes.data
    # The file may have been replaced while the map still shows the old one, so compare samples of both.
    shown = whole.reshape(-1, order="A").view(np.uint8)
    with open(path, "rb") as file:
        for at in range(0, len(shown), max(len(shown) // _SAMPLES, _SAMPLE_BYTES)):
            file.seek(whole.offset + at)
            sample = shown[at : at + _SAMPLE_BYTES].tobytes()
            if file.read(len(sample)) != sample:
                return None
    return local_stamp(path, wait=True), start, values.shape, values.strides, values.dtype


def local_stamp(path: str, wait: bool) -> str:
    """Of a file, or of all files in a folder.

    With `wait`, sleep until the file system's clock has ticked, so that any later write changes the stamp.
    """
    total, newest = hashlib.sha256(), 0
    for file in _files(path) if os.path.isdir(path) else [path]:
        status = os.stat(file)
        # Copying and unpacking can set mtime back, but not ctime.
        total.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        newest = max(newest, status.st_ctime_ns)
    tick = clock_tick(newest)
    if wait and (left := min(newest + tick - time.time_ns(), tick)) > 0:
        time.sleep(left / _SECOND)
    return total.hexdigest()


def listed_stamp(found: Mapping[str, Mapping[str, Any]]) -> str | None:
    """Of the objects that fsspec describes. None unless each has a time or ETag."""
    total = hashlib.sha256()
    for name in sorted(found):
        if not (stamps := [str(found[name][key]) for key in _STAMPS if found[name].get(key)]):
            return None
        total.update(repr((name, found[name].get("size"), stamps)).encode())
    return total.hexdigest() if found else None


def _files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = sorted((entry.path, entry.is_dir()) for entry in listing)
    for path, is_folder in entries:
        yield from _files(path) if is_folder else [path]
