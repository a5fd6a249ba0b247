"""Share the cores between Dask's threads and BLAS's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_limiter: Any = None


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_shared_by(threads: int) -> Iterator[None]:
    """Divide BLAS's threads among `threads` tasks.

    The limit is process-wide, so of overlapping users the first sets it and the last restores it.
    """
    global _users, _limiter
    with _lock:
        if _users == 0:
            allowed = max((library["num_threads"] for library in _controller().info()), default=1)
            _limiter = _controller().limit(limits=max(allowed // threads, 1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limiter.restore_original_limits()
