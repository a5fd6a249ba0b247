"""The caches of this process, and what a worker does with its own: list, lend and drop them."""

import asyncio
import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import distributed
import numpy as np
import psutil
from distributed.protocol import to_serialize

from dml.engine import settings
from dml.engine.budget import allowed_here
from dml.numerics.arrays import Array
from dml.storage.kept.packing import Packed
from dml.storage.kept.tile_cache import Room, TileCache, portable

# How soon a worker notices that a fit's client is gone.
LEASE_SECONDS = 5.0
# Dask retries a dead worker's address for longer than a reread takes, and waits for ever for a frozen one.
_CONNECT_SECONDS, _LEND_SECONDS = 3.0, 60.0

_lock = threading.Lock()
# By token and worker's address, since workers may be threads of one process.
_caches: dict[tuple[str, str | None], TileCache] = {}


class Terms(NamedTuple):
    """All that a task needs to find its process's cache, or to start it."""

    # Names the fit. On a cluster it is also the key of a future that the client holds meanwhile.
    token: str
    room: Room
    # None on a cluster, where each worker has a folder of its own.
    folder: str | None


def cache_for(terms: Terms) -> TileCache:
    worker = distributed.get_worker() if terms.folder is None else None
    with _lock:
        if (name := _name(terms.token, worker)) not in _caches:
            allowed = (worker and worker.memory_manager.memory_limit) or allowed_here()
            # A limit set above the machine's memory must not make the copy fill it.
            memory = min(terms.room.memory, allowed // 3)
            room = terms.room._replace(memory=memory, disk=min(terms.room.disk, settings.disk_limit()))
            page_cache = min(psutil.virtual_memory().available, allowed_here()) // 2
            _caches[name] = TileCache(room, terms.folder or worker.local_directory, page_cache)  # type: ignore[union-attr]
            if worker is not None:
                worker.handlers["dml_lend"] = _lend
                worker.loop.add_callback(_drop_after_lease, terms.token, worker)
        return _caches[name]


def held_tiles(token: str, source: int, dask_worker: Any) -> Array:
    """The sorted numbers of that source's tiles that this worker holds."""
    cache = _caches.get(_name(token, dask_worker))
    keys: list[Any] = cache.keys() if cache else []
    return np.sort(np.array([tile for number, tile in keys if number == source], np.int64))


async def shrink_on_worker(token: str, memory: int, dask_worker: Any) -> None:
    """Writing would hold up the worker's heartbeat."""
    await asyncio.to_thread(shrink, token, memory, dask_worker)


def shrink(token: str, memory: int, worker: Any = None) -> None:
    if (cache := _caches.get(_name(token, worker))) is not None:
        cache.shrink(memory)


def drop(token: str, dask_worker: Any = None) -> None:
    """On a worker the empty cache stays until its lease ends, so that a late task starts no other."""
    name = _name(token, dask_worker)
    if (cache := _caches.get(name) if dask_worker else _caches.pop(name, None)) is not None:
        cache.close()


def borrow(token: str, address: str, keys: Sequence[Hashable]) -> list[Packed | None]:
    """Tiles from the worker at `address`, with None for any that it lacks. `OSError` if it is gone."""
    worker = distributed.get_worker()

    async def ask() -> Any:
        await asyncio.wait_for(worker.rpc(address).echo(), _CONNECT_SECONDS)
        lending = worker.rpc(address).dml_lend(token=token, holder=address, keys=keys)
        return await asyncio.wait_for(lending, _LEND_SECONDS)

    tiles = asyncio.run_coroutine_threadsafe(ask(), worker.loop.asyncio_loop).result()  # type: ignore[attr-defined]
    # Arrays may arrive misaligned or read-only.
    return [tile and tile._replace(parts=[_aligned(part) for part in tile.parts]) for tile in tiles]


def _aligned(part: Array) -> Array:
    return part if part.flags.writeable and not part.ctypes.data % 16 else part.copy()


async def _lend(token: str, holder: str, keys: Sequence[Hashable]) -> list[Any]:
    def gather() -> list[Any]:
        cache = _caches.get((token, holder))
        tiles = (cache and cache.get(tuple(key)) for key in keys)  # type: ignore[arg-type]
        return [tile and to_serialize(portable(tile)) for tile in tiles]

    return await asyncio.to_thread(gather)


async def _drop_after_lease(token: str, worker: Any) -> None:
    """The scheduler forgets the token's future even when the client is killed."""
    try:
        with suppress(OSError, RuntimeError):
            while (await worker.scheduler.get_task_status(keys=[token]))[token] is not None:
                await asyncio.sleep(LEASE_SECONDS)
    finally:
        _caches.pop(_name(token, worker)).close()


def _name(token: str, worker: Any) -> tuple[str, str | None]:
    return token, worker and worker.address
