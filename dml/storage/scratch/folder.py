"""Temporary copies of a matrix, cut another way: one uncompressed file a tile."""

import io
import math
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.derived.wrappers import tile_bytes
from dml.storage.fs.paths import PARTIAL, FsPath
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.read_ahead import ReadAhead
from dml.storage.scratch.ownership import Ownership
from dml.storage.source import Reading, Source, Tile
from dml.storage.zarr.bytes import Span, StoreBytes
from dml.storage.zarr.location import locate

_PREFIX = "dml-scratch-"


class ScratchFolder:
    """A private folder under `parent`, removed by `remove`, with this object, or when the process ends.

    A pass that fills it is given this object, since a checkpoint may still move it. Readers take `shared`,
    which is also what a pickled copy becomes: other processes must not own the folder.
    """

    def __init__(self, parent: str | FsPath) -> None:
        self.root = FsPath.parse(parent) / f"{_PREFIX}{uuid4().hex}"
        self._ownership = Ownership(self.root)
        weakref.finalize(self, self._ownership.drop).atexit = False
        self.is_discarded = False

    def remove(self) -> None:
        self._ownership.remove()

    @property
    def shared(self) -> SharedFolder:
        return SharedFolder(self.root, "in-use", "the scratch folder", "set dml.scratch to a shared place")

    def __str__(self) -> str:
        return str(self.root)

    def __reduce__(self) -> tuple[Any, ...]:
        self._ownership.lend()
        return SharedFolder, tuple(vars(self.shared).values())

    def create(self) -> None:
        try:
            self.shared.create()
        except OSError:
            self._ownership.give_up()
            raise
        if self.root.is_local:
            os.chmod(self.root.path, 0o700)

    def open(self, name: str) -> Any:
        return self.shared.open(name)

    def writing(self, name: str) -> AbstractContextManager[Any]:
        return self.shared.writing(name)

    def contents(self) -> tuple[int, int] | None:
        """The number and the total size of its whole files; None if it is gone."""
        found = self.root.fs.find(self.root.path, detail=True)
        sizes = [facts["size"] for path, facts in found.items() if not path.endswith(PARTIAL)]
        return (len(sizes), sum(sizes)) if sizes else None

    def keep_as(self, name: str) -> None:
        """Move, while empty, to where a rerun finds it by `name`. Only `discard` removes it then."""
        self.remove()
        self.root = self.root.parent / f"{_PREFIX}{name}"

    def discard(self) -> None:
        """Remove it even if it was kept for a rerun."""
        self.remove()
        self.root.remove_folder()
        self.is_discarded = True

    @staticmethod
    def discard_kept(parent: str | FsPath, starts: Iterable[str]) -> None:
        """Remove the kept folders whose names begin with any of `starts`."""
        folder, prefixes = FsPath.parse(parent), tuple(f"{_PREFIX}{start}" for start in starts)
        for name in folder.names() if prefixes else []:
            if name.startswith(prefixes):
                (folder / name).remove_folder()


@contextmanager
def create_file(folder: ScratchFolder | SharedFolder, name: str) -> Iterator[Any]:
    """Open a scratch file for writing. If the disk is full, the error says which setting to change."""
    writing = folder.writing(name)
    try:
        with writing as file:
            yield file
    except OSError as error:
        raise OSError(
            f"Cannot write to the scratch folder {folder} ({error}); set dml.scratch to a place with room"
        ) from None


@dataclass(frozen=True)
class SaveTile:
    """Write each block that it is given as one tile of a `ScratchSource`."""

    folder: ScratchFolder

    def __call__(self, block: Block) -> None:
        with create_file(self.folder, tile_name(block.row_start, block.column_start)) as file:
            save_tile(file, block.values)


def tile_name(first_row: int, first_column: int) -> str:
    return f"{first_row}.{first_column}"


def save_tile(file: Any, values: Values) -> None:
    if scipy.sparse.issparse(values):
        scipy.sparse.save_npz(file, values, compressed=False)
    else:
        np.save(file, np.asarray(values, order="F" if values.strides[0] < values.strides[1] else "C"))


class ScratchSource(Source):
    """The tiles that `SaveTile` wrote for `original`, on the grid `edges`."""

    is_raw = True

    def __init__(self, folder: ScratchFolder, original: Source, edges: tuple[Array, Array]) -> None:
        self.folder, self.edges = folder, edges
        self.dtype, self.density = original.dtype, original.density
        self.is_remote = not folder.root.is_local
        self._find_folder()

    def _find_folder(self) -> None:
        """Call again after a checkpoint has moved the folder."""
        self._files = self.folder.shared
        if self.is_remote:
            self._bytes = StoreBytes(locate(self.folder.root), tile_bytes(self))

    def measure_density(self) -> None:
        """Take the share of stored cells from the size of the files, if they are sparse."""
        if self.density is not None:
            _, size = self.folder.contents() or (0, 0)
            self.density = min(size / (math.prod(self.shape) * (self.dtype.itemsize + 4)), 1)

    def identity(self) -> Any:
        return self._files

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        spans = self._spans(tiles)
        if not self.is_remote:
            return [_load(self._files.open(span.key)) for span in spans]
        loaded = []
        for span, data in zip(spans, self._bytes.read(spans, reading), strict=True):
            if data is None:
                raise FileNotFoundError(f"The scratch file {self._files}/{span.key} is gone.")
            loaded.append(_load(io.BytesIO(data.data)))
        return loaded

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        self._bytes.expect(self._spans(tiles), ahead)

    def _spans(self, tiles: Sequence[Tile]) -> list[Span]:
        return [Span(tile_name(self.edges[0][i], self.edges[1][j])) for i, j in tiles]


def _load(file: Any) -> Values:
    with file:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            return loaded
        file.seek(0)
        return scipy.sparse.load_npz(file)
