"""Share the cores between Dask's threads and BLAS's."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users, _share = 0, 1
_limiter: Any = None


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def blas_shared_by(threads: int) -> Iterator[None]:
    """Divide BLAS's threads among `threads` tasks.

    The limit is process-wide, so of overlapping users the first sets it and the last restores it.
    """
    global _users, _limiter, _share
    with _lock:
        if _users == 0:
            allowed = max((library["num_threads"] for library in _controller().info()), default=1)
            _share = max(allowed // threads, 1)
            _limiter = _controller().limit(limits=_share)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limiter.restore_original_limits()


@contextmanager
def own_threads(most: int) -> Iterator[tuple[int, Callable[..., Iterator[Any]]]]:
    """For a task that spreads its own work: up to `most` of its share of the threads, and a `map` over them.

    If it takes several, BLAS has one until the pass ends.
    """
    with blas_shared_by(1):
        threads = min(most, _share)
        if threads < 2:
            yield 1, map
            return
        with _lock:
            _controller().limit(limits=1)
        with ThreadPoolExecutor(threads, "dml") as pool:
            yield threads, pool.map
