"""Share the cores between Dask's threads and BLAS's."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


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

    The limit is process-wide, so of overlapping users the first sets it and the last lifts it.
    """
    global _limit
    with _lock:
        limit = _limit = _limit or _Limit(threads)
        limit.users += 1
    try:
        # Inside a limit of the user's own, only their thread is heeded.
        in_main = threads > 1 and threading.current_thread() is threading.main_thread()
        with _controller().limit(limits=limit.share) if in_main else nullcontext():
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
        with ThreadPoolExecutor(threads, "dml") as pool:
            yield threads, pool.map
