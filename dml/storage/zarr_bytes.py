"""The stored bytes of chunks, from local files directly or through any Zarr store."""

import asyncio
import os
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype

# A store's connections belong to Zarr's event loop, and no public name runs a coroutine there.
from zarr.core.sync import sync
from zarr.storage import LocalStore

from dml.numerics.arrays import Array
from dml.storage.workspace import Workspace
from dml.storage.zarr_location import Place


class Span(NamedTuple):
    """`length` bytes of an object from `start`, which may count from the end; by default all of it."""

    key: str
    start: int = 0
    length: int | None = None


class StoreBytes:
    """Reads through the store's own `get`, several objects at a time."""

    def __init__(self, place: Place) -> None:
        self._place = place

    def read(
        self, spans: Sequence[Span], workspace: Workspace, into: Array | None = None
    ) -> Iterator[Array | None]:
        """Yield each span's bytes, valid until the next, or None if its object is absent.

        A span may come short. Span i may be put in `into[i]`, where it stays.
        """
        requests, homes = _joined(spans)
        results = run_all(self._get(request) for request in requests)
        for span, home in zip(spans, homes, strict=True):
            data = results[home]
            if data is not None and span.length is not None:
                data = data[span.start - requests[home].start :][: span.length]
            yield data

    def exist(self, keys: Iterable[str]) -> bool:
        with self._place.explaining("the contents"):
            return all(run_all(self._place.store.exists(self._place.key(key)) for key in keys))

    async def _get(self, span: Span) -> Array | None:
        part: ByteRequest | None = None
        if span.start < 0:
            part = SuffixByteRequest(-span.start)
        elif span.length is not None:
            part = RangeByteRequest(span.start, span.start + span.length)
        with self._place.explaining(f"chunk {span.key}"):
            data = await self._place.store.get(self._place.key(span.key), default_buffer_prototype(), part)
        return None if data is None else data.as_numpy_array().view(np.uint8)


class FileBytes(StoreBytes):
    """Reads local files into reused buffers, without the GIL."""

    def __init__(self, place: Place, folder: str) -> None:
        super().__init__(place)
        self._prefix = os.path.join(folder, "")

    def read(
        self, spans: Sequence[Span], workspace: Workspace, into: Array | None = None
    ) -> Iterator[Array | None]:
        scratch = np.empty(0, np.uint8)
        for position, (key, start, length) in enumerate(spans):
            try:
                with open(self._prefix + key, "rb", buffering=0) as file:
                    size = os.fstat(file.fileno()).st_size
                    if start:
                        start = file.seek(min(start, size) if start > 0 else max(size + start, 0))
                    size = size - start if length is None else min(size - start, length)
                    if into is not None and size <= into.shape[1]:
                        data = into[position, :size]
                    else:
                        if size > len(scratch):
                            scratch = workspace.array("stored bytes", (size,), np.uint8)
                        data = scratch[:size]
                    done = file.readinto(data.data)
                    # One call reads at most 2 GB.
                    while done < size and (more := file.readinto(data[done:].data)):
                        done += more
            except FileNotFoundError:
                yield None
            else:
                yield data[:done]


def bytes_at(place: Place) -> StoreBytes:
    """The quickest reader for the objects under `place`. A subclass of LocalStore keeps its own `get`."""
    if type(place.store) is LocalStore:
        return FileBytes(place, str(place.store.root / place.path))
    return StoreBytes(place)


def run_all(calls: Iterable[Awaitable[Any]]) -> list[Any]:
    """The results of calls to a store, as many at a time as Zarr's configuration allows."""
    results: dict[int, Any] = {}
    pending = enumerate(calls)

    async def work() -> None:
        for position, call in pending:
            results[position] = await call

    async def work_together() -> None:
        workers = [asyncio.ensure_future(work()) for _ in range(zarr.config.get("async.concurrency") or 64)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()

    sync(work_together())
    return [results[position] for position in range(len(results))]


def _joined(spans: Sequence[Span]) -> tuple[list[Span], list[int]]:
    """Requests in which neighbours within a shard are one, and the request that holds each span."""
    requests: list[Span] = []
    homes = [0] * len(spans)
    for position in sorted(range(len(spans)), key=lambda position: spans[position][:2]):
        span = spans[position]
        last = requests[-1] if requests else Span("")
        if span.key == last.key and span.length and last.length and span.start == last.start + last.length:
            requests[-1] = last._replace(length=last.length + span.length)
        else:
            requests.append(span)
        homes[position] = len(requests) - 1
    return requests, homes
