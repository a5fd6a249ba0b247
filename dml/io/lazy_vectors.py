"""Open a long vector without loading it, and hand one back as a Dask array."""

import functools
import operator
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import zarr

from dml.engine.budget import Budget, cluster_for
from dml.engine.cluster.worker_checks import WorkerCheck
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import for_tasks, is_long, shared_scratch
from dml.io.vectors import Vector
from dml.numerics.arrays import Array
from dml.storage.checks import is_instance
from dml.storage.dask_array import DaskSource
from dml.storage.derived.taken_rows import GatheredRows
from dml.storage.row_vectors import RowValues, RowVector, StoredVector, piece_rows, width_of
from dml.storage.scratch.vectors import VectorWriter, Written
from dml.storage.source import Source
from dml.storage.zarr.whole import read_lazily

# A thread keeps two chunks of a vector that it reads in place, and plans do not count them.
_CHUNK_SHARE, _SMALL_CHUNK_BYTES = 1 / 32, 2**20
# For the chunks of a Dask array, of which each thread holds several.
_LIMIT_FOR_EACH_PIECE, _MOST_PIECES = 128_000_000, 8


def is_lazy(values: Any) -> bool:
    """Whether it is dense, and can be read in parts from outside this process's memory."""
    if isinstance(values, Matrix):
        return not values.source.in_memory and values.form.density is None
    if is_instance(values, "xarray", "DataArray"):
        return dask.is_dask_collection(values)
    return isinstance(values, zarr.Array | da.Array) or is_instance(
        values, "dask.dataframe", "DataFrame", "Series"
    )


def rows_matrix(vector: Vector) -> Matrix | None:
    """An empty matrix with the shape and the row names of a lazy vector, which may hold text."""
    unread = vector.unread
    if not (is_lazy(unread) and vector.length and hasattr(unread, "dtype") and len(unread.shape) <= 2):
        return None
    return Matrix(DaskSource(da.empty(unread.shape, chunks=-1)), row_names=vector.names)


def lazy_vector(values: Any, X: Matrix) -> RowValues | None:
    """For the tasks that read `X`: in place if that is cheap, and otherwise copied once to scratch space.

    None if it is short, is in memory already, or holds what only loading can judge, such as masked values.
    """
    if isinstance(values, np.memmap):
        return for_tasks(values, X) if is_long(X, width_of(values)) and values.dtype.kind in "biuf" else None
    if not is_lazy(values) or len(values.shape) not in (1, 2) or not is_long(X, width_of(values)):
        return None
    if isinstance(values, Matrix):
        is_flat = values.source.stored_ndim == 1 and values.shape[1] == 1
        if not values.transforms and _suits_reading_in_place(values.source, Budget.of(X.source)):
            if client := cluster_for(X.source):
                WorkerCheck(client, values.source)()
            return StoredVector(values.source, values.shape[: 2 - is_flat])
        values = values.to_dask()[:, 0] if is_flat else values.to_dask()
    elif isinstance(values, zarr.Array):
        # Text, which no source holds.
        values = read_lazily(values)
    elif is_instance(values, "dask.dataframe", "DataFrame", "Series"):
        values = values.map_partitions(np.asarray)
    elif is_instance(values, "xarray", "DataArray"):
        values = values.data
    return _copied(values, X) if isinstance(values, da.Array) else None


def _suits_reading_in_place(source: Source, budget: Budget) -> bool:
    """Whether reading some rows needs little memory, no other task, and little besides those rows."""
    parts = _with_inputs(source)
    if any(part.streamed or part.graph() or isinstance(part, GatheredRows) for part in parts):
        return False
    leaves = [part for part in parts if not part.inputs()]
    chunk = max(np.diff(leaf.edges[0]).max() * leaf.shape[1] * leaf.dtype.itemsize for leaf in leaves)
    is_small = chunk <= max(_CHUNK_SHARE * budget.limit / budget.threads, _SMALL_CHUNK_BYTES)
    return is_small and all(leaf.shape[1] <= source.shape[1] for leaf in leaves)


def _with_inputs(source: Source) -> list[Source]:
    return [source, *(part for inner in source.inputs() for part in _with_inputs(inner))]


def _copied(array: da.Array, X: Matrix) -> RowVector | None:
    if array.dtype.kind not in "biufOUST" or (folder := shared_scratch(X)) is None:
        return None
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    writer, blocks = VectorWriter(folder), array.rechunk(dict.fromkeys(range(1, array.ndim), -1))
    dtype, edges = np.dtype(object) if array.dtype.kind == "T" else array.dtype, np.cumsum(blocks.chunks[0])
    write = dask.delayed(_write_block, pure=False)
    pieces = dask.compute(
        *(
            write(writer, block, int(stop - length), (length, *array.shape[1:]), dtype)
            for block, stop, length in zip(blocks.to_delayed().ravel(), edges, blocks.chunks[0], strict=True)
        )
    )
    if any(piece is None for piece in pieces):
        return None
    return writer.vector(functools.reduce(operator.ior, pieces, {}), array.shape, dtype)


def _write_block(
    writer: VectorWriter, block: Any, start: int, shape: tuple[int, ...], dtype: np.dtype
) -> Written | None:
    """None if the block is not what its array declares, or has gaps."""
    if np.ma.is_masked(block) or not isinstance(block, np.ndarray) or block.shape != shape:
        return None
    values = np.asarray(block)
    if dtype.kind == "O":
        cells = values.ravel().tolist()
        is_text = all(type(cell) is str for cell in cells)
        return writer.write(start, np.array(cells, str).reshape(shape)) if is_text else None
    return writer.write(start, values) if np.can_cast(values.dtype, dtype) else None


def as_dask(vector: RowVector, X: Matrix) -> da.Array:
    """In chunks that suit the memory of those that read `X`."""
    pieces = min(max(Budget.of(X.source).shared_limit // _LIMIT_FOR_EACH_PIECE, 1), _MOST_PIECES)
    rows = pieces * piece_rows(len(vector), width_of(vector))
    chunks = da.core.normalize_chunks((rows, *vector.shape[1:]), vector.shape)
    meta = np.empty((0,) * vector.ndim, vector.dtype)
    name = f"dml-vector-{uuid4().hex}"
    return da.map_blocks(_Chunk(vector), name=name, chunks=chunks, dtype=vector.dtype, meta=meta)


class _Chunk:
    """Not a dataclass, which Dask would take apart."""

    def __init__(self, vector: RowVector) -> None:
        self.vector = vector

    def __call__(self, block_info: Any = None) -> Array:
        return self.vector[slice(*block_info[None]["array-location"][0])].copy()
