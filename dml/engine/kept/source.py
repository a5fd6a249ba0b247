"""A source read through the kept copy."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import distributed
import numpy as np

from dml.engine.kept.processes import Terms, borrow, cache_for
from dml.numerics.arrays import Array, Values
from dml.storage.derived.wrappers import Wrapper
from dml.storage.kept.packing import Packed
from dml.storage.kept.tile_cache import unpacked
from dml.storage.read_ahead import ReadAhead
from dml.storage.region import stored_bytes
from dml.storage.source import Reading, Source, Tile


class KeptSource(Wrapper):
    """For one pass. A tile comes from this process, else from the worker that has it, else from `inner`."""

    def __init__(self, inner: Source, terms: Terms, number: int, holders: dict[str, Array]) -> None:
        """`number` tells `inner` from the fit's other sources. `holders` has each worker's `held_tiles`."""
        super().__init__(inner)
        self._terms, self._number, self._holders = terms, number, holders

    def holders_of(self, tiles: Sequence[Tile]) -> dict[str, list[Tile]]:
        """Those of `tiles` that workers hold, under the address of one that does."""
        numbers = np.array([self._key(tile)[1] for tile in tiles], np.int64)
        found = defaultdict(list)
        for address, held in list(self._holders.items()):
            is_held = held.take(held.searchsorted(numbers), mode="clip") == numbers
            for position in np.flatnonzero(is_held).tolist():
                found[address].append(tiles[position])
                numbers[position] = -1
        return found

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        cache = cache_for(self._terms)
        lacking = [tile for tile in tiles if cache.get(self._key(tile)) is None]
        elsewhere = {tile for held in self.holders_of(lacking).values() for tile in held}
        if lacking := [tile for tile in lacking if tile not in elsewhere]:
            self.inner.expect(lacking, ahead)

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        cache = cache_for(self._terms)
        kept = {tile: packed for tile in tiles if (packed := cache.get(self._key(tile))) is not None}
        kept |= self._borrowed([tile for tile in tiles if tile not in kept])
        # The plan has room for one region, not for one in the store's buffers and another in these.
        reading.workspace.use_for((bool(kept), len(kept) < len(tiles)))
        loaded: dict[Tile, Values] = {}
        # A disk that fails costs a reread, like any other loss.
        with suppress(OSError):
            loaded = dict(zip(kept, unpacked(list(kept.values()), reading.workspace), strict=True))
        reading.bytes_from_copy += sum(map(stored_bytes, loaded.values()))
        if lacking := [tile for tile in tiles if tile not in loaded]:
            for tile, values in zip(lacking, self.inner.load(lacking, reading), strict=True):
                cache.put(self._key(tile), values, self.is_remote)
                loaded[tile] = values
        return [loaded[tile] for tile in tiles]

    def _borrowed(self, tiles: Sequence[Tile]) -> dict[Tile, Packed]:
        """A task meets other workers' tiles if Dask moved it, or if this pass is cut unlike the first."""
        found: dict[Tile, Packed] = {}
        for address, held in self.holders_of(tiles).items():
            if address == distributed.get_worker().address:
                continue
            try:
                lent = borrow(self._terms.token, address, [self._key(tile) for tile in held])
            except OSError:
                self._holders.pop(address, None)
                continue
            found |= {tile: packed for tile, packed in zip(held, lent, strict=True) if packed is not None}
        return found

    def _key(self, tile: Tile) -> tuple[int, int]:
        return self._number, int(tile[0]) * len(self.edges[1]) + int(tile[1])
