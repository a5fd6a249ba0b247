"""The stored bytes of chunks, from local files directly or through any Zarr store."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import groupby, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import LocalStore

from dml.numerics.arrays import Array
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading
from dml.storage.versions import FileVersion, Version
from dml.storage.zarr.location import ZarrPath
from dml.storage.zarr.loop import start


class Span(NamedTuple):
    """`length` bytes of an object from `start`, which may count from the end; by default all of it."""

    key: str
    start: int = 0
    length: int | None = None


class StoreBytes:
    """Reads through the store's own `get`, ahead of need. A whole object has at most `chunk_bytes`."""

    def __init__(self, place: ZarrPath, chunk_bytes: int = 1) -> None:
        self._place, self._chunk_bytes = place, max(chunk_bytes, 1)

    def expect(self, spans: Sequence[Span], ahead: ReadAhead) -> None:
        """Ask for spans that `read` will be called for, in this order."""
        spans = [span for span in dict.fromkeys(spans) if (self, span) not in ahead]
        # A joined request is held whole until its last span is taken, so several must fit.
        batch = max(ahead.room // (4 * self._chunk_bytes), 1)
        for first in range(0, len(spans), batch):
            for request, parts in _joined(spans[first : first + batch]):
                names = [(self, span) for span in parts]
                ahead.expect(names, partial(self._start, request, parts), request.length or self._chunk_bytes)

    def read(
        self, spans: Sequence[Span], reading: Reading, into: Sequence[Array] = ()
    ) -> Iterator[Array | None]:
        """Yield each span's bytes, valid until the next, or None if its object is absent.

        A cut-off object gives fewer bytes than asked for. Span i may be read straight into `into[i]`.
        """
        self.expect(spans, reading.ahead)
        for span in spans:
            # Two chunks of a shard may share their bytes. Such a span was taken already, so ask again.
            self.expect([span], reading.ahead)
            yield reading.ahead.take((self, span))[span]

    def exist(self, keys: Iterable[str]) -> list[bool]:
        with self._place.explaining("the contents"):
            answers = [start(self._place.store.exists(self._place.key(key))) for key in keys]
            return [answer.result() for answer in answers]

    def _start(self, request: Span, parts: Sequence[Span]) -> Future[Any]:
        async def cut() -> dict[Span, Array | None]:
            data = await self._get(request)
            if data is None or request.length is None:
                return dict.fromkeys(parts, data)
            return {span: data[span.start - request.start :][: span.length] for span in parts}

        return start(cut())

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

    def __init__(self, place: ZarrPath, folder: str, version: FileVersion) -> None:
        super().__init__(place)
        self._prefix, self._version = os.path.join(folder, ""), version

    def expect(self, spans: Sequence[Span], ahead: ReadAhead) -> None:
        """Local files are not read ahead."""

    def read(
        self, spans: Sequence[Span], reading: Reading, into: Sequence[Array] = ()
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
                status = os.fstat(file.fileno())
                self._version.check_part(status)
                end = status.st_size
                for (_, first, length), buffer in zip(parts, buffers, strict=False):
                    size = end
                    if length is not None:
                        first = file.seek(min(first, end) if first >= 0 else max(end + first, 0))
                        size = min(end - first, length)
                    if size > len(buffer):
                        if size > len(scratch):
                            scratch = reading.workspace.array("stored bytes", (size,), np.uint8)
                        buffer = scratch
                    yield _filled(file, buffer[:size])


def _filled(file: io.FileIO, buffer: Array) -> Array:
    done = file.readinto(buffer.data)
    # One call reads at most 2 GB.
    while done < len(buffer) and (more := file.readinto(buffer[done:].data)):
        done += more
    return buffer[:done]


def bytes_at(place: ZarrPath, chunk_bytes: int, version: Version) -> StoreBytes:
    """The quickest reader for the objects under `place`. A subclass of LocalStore keeps its own `get`."""
    if type(place.store) is LocalStore and isinstance(version, FileVersion):
        return FileBytes(place, str(place.store.root / place.path), version)
    return StoreBytes(place, chunk_bytes)


def _joined(spans: Sequence[Span]) -> list[tuple[Span, list[Span]]]:
    """Join adjacent spans of a shard. Gives each request with its spans, in the order they are needed."""
    requests: list[tuple[Span, list[Span]]] = []
    for span in sorted(spans, key=lambda span: span[:2]):
        last, parts = requests[-1] if requests else (Span(""), [])
        if span.key == last.key and span.length and last.length and span.start == last.start + last.length:
            parts.append(span)
            requests[-1] = last._replace(length=last.length + span.length), parts
        else:
            requests.append((span, [span]))
    turns = {span: turn for turn, span in enumerate(spans)}
    return sorted(requests, key=lambda request: min(map(turns.__getitem__, request[1])))
