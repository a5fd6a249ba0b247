"""Temporary copies of a matrix, cut another way: one uncompressed file a tile."""

import contextlib
import io
import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.fs.targets import Target
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading, Source, Tile
from dml.storage.wrappers import tile_bytes
from dml.storage.zarr.bytes import Span, StoreBytes
from dml.storage.zarr.location import locate

_MARKER, _PREFIX, _UNFINISHED = "in-use", "dml-scratch-", ".partial"
# Folders that a cluster may still be reading after the caller has dropped its array.
_kept_until_exit: set["ScratchFolder"] = set()


class _Url(str):
    """A folder's address, which shows no credentials but takes them to the workers."""

    place: Target


def _place(url: "str | ScratchFolder") -> Target:
    return url.place if isinstance(url, _Url | ScratchFolder) else Target.parse(url)


def _url(place: Target) -> _Url:
    url = _Url(place)
    url.place = place
    return url


class ScratchFolder:
    """A private folder under `parent`, removed by `remove`, with this object, or at exit.

    A pass that fills it is given the folder itself, since a checkpoint may move it. Readers take its `url`.
    """

    def __init__(self, parent: str) -> None:
        self._parent = Target.parse(parent)
        self.place = self._parent / f"{_PREFIX}{uuid4().hex}"
        self.remove = weakref.finalize(self, _remove, self.place)
        self._is_kept = self.is_discarded = False

    @property
    def url(self) -> str:
        return _url(self.place)

    def __str__(self) -> str:
        return str(self.place)

    def keep_as(self, name: str) -> None:
        """Move, while empty, to where another process finds it by `name`. Only `discard` removes it then."""
        self.remove()
        self.place, self._is_kept = self._parent / f"{_PREFIX}{name}", True

    def discard(self) -> None:
        """Remove it because it has served its purpose."""
        self.remove()
        self.is_discarded = True
        if self._is_kept:
            _remove(self.place)

    @staticmethod
    def discard_kept(parent: str, starts: Iterable[str]) -> None:
        """Remove the folders that were kept under names that start so."""
        place, prefixes = Target.parse(parent), tuple(f"{_PREFIX}{start}" for start in starts)
        for name in place.names() if prefixes else []:
            if name.startswith(prefixes):
                _remove(place / name)

    def contents(self) -> tuple[int, int] | None:
        """The number and the total size of its files; None if it is gone."""
        found = self.place.fs.find(self.place.path, detail=True)
        sizes = [facts["size"] for path, facts in found.items() if not path.endswith(_UNFINISHED)]
        return (len(sizes), sum(sizes)) if sizes else None

    def create(self) -> None:
        files, path = self.place.fs, self.place.path
        files.makedirs(path, exist_ok=True)
        if self.place.is_local:
            files.chmod(path, 0o700)
        files.pipe_file(f"{path}/{_MARKER}", b"")

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies in other processes must not own the folder.
        if self.remove.alive:
            _kept_until_exit.add(self)
        return _url, (self.place,)


def _remove(place: Target) -> None:
    with contextlib.suppress(FileNotFoundError):
        place.fs.rm(place.path, recursive=True)


@contextlib.contextmanager
def whole_file(file: Target) -> Iterator[Any]:
    """Open for writing, so that a task that is cut short, or runs twice, leaves no part of a file."""
    if not file.is_local:
        with file.fs.open(file.path, "wb") as stream:
            yield stream
        return
    draft = f"{file.path}.{uuid4().hex}{_UNFINISHED}"
    try:
        with open(draft, "wb") as stream:
            yield stream
        os.replace(draft, file.path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(draft)
        raise


@contextlib.contextmanager
def create_file(url: str | ScratchFolder, name: str) -> Iterator[Any]:
    """Open a file for writing, in a `ScratchFolder` that has been created."""
    folder = _place(url)
    _check_visible(url)
    try:
        with whole_file(folder / name) as file:
            yield file
    except OSError as error:
        raise OSError(
            f"Cannot write to the scratch folder {url} ({error}); set dml.scratch to a place with room"
        ) from None


def open_file(url: str, name: str) -> Any:
    file = _place(url) / name
    try:
        # Readers take a few stretches of it, and a block around each would be wasted.
        return file.fs.open(file.path, "rb", cache_type="none")
    except FileNotFoundError:
        _check_visible(url)
        raise


def _check_visible(url: str | ScratchFolder) -> None:
    marker = _place(url) / _MARKER
    if not marker.fs.exists(marker.path):
        raise FileNotFoundError(
            f"A worker cannot see the scratch folder {url}; set dml.scratch to a shared place"
        ) from None


@dataclass(frozen=True)
class SaveTile:
    """Write each block that it is given as one tile of a `ScratchSource`."""

    folder: ScratchFolder

    def __call__(self, block: Block) -> None:
        with create_file(self.folder, f"{block.row_start}.{block.column_start}") as file:
            if scipy.sparse.issparse(block.values):
                scipy.sparse.save_npz(file, block.values, compressed=False)
            else:
                by_columns = block.values.strides[0] < block.values.strides[1]
                np.save(file, np.asarray(block.values, order="F" if by_columns else "C"))


class ScratchSource(Source):
    """The tiles that `SaveTile` wrote for `original`, on the grid `edges`."""

    def __init__(self, folder: ScratchFolder, original: Source, edges: tuple[Array, Array]) -> None:
        self.folder, self.edges = folder, edges
        self.dtype, self.density = original.dtype, original.density
        self.is_remote = not folder.place.is_local
        self._find_folder()

    def _find_folder(self) -> None:
        self.url = self.folder.url
        if self.is_remote:
            self._bytes = StoreBytes(locate(self.folder.place), tile_bytes(self))

    def identity(self) -> Any:
        return self.url

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        spans = self._spans(tiles)
        if not self.is_remote:
            return [_load(open_file(self.url, span.key)) for span in spans]
        loaded = []
        for span, data in zip(spans, self._bytes.read(spans, reading), strict=True):
            if data is None:
                raise FileNotFoundError(f"The scratch file {self.url}/{span.key} is gone.")
            loaded.append(_load(io.BytesIO(data.data)))
        return loaded

    def expect(self, tiles: Sequence[Tile], ahead: ReadAhead) -> None:
        self._bytes.expect(self._spans(tiles), ahead)

    def _spans(self, tiles: Sequence[Tile]) -> list[Span]:
        return [Span(f"{self.edges[0][i]}.{self.edges[1][j]}") for i, j in tiles]


def _load(file: Any) -> Values:
    with file:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            return loaded
        file.seek(0)
        return scipy.sparse.load_npz(file)
