"""A data set's recipe, and its store on disk, which is generated once and then reused."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

# In a block of lazy CSR.
SPARSE_ROWS = 25_000


@dataclass(frozen=True)
class Dataset:
    """A float32 matrix. `write` puts X.zarr, and y.zarr if there is a target, into a folder.

    A chunk length of None spans the axis. Stores are found again by name, shape and chunks, so a recipe
    whose values change needs a new name.
    """

    name: str
    shape: tuple[int, int]
    chunk_lengths: tuple[int | None, int | None]
    write: Callable[["Dataset", Path], None]
    long_axis: int = 0
    compressed: bool = True

    @property
    def chunks(self) -> tuple[int, ...]:
        pairs = zip(self.chunk_lengths, self.shape, strict=True)
        return tuple(min(chunk or size, size) for chunk, size in pairs)

    def scaled(self, factor: float) -> "Dataset":
        """The same recipe with the long side multiplied by `factor`."""
        shape = list(self.shape)
        shape[self.long_axis] = max(1, round(shape[self.long_axis] * factor))
        return replace(self, shape=(shape[0], shape[1]))

    def store(self, data_dir: Path) -> "Store":
        """The store under `data_dir`, generated if it is not there yet."""
        codec = "zstd" if self.compressed else "raw"
        folder = data_dir / "{}-{}x{}-in-{}x{}-{}".format(self.name, *self.shape, *self.chunks, codec)
        if not folder.exists():
            data_dir.mkdir(parents=True, exist_ok=True)
            # Renaming last keeps a half-written store from being reused.
            with tempfile.TemporaryDirectory(prefix="partial-", dir=data_dir) as partial:
                draft = Path(partial, "store")
                draft.mkdir()
                self.write(self, draft)
                draft.rename(folder)
        return Store(folder)


@dataclass(frozen=True)
class Store:
    """The folder of a generated data set."""

    folder: Path

    @property
    def X(self) -> str:
        return str(self.folder / "X.zarr")

    @property
    def y(self) -> str | None:
        path = self.folder / "y.zarr"
        return str(path) if path.exists() else None

    @property
    def files(self) -> list[Path]:
        return [path for path in Path(self.X).rglob("*") if path.is_file()]

    def cached(self, name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """A reference result, computed once and kept beside the store."""
        path = self.folder / f"{name}.npy"
        if not path.exists():
            draft = path.with_suffix(".partial.npy")
            np.save(draft, compute())
            draft.replace(path)
        return np.load(path)


def load(path: str) -> Any:
    """A whole stored array in memory: NumPy, or SciPy CSR for a group in AnnData's layout."""
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        return node[...]
    from scipy.sparse import csr_array

    parts = tuple(load(f"{path}/{name}") for name in ("data", "indices", "indptr"))
    return csr_array(parts, shape=tuple(node.attrs["shape"]))


def dask_opener(sparse: bool = False) -> Callable[[str], Any]:
    """`dask.array.from_zarr`, with the imports done that Dask puts off until its first computation.

    With `sparse`, anndata's reader of lazy CSR.
    """
    import dask.array as da

    da.ones(2, chunks=1).sum().compute()
    if not sparse:
        return da.from_zarr
    from anndata.experimental import read_elem_lazy

    def open_sparse(path: str) -> Any:
        group = zarr.open_group(path, mode="r")
        return read_elem_lazy(group, chunks=(SPARSE_ROWS, group.attrs["shape"][1]))

    return open_sparse


def spans(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def tiles(shape: tuple[int, ...], tile_shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    return product(spans(0, shape[0], tile_shape[0]), spans(0, shape[1], tile_shape[1]))
