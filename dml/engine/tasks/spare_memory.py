"""Memory that a worker keeps for a moment after a task, because fresh pages cost as much as decoding."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dml.storage.workspace import Workspace

KEPT_SECONDS = 2.0
# The options of glibc's `mallopt`, the limits that it would reach by itself, and the second one's start.
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_GROWN_TRIM, _GROWN_MMAP, _FIRST_MMAP = 64 * 2**20, 32 * 2**20, 128 * 2**10

_lock = threading.Lock()
_spare: list[Workspace] = []
_expiry = threading.Timer(0, _spare.clear)


@contextmanager
def spare_workspace() -> Iterator[Workspace]:
    """One that an earlier task left, if there is any. All are let go once tasks stop coming."""
    global _expiry
    with _lock:
        _expiry.cancel()
        workspace = _spare.pop() if _spare else Workspace()
        _let_malloc_keep(True)
    try:
        yield workspace
    finally:
        with _lock:
            _spare.append(workspace)
            _expiry.cancel()
            _expiry = threading.Timer(KEPT_SECONDS, _let_go)
            _expiry.daemon = True
            _expiry.start()


def _let_go() -> None:
    with _lock:
        _spare.clear()
        _let_malloc_keep(False)


def _let_malloc_keep(keep: bool) -> None:
    """Dask's Nanny makes malloc hand back every large block at once, which slows a pass by a tenth."""
    chosen = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if chosen.isdigit() and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, _GROWN_TRIM if keep else int(chosen))
        libc.mallopt(_MMAP_THRESHOLD, _GROWN_MMAP if keep else _FIRST_MMAP)
        if not keep:
            libc.malloc_trim(0)
