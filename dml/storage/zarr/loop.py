"""An event loop on a thread of its own, on which calls to Zarr stores overlap while their callers compute."""

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cache
from threading import Lock, Thread
from typing import Any

# Two first calls at once must not make two loops.
_starting = Lock()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, because a forked child has none of its parent's threads."""
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name="store-calls", daemon=True).start()
    return loop


def start(call: Coroutine[Any, Any, Any]) -> Future[Any]:
    with _starting:
        loop = _loop(os.getpid())
    return asyncio.run_coroutine_threadsafe(call, loop)
