"""Temporary copies of a matrix, cut another way: one uncompressed file a tile."""

import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import fsspec
import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.source import Reading, Source, Tile

_MARKER = "in-use"
# Folders that a cluster may still be reading after the caller has dropped its array.
_kept_until_exit: set["ScratchFolder"] = set()


class ScratchFolder:
    """A private folder under `parent`, removed by `remove`, with this object, or at exit."""

    def __init__(self, parent: str) -> None:
        files, path = fsspec.url_to_fs(parent)
        self.url = files.unstrip_protocol(f"{path}/dml-scratch-{uuid4().hex}")
        self.remove = weakref.finalize(self, _remove, self.url)

    def create(self) -> None:
        files, path = fsspec.url_to_fs(self.url)
        files.makedirs(path, exist_ok=True)
        if hasattr(files, "chmod"):
            files.chmod(path, 0o700)
        files.pipe_file(f"{path}/{_MARKER}", b"")

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies in other processes must not own the folder.
        if self.remove.alive:
            _kept_until_exit.add(self)
        return str, (self.url,)


def _remove(url: str) -> None:
    files, path = fsspec.url_to_fs(url)
    with contextlib.suppress(FileNotFoundError):
        files.rm(path, recursive=True)


def create_file(url: str, name: str) -> Any:
    """Open a file for writing, in a `ScratchFolder` that has been created."""
    files, path = fsspec.url_to_fs(url)
    if not files.exists(f"{path}/{_MARKER}"):
        raise FileNotFoundError(
            f"A worker cannot see the scratch folder {url}; set dml.scratch to a shared place"
        )
    return files.open(f"{path}/{name}", "wb")


def open_file(url: str, name: str) -> Any:
    files, path = fsspec.url_to_fs(url)
    return files.open(f"{path}/{name}", "rb")


@dataclass(frozen=True)
class SaveTile:
    """Write each block that it is given as one tile of a `ScratchSource`."""

    url: str

    def __call__(self, block: Block) -> None:
        with create_file(self.url, f"{block.row_start}.{block.column_start}") as file:
            if scipy.sparse.issparse(block.values):
                scipy.sparse.save_npz(file, block.values, compressed=False)
            else:
                by_columns = block.values.strides[0] < block.values.strides[1]
                np.save(file, np.asarray(block.values, order="F" if by_columns else "C"))


class ScratchSource(Source):
    """The tiles that `SaveTile` wrote for `original`, on the grid `edges`."""

    def __init__(self, folder: ScratchFolder, original: Source, edges: tuple[Array, Array]) -> None:
        self.folder, self.url, self.edges = folder, folder.url, edges
        self.dtype, self.density = original.dtype, original.density

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        files, path = fsspec.url_to_fs(self.url)
        return [_load(files, f"{path}/{self.edges[0][i]}.{self.edges[1][j]}") for i, j in tiles]


def _load(files: fsspec.AbstractFileSystem, path: str) -> Values:
    with files.open(path, "rb") as file:
        loaded = np.load(file)
        if isinstance(loaded, np.ndarray):
            return loaded
        file.seek(0)
        return scipy.sparse.load_npz(file)
