"""A Zarr store that counts reads."""

from collections import Counter

import zarr
from zarr.storage import LocalStore, WrapperStore

METADATA_NAMES = {"zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata"}


class CountingStore(WrapperStore):
    """Counts requests in `reads`, by chunk key. Reads in other processes are not seen.

    Each byte range of a shard counts as one read of the shard's key.
    """

    def __init__(self, store):
        super().__init__(store)
        self.reads = Counter()

    def _count(self, key):
        if key.rpartition("/")[2] not in METADATA_NAMES:
            self.reads[key] += 1

    async def get(self, key, prototype, byte_range=None):
        self._count(key)
        return await self._store.get(key, prototype, byte_range)

    async def get_partial_values(self, prototype, key_ranges):
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    # Newer versions of zarr also read through these two.
    def get_ranges(self, key, byte_ranges, **options):
        for _ in byte_ranges:
            self._count(key)
        return self._store.get_ranges(key, byte_ranges, **options)

    def get_sync(self, key, **options):
        self._count(key)
        return self._store.get_sync(key, **options)

    def with_read_only(self, read_only=False):
        twin = CountingStore(self._store.with_read_only(read_only))
        twin.reads = self.reads
        return twin


def counted(path):
    """The array at `path`, opened through a CountingStore, and that store's Counter of reads."""
    store = CountingStore(LocalStore(path, read_only=True))
    return zarr.open_array(store, mode="r"), store.reads
