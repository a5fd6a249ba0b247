"""One process's part of a kept copy: packed tiles in memory, and on disk past that."""

import math
import threading
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array, Values
from dml.storage.kept.disk import DiskFile, OnDisk
from dml.storage.kept.packing import Packed, pack
from dml.storage.region import stored_bytes
from dml.storage.workspace import Workspace

# A tile this many times smaller when packed comes from any disk faster than a local store is decoded.
_MUCH_SMALLER = 4
_ALIGNMENT = 64


class Room(NamedTuple):
    """What one process may keep."""

    memory: int
    disk: float
    # Each has some Python objects, even if it is on disk.
    tiles: int


class TileCache:
    """The first tiles to come stay. Passes read in a cycle, so evicting old ones would never give a hit."""

    def __init__(self, room: Room, folder: str, page_cache: int) -> None:
        """`page_cache` is about how much of a file the system will hold in spare memory."""
        self._room, self._folder, self._page_cache = room, folder, page_cache
        self._tiles: dict[Hashable, Packed] = {}
        self._lock, self.memory = threading.Lock(), 0
        self._file: DiskFile | None = None
        self._is_full = False

    def keys(self) -> list[Hashable]:
        return list(self._tiles)

    def get(self, key: Hashable) -> Packed | None:
        return self._tiles.get(key)

    def put(self, key: Hashable, tile: Values, is_remote: bool) -> None:
        """Keep the tile if there is room. A local store's goes to disk only where that beats decoding."""
        if self._is_full or len(self._tiles) >= self._room.tiles:
            return
        packed = pack(tile)
        with self._lock:
            if key in self._tiles:
                return
            if self.memory + packed.nbytes <= self._room.memory:
                self._tiles[key] = packed
                self.memory += packed.nbytes
                return
        always_pays = is_remote or _MUCH_SMALLER * packed.nbytes <= stored_bytes(tile)
        self._put_on_disk(key, packed, math.inf if always_pays else self._page_cache)

    def shrink(self, memory: int) -> None:
        """Move tiles to disk until the rest take at most `memory` bytes, now and later."""
        self._room = self._room._replace(memory=min(memory, self._room.memory))
        for key in reversed(self.keys()):
            with self._lock:
                if self.memory <= self._room.memory:
                    return
                if (packed := self._tiles.get(key)) is None or isinstance(packed.parts[0], OnDisk):
                    continue
                del self._tiles[key]
                self.memory -= packed.nbytes
            self._put_on_disk(key, packed, math.inf)

    def close(self) -> None:
        """Let everything go, and keep nothing more."""
        with self._lock:
            self._room, self._is_full = Room(0, 0, 0), True
            self._tiles, self._file, self.memory = {}, None, 0

    def _put_on_disk(self, key: Hashable, packed: Packed, most: float) -> None:
        try:
            with self._lock:
                if not self._room.disk:
                    raise OSError("no disk may be used")
                file = self._file = self._file or DiskFile(self._folder)
            parts = [file.append(part, min(most, self._room.disk)) for part in packed.parts]
        except OSError:
            # The other tiles are read from the store again.
            self._is_full = True
            return
        with self._lock:
            if self._room.disk:
                self._tiles[key] = packed._replace(parts=parts)


def portable(packed: Packed) -> Packed:
    """The same tile with its parts in memory, to send to another process."""
    parts = [
        part.read_into(np.empty(layout.packed_bytes, np.uint8)) if isinstance(part, OnDisk) else part
        for layout, part in zip(packed.layouts, packed.parts, strict=True)
    ]
    return packed._replace(parts=parts)


def unpacked(tiles: Sequence[Packed], workspace: Workspace) -> list[Values]:
    """The tiles as they were loaded. They may live in `workspace`, until the next call."""
    arrays = [pair for tile in tiles for pair in zip(tile.layouts, tile.parts, strict=True)]
    sizes = [
        layout.unpacked_bytes or isinstance(part, OnDisk) * layout.packed_bytes for layout, part in arrays
    ]
    starts = np.cumsum([0, *(size + -size % _ALIGNMENT for size in sizes)]).tolist()
    memory = workspace.array("kept tiles", (starts[-1],), np.uint8)
    made: list[Array] = []
    for (layout, part), start, size in zip(arrays, starts, sizes, strict=False):
        place = memory[start : start + size]
        if isinstance(part, OnDisk):
            codes = (
                workspace.array("kept codes", (layout.packed_bytes,), np.uint8)
                if layout.unpacked_bytes
                else place
            )
            part = part.read_into(codes)
        made.append(layout.unpack(part, place))
    each = iter(made)
    return [tile.build(*(next(each) for _ in tile.layouts)) for tile in tiles]
