"""A file that other tasks read, as a source that notices when the file changes."""

from collections.abc import Sequence
from typing import Any

from dml.numerics.arrays import Values
from dml.storage.derived.wrappers import Wrapper
from dml.storage.source import Reading, Source, Tile
from dml.storage.versions import Version


class Watched(Wrapper):
    def __init__(self, inner: Source, version: Version) -> None:
        super().__init__(inner)
        self._version = version

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        with self._version.guarding(reading.checks):
            return self.inner.load(tiles, reading)

    def versions(self) -> list[Version]:
        return [self._version]

    def identity(self) -> Any:
        return self.inner.identity()
