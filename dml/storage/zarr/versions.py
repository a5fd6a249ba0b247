"""The version of a Zarr array: its metadata, and its first and last chunk."""

import asyncio
import json
import os
import time
import zlib
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import zarr
from zarr.abc.store import RangeByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import LocalStore, MemoryStore, StorePath, ZipStore

from dml.storage.encoding import CF_ATTRIBUTES
from dml.storage.versions import SAMPLE_BYTES, FileVersion, Version
from dml.storage.zarr.fingerprints import listed_stamp
from dml.storage.zarr.location import ZarrPath, innermost, metadata_file
from dml.storage.zarr.loop import start
from dml.storage.zarr.url_store import UrlStore


def version_of(place: ZarrPath, array: "zarr.Array[Any]", chunk_keys: Sequence[str]) -> Version:
    """Raises, at the latest in `finish_opening`, if `array` does not describe what is stored."""
    store, what = innermost(place.store), f"The Zarr array at {place}"
    if isinstance(store, ZipStore) and store.path is not None:
        return FileVersion(what, [os.path.abspath(store.path)])
    if not isinstance(store, LocalStore):
        return _StoreVersion(what, place, array, chunk_keys)
    folder = Path(store.root, place.path).absolute()
    version = FileVersion(what, [str(folder / key) for key in (metadata_file(array), *chunk_keys)])
    _check_metadata(version, place, array, [_content(folder / key) for key in _documents(array)])
    return version


class _StoreVersion(Version):
    """Known by the metadata, its time or ETag if it has one, and the starts of the chunks.

    A server's times are in whole seconds, and equal metadata has one ETag, so the chunks must be seen too.
    """

    def __init__(self, what: str, place: ZarrPath, array: "zarr.Array[Any]", chunks: Sequence[str]) -> None:
        super().__init__(what)
        # A wrapper may answer from a cache.
        self._place = ZarrPath(innermost(place.store), place.path)
        self._metadata, self._chunks = metadata_file(array), chunks
        self.is_remote = place.is_remote
        # Not awaited yet, so that it overlaps the other requests of the opening.
        self._first_look = place, array, start(self._look(_documents(array), chunks))

    @cached_property
    def _expected(self) -> dict[str, Any]:
        place, array, look = self._first_look
        found = look.result()
        _check_metadata(self, place, array, [found[key] for key in _documents(array)])
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_expected": self._expected, "_first_look": None}

    def finish_opening(self) -> None:
        _ = self._expected

    def check(self) -> None:
        self.start_check().result()

    def start_check(self, briefly: bool = False) -> Future[float]:
        expected = self._expected
        is_brief = briefly and expected["stamp"] is not None
        asked = ([], self._chunks[:1]) if is_brief else ([self._metadata], self._chunks)

        async def compare() -> float:
            began = time.monotonic()
            found = await self._look(*asked)
            if differing := [key for key in found if found[key] != expected[key]]:
                is_gone = any(found[key] is None for key in {"stamp", self._metadata}.intersection(differing))
                raise self.gone() if is_gone else self.changed()
            # A writer takes a round trip to get from the metadata to a chunk.
            return 2 * time.monotonic() - began

        return start(compare())

    async def _look(self, documents: Sequence[str], chunks: Sequence[str]) -> dict[str, Any]:
        requests = self._stamp(), *map(self._document, documents), *map(self._head, chunks)
        return dict(zip(("stamp", *documents, *chunks), await asyncio.gather(*requests), strict=True))

    async def _stamp(self) -> str | None:
        if not isinstance(store := self._place.store, UrlStore):
            return None
        with self._place.explaining("the Zarr metadata"):
            facts = await store.describe(self._place.key(self._metadata))
        return facts and listed_stamp({"": facts})

    async def _document(self, name: str) -> bytes | None:
        # Those who may not list a bucket are denied what is absent.
        denied = [PermissionError] * (name != self._metadata)
        with suppress(*denied), self._place.explaining("the Zarr metadata"):
            if isinstance(store := self._place.store, UrlStore):
                return await store.read_anew(self._place.key(name))
            return await _get(self._place, name)
        return None

    async def _head(self, name: str) -> int | None:
        with suppress(PermissionError), self._place.explaining(f"chunk {name}"):
            data = await _get(self._place, name, RangeByteRequest(0, SAMPLE_BYTES))
            return None if data is None else zlib.crc32(data)
        return None


def _documents(array: "zarr.Array[Any]") -> list[str]:
    return [metadata_file(array), *[".zattrs"] * (array.metadata.zarr_format == 2)]


def _content(file: Path) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return file.read_bytes()
    return None


def _check_metadata(
    version: Version, place: ZarrPath, array: "zarr.Array[Any]", stored: list[bytes | None]
) -> None:
    if _describes(array, *stored):
        return
    if type(place.store) not in (LocalStore, UrlStore):
        # A store of the user's own may encrypt its objects, or keep them under other keys.
        with place.explaining("the Zarr metadata"):
            stored = [start(_get(place, name)).result() for name in _documents(array)]
    if not _describes(array, *stored):
        raise version.gone() if stored[0] is None else version.changed()


async def _get(place: ZarrPath, name: str, part: RangeByteRequest | None = None) -> bytes | None:
    data = await place.store.get(place.key(name), default_buffer_prototype(), part)
    return None if data is None else data.to_bytes()


def _describes(array: "zarr.Array[Any]", metadata: bytes | None, attributes: bytes | None = None) -> bool:
    """Whether the stored metadata gives the chunks the meaning that `array` does."""
    if metadata is None:
        return False
    try:
        stored = {"attributes": json.loads(attributes or "{}")} | json.loads(metadata)
        if _meaning(stored) == (own := _meaning(_as_written(array))):
            return True
        # Other writers spell the same things differently.
        return _meaning(_as_written(zarr.Array.from_dict(StorePath(MemoryStore()), stored))) == own
    except (ValueError, TypeError, KeyError):
        return False


def _as_written(array: "zarr.Array[Any]") -> dict[str, Any]:
    document = array.metadata.to_buffer_dict(default_buffer_prototype())[metadata_file(array)]
    return {**json.loads(document.to_bytes()), "attributes": dict(array.attrs)}


def _meaning(document: dict[str, Any]) -> str:
    decoding = {
        name: value for name, value in (document["attributes"] or {}).items() if name in CF_ATTRIBUTES
    }
    return json.dumps({**document, "attributes": decoding}, sort_keys=True)
