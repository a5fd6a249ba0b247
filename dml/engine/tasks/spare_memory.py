"""Memory that a worker keeps for a moment after a task, because fresh pages cost as much as decoding."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dml.storage.workspace import Workspace

KEPT_SECONDS = 2.0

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
