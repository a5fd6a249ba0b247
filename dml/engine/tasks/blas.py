"""Share the cores between Dask's threads and BLAS's."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _limited_per_thread() -> ThreadpoolController:
    """MKL and the OpenMP builds, whose limit holds only in the thread that set it."""
    return _controller().select(internal_api="mkl", threading_layer="openmp")


@contextmanager
def limited_pool(threads: int, blas_threads: int) -> Iterator[ThreadPoolExecutor]:
    """For use inside `blas_shared_by`, whose limit some libraries do not pass on to new threads."""
    with ThreadPoolExecutor(threads, "dml", lambda: _limited_per_thread().limit(limits=blas_threads)) as pool:
        # A pool does not wait for a thread that it was starting at Ctrl-C, so all start before any has work.
        started = threading.Event()
        try:
            for _ in range(threads):
                pool.submit(started.wait)
        finally:
            started.set()
        yield pool


class _Limit:
    """Set and lifted by a thread of its own, since threadpoolctl lets only one thread do either."""

    def __init__(self, threads: int) -> None:
        allowed = max((library["num_threads"] for library in _controller().info()), default=1)
        self.users, self.share = 0, max(allowed // threads, 1)
        self._keeper, self._held = ThreadPoolExecutor(1, "dml-blas"), ExitStack()
        self._now = self._allowed = allowed
        self.lower_to(self.share)

    def lower_to(self, count: int) -> None:
        if count < self._now:
            self._now = count
            self._keeper.submit(lambda: self._held.enter_context(_controller().limit(limits=count))).result()

    def lift(self) -> None:
        if self._now < self._allowed:
            with self._keeper:
                self._keeper.submit(self._held.close).result()


_lock = threading.Lock()
_limit: _Limit | None = None


@contextmanager
def blas_shared_by(threads: int) -> Iterator[_Limit]:
    """Divide BLAS's threads among `threads` tasks.

    The limit may be process-wide, so of overlapping users the first sets it and the last lifts it.
    It is sure to hold only in the calling thread and in a `limited_pool`.
    """
    global _limit
    with _lock:
        limit = _limit = _limit or _Limit(threads)
        limit.users += 1
    try:
        # Inside a limit of the user's own, only their thread is heeded.
        in_main = threads > 1 and threading.current_thread() is threading.main_thread()
        with (_controller() if in_main else _limited_per_thread()).limit(limits=limit.share):
            yield limit
    finally:
        with _lock:
            limit.users -= 1
            if not limit.users:
                _limit = None
                limit.lift()


@contextmanager
def own_threads(most: int) -> Iterator[tuple[int, Callable[..., Iterator[Any]]]]:
    """For a task that spreads its own work: up to `most` of its share of the threads, and a `map` over them.

    If it takes several, BLAS has one until the pass ends.
    """
    with blas_shared_by(1) as limit:
        threads = min(most, limit.share)
        if threads < 2:
            yield 1, map
            return
        with _lock:
            limit.lower_to(1)
        with limited_pool(threads, 1) as pool:
            yield threads, pool.map
