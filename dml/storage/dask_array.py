"""A Dask array or data frame, read through the public collection protocol alone."""

import math
import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import dask.array
import numpy as np
import scipy.sparse
import zarr
from dask.base import get_scheduler
from dask.core import flatten
from dask.task_spec import Task, TaskRef

from dml.numerics.arrays import Values, exact_dtype
from dml.storage.checks import real_dtype
from dml.storage.scratch.folder import ScratchFolder
from dml.storage.source import Reading, Source, Tile
from dml.storage.tiles import as_scipy, canonical, dense_tile, frame_dtype, frame_values, is_sparse
from dml.storage.zarr.location import location_of

# Nothing tells how full sparse blocks are before they are computed, so plans rest on this guess.
_GUESSED_DENSITY = 0.1
_GUESSED_TILE_BYTES = 128 * 2**20


class DaskSource(Source):
    """The blocks of a Dask array, or the partitions of a data frame, as tiles.

    A vector is one column; dimensions after the first are flattened. Unknown chunk lengths cost one
    pass here. A pickled copy can load delivered tiles, but has no graph.
    """

    streamed = True

    def __init__(self, array: Any, origin: Any = None) -> None:
        """`origin` is what dml made the array from, if it did."""
        self.stored_ndim, self.origin = array.ndim, origin
        meta = dask.array.utils.meta_from_array(array) if hasattr(array, "chunks") else None
        if meta is None:
            from dask.dataframe.utils import make_meta

            array = array.to_frame() if array.ndim == 1 else array
            self.dtype = frame_dtype(make_meta(array))
        else:
            self.dtype = real_dtype(array.dtype, "the Dask array")
            if isinstance(meta, np.ma.MaskedArray):
                self.dtype = exact_dtype(self.dtype)
            if array.ndim > 2:
                array = array.rechunk(dict.fromkeys(range(2, array.ndim), -1))

        # On expressions, `dask.optimize` fails or returns other columns; they have a method instead.
        optimized = array.optimize() if hasattr(type(array), "optimize") else dask.optimize(array)[0]
        # The collection keeps the futures of a persisted array alive.
        self._collection = array
        # Optimizing leaves nothing of a graph that holds only futures.
        self._graph: Mapping[Any, Any] | None = dict(optimized.__dask_graph__() or array.__dask_graph__())
        keys: list[Any] = list(flatten(optimized.__dask_keys__()))
        self._name, self._key_length = keys[0][0], len(keys[0]) - 1

        chunks = optimized.chunks if meta is not None else ((math.nan,) * len(keys), (len(array.columns),))
        lengths = [self._lengths(chunks, axis) for axis in range(len(chunks))]
        self._trailing = tuple(axis[0] for axis in lengths[2:])
        rows = np.array(lengths[0], np.int64)
        columns = np.array(lengths[1] if len(lengths) > 1 else [1], np.int64) * math.prod(self._trailing)
        # Tiles are never empty, so empty blocks are skipped.
        self._blocks = np.flatnonzero(rows), np.flatnonzero(columns)
        self.edges = np.append(0, rows[rows > 0].cumsum()), np.append(0, columns[columns > 0].cumsum())
        if is_sparse(meta):
            full_bytes = int(rows.max()) * int(columns.max()) * (self.dtype.itemsize + 4)
            self.density = min(_GUESSED_DENSITY, _GUESSED_TILE_BYTES / max(full_bytes, 1))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_collection": None, "_graph": None, "origin": None}

    def graph(self) -> Mapping[Any, Any]:
        if self._graph is None:
            raise ValueError("A matrix opened from a Dask collection loses its tasks when it is pickled.")
        return self._graph

    def upstream(self, tile: Tile) -> Sequence[Hashable]:
        return [self._key(int(self._blocks[0][tile[0]]), int(self._blocks[1][tile[1]]))]

    def load(self, tiles: Sequence[Tile], reading: Reading) -> list[Values]:
        return [self._tile(tile, reading.delivered[self.upstream(tile)[0]]) for tile in tiles]

    def identity(self) -> Any:
        return self.origin

    def locations(self) -> set[str]:
        return stores_read_by(self.graph())

    def _key(self, *block: int) -> tuple[Any, ...]:
        return (self._name, *(*block, *(0,) * self._key_length)[: self._key_length])

    def _lengths(self, chunks: Sequence[Sequence[Any]], axis: int) -> Sequence[int]:
        if not any(math.isnan(length) for length in chunks[axis]):
            return chunks[axis]
        name = f"dml-length-{uuid4().hex}"
        tasks = {
            (name, i): Task((name, i), _length, TaskRef(self._key(*(0,) * axis, i)), axis)
            for i in range(len(chunks[axis]))
        }
        compute = get_scheduler(collections=[self._collection])
        return compute({**self.graph(), **tasks}, list(tasks))

    def _tile(self, tile: Tile, block: Any) -> Values:
        (top, bottom), (left, right) = (self.edges[axis][tile[axis] : tile[axis] + 2] for axis in (0, 1))
        shape = int(bottom - top), int(right - left)
        what = f"the Dask block at row {top:,}, column {left:,}"
        if hasattr(block, "columns"):
            block = frame_values(block)
        elif not is_sparse(block):
            block = np.asanyarray(block)
        declared = (shape[0], shape[1] // math.prod(self._trailing), *self._trailing)
        if block.shape != declared and not (self.stored_ndim == 1 and block.shape == shape[:1]):
            raise ValueError(
                f"Expected shape {declared[: self.stored_ndim]} for {what}, but it has shape {block.shape}. "
                "Declare the true `chunks` where the array is made."
            )
        if is_sparse(block):
            block = canonical(as_scipy(block))
            self._check_values(block.data, what)
            block = block.astype(self.dtype, copy=False)
            return block.toarray() if self.density is None else block
        self._check_values(block, what)
        block = dense_tile(block, self.dtype).reshape(shape)
        return block if self.density is None else scipy.sparse.csr_array(block)

    def _check_values(self, values: Any, what: str) -> None:
        """Dask never checks its declared dtype. Refuse values that a cast to it would cut off."""
        real_dtype(values.dtype, what)
        if self.dtype.kind == "f":
            return
        with np.errstate(invalid="ignore"):
            fits = np.can_cast(values.dtype, self.dtype) or np.array_equal(values, values.astype(self.dtype))
        if np.ma.is_masked(values) or not fits:
            raise ValueError(
                f"The array declares dtype {self.dtype}, which cannot hold the {values.dtype} or masked "
                f"values in {what}. Declare the true `dtype` or `meta` where the array is made."
            )


def stores_read_by(graph: Mapping[Any, Any]) -> set[str]:
    """The absolute paths or URLs of the Zarr arrays and tables that a Dask graph refers to."""
    with open(os.devnull, "wb") as sink:
        finder = _StoreFinder(sink)
        for task in graph.values():
            # Without a cluster, tasks need not be picklable. Such a task is searched up to the failure.
            with suppress(Exception):
                finder.dump(task)
    return finder.found


def _length(block: Any, axis: int) -> int:
    return block.shape[axis]


class _StoreFinder(cloudpickle.Pickler):
    """Visits everything that a task refers to, and notes where its Zarr arrays are."""

    _NOT_SEARCHED = (np.ndarray, bytes, ScratchFolder, type(threading.Lock()), type(threading.RLock()))

    def __init__(self, sink: Any) -> None:
        super().__init__(sink)
        self.found: set[str] = set()

    def persistent_id(self, item: Any) -> int | None:
        if isinstance(item, Source):
            self.found |= item.locations()
        elif isinstance(item, zarr.Array | zarr.Group):
            self.found |= location_of(item)
        elif isinstance(item, str) and item.endswith((".csv", ".tsv", ".parquet")):
            # Dask's readers of tables keep only a path.
            self.found.add(item)
        elif not isinstance(item, self._NOT_SEARCHED):
            return None
        return 0
