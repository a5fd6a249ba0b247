"""A read-only Zarr store at a URL, which needs few round trips to open."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from dml.storage.fs.remote import CONNECTIONS, RemoteFileSystem

# Any one of these makes a folder an array or a group.
NODE_FILES = "zarr.json", ".zarray", ".zgroup"
_METADATA = (*NODE_FILES, ".zattrs", ".zmetadata")
_ABSENT = FileNotFoundError, IsADirectoryError, NotADirectoryError


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS, "url-request")


def _start(call: Any, *arguments: Any) -> Future[Any]:
    return _pool(os.getpid()).submit(call, *arguments)


class UrlStore(Store):
    """Asks at once for all the metadata files that a node may have, and keeps the answers."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(
        self, fs: RemoteFileSystem, path: str, metadata: dict[str, Future[Any]] | None = None
    ) -> None:
        super().__init__(read_only=True)
        self.fs, self.path = fs, path.rstrip("/")
        self._metadata = {} if metadata is None else metadata

    def __reduce__(self) -> tuple[Any, ...]:
        return UrlStore, (self.fs, self.path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and (self.fs, self.path) == (other.fs, other.path)

    def __repr__(self) -> str:
        return self.fs.url(self.path)

    def parent(self) -> "UrlStore | None":
        if "/" not in self.path.rpartition("://")[2].strip("/"):
            return None
        return UrlStore(self.fs, self.path.rpartition("/")[0], self._metadata)

    def path_of(self, key: str) -> str:
        return f"{self.path}/{key}".rstrip("/") if self.path else key

    def expect_node(self, node: str) -> dict[str, Future[bytes | None]]:
        """Ask for the metadata of a node, without waiting for it."""
        paths = {name: self.path_of(f"{node}/{name}".lstrip("/")) for name in _METADATA}
        for path in paths.values():
            if path not in self._metadata or _failed_temporarily(self._metadata[path]):
                self._metadata[path] = _start(self._read, path)
        return {name: self._metadata[path] for name, path in paths.items()}

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        node, _, name = key.rpartition("/")
        if name in _METADATA and byte_range is None:
            data = await self._document(node, name)
        else:
            data = await asyncio.wrap_future(_start(self._read, self.path_of(key), *_bounds(byte_range)))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def _document(self, node: str, name: str) -> bytes | None:
        requests = self.expect_node(node)
        try:
            return await asyncio.wrap_future(requests[name])
        except PermissionError:
            # A bucket that may not be listed answers "denied" for an absent file. If another metadata
            # file of the node can be read, the credentials are good and this one is absent.
            for other in NODE_FILES[:1] if name == ".zattrs" else NODE_FILES:
                with suppress(PermissionError):
                    if await asyncio.wrap_future(requests[other]) is not None:
                        return None
            raise

    async def read_anew(self, key: str) -> bytes | None:
        """Unlike `get`, this asks the server even for metadata that it has kept."""
        return await asyncio.wrap_future(_start(self._read, self.path_of(key)))

    async def describe(self, key: str) -> Any:
        """What fsspec knows of an object, or None if it is absent."""
        with suppress(*_ABSENT):
            return await asyncio.wrap_future(_start(self.fs.info, self.path_of(key)))
        return None

    def _read(self, path: str, start: int | None = None, stop: int | None = None) -> bytes | None:
        try:
            data: bytes = self.fs.cat_file(path, start=start, end=stop)
        except _ABSENT:
            return None
        asked = -start if start is not None and start < 0 else stop and stop - (start or 0)
        # A web server that knows no ranges sends everything.
        return data[start:stop] if asked and len(data) > asked else data

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.wrap_future(_start(self.fs.exists, self.path_of(key)))

    async def set(self, key: str, value: Buffer) -> None:
        raise ValueError(f"{self} is open for reading.")

    async def delete(self, key: str) -> None:
        raise ValueError(f"{self} is open for reading.")

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for path in await asyncio.wrap_future(_start(self.fs.find, self.path_of(prefix))):
            yield path.removeprefix(self.path).lstrip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = self.path_of(prefix)
        try:
            paths = await asyncio.wrap_future(_start(lambda: self.fs.ls(folder, detail=False)))
        except _ABSENT:
            return
        # A web server's listing is the links of a page, which also lead elsewhere.
        for name in dict.fromkeys(path.removeprefix(folder).strip("/") for path in paths):
            if name.strip(".") and not any(mark in name for mark in "/?#"):
                yield name


def _failed_temporarily(request: Future[Any]) -> bool:
    return request.done() and not isinstance(request.exception(), PermissionError | None)


def _bounds(part: ByteRequest | None) -> tuple[int | None, int | None]:
    if part is None:
        return None, None
    if isinstance(part, RangeByteRequest):
        return part.start, part.end
    return part.offset if isinstance(part, OffsetByteRequest) else -part.suffix, None
