"""Calls to a Zarr store. Its connections belong to Zarr's event loop, so the calls run there."""

import asyncio
import os
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import Any

import zarr
from zarr.storage import MemoryStore, WrapperStore


class _Probe(WrapperStore[MemoryStore]):
    """Zarr has no public name for its loop, but shows it to any store that it reads."""

    loop: asyncio.AbstractEventLoop

    async def get(self, *_: Any, **__: Any) -> None:
        self.loop = asyncio.get_running_loop()


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    probe = _Probe(MemoryStore(read_only=True))
    with suppress(FileNotFoundError):
        zarr.open_array(probe, mode="r")
    return probe.loop


def start(call: Coroutine[Any, Any, Any]) -> Future[Any]:
    return asyncio.run_coroutine_threadsafe(call, _loop(os.getpid()))
