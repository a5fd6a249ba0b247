"""The stored bytes of chunks, from local files directly or through any Zarr store."""

import asyncio
import io
import os
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from itertools import groupby, repeat
from operator import attrgetter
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

_BATCH_BYTES = 16 * 2**20


class Span(NamedTuple):
    """`length` bytes of an object from `start`, which may count from the end; by default all of it."""

    key: str
    start: int = 0
    length: int | None = None


class StoreBytes:
    """Reads through the store's own `get`, several objects at a time."""

    def __init__(self, place: Place, chunk_bytes: int = 1) -> None:
        self._place = place
        self._batch = max(_BATCH_BYTES // max(chunk_bytes, 1), 1)

    def read(
        self, spans: Sequence[Span], workspace: Workspace, into: Sequence[Array] = ()
    ) -> Iterator[Array | None]:
        """Yield each span's bytes, valid until the next, or None if its object is absent.

        A span may come short. Span i may be put in `into[i]`.
        """
        for first in range(0, len(spans), self._batch):
            some = spans[first : first + self._batch]
            requests, homes = _joined(some)
            results = run_all(self._get(request) for request in requests)
            for span, home in zip(some, homes, strict=True):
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
        self, spans: Sequence[Span], workspace: Workspace, into: Sequence[Array] = ()
    ) -> Iterator[Array | None]:
        scratch = np.empty(0, np.uint8)
        buffers = iter(into) if into else repeat(scratch)
        # The chunks of one shard share an open file.
        for key, parts in groupby(spans, key=attrgetter("key")):
            try:
                file = io.FileIO(self._prefix + key)
            except FileNotFoundError:
                yield from (None for _ in zip(parts, buffers, strict=False))
                continue
            with file:
                end = os.fstat(file.fileno()).st_size
                for (_, start, length), buffer in zip(parts, buffers, strict=False):
                    size = end
                    if length is not None:
                        start = file.seek(min(start, end) if start >= 0 else max(end + start, 0))
                        size = min(end - start, length)
                    if size > len(buffer):
                        if size > len(scratch):
                            scratch = workspace.array("stored bytes", (size,), np.uint8)
                        buffer = scratch
                    yield _filled(file, buffer[:size])


def _filled(file: io.FileIO, buffer: Array) -> Array:
    done = file.readinto(buffer.data)
    # One call reads at most 2 GB.
    while done < len(buffer) and (more := file.readinto(buffer[done:].data)):
        done += more
    return buffer[:done]


def bytes_at(place: Place, chunk_bytes: int = 1) -> StoreBytes:
    """The quickest reader for the objects under `place`. A subclass of LocalStore keeps its own `get`."""
    if type(place.store) is LocalStore:
        return FileBytes(place, str(place.store.root / place.path))
    return StoreBytes(place, chunk_bytes)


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
