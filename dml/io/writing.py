"""Writing a matrix or a vector, with its names, as Zarr."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

import dask.array as da
import numpy as np
import zarr

from dml.engine.keys import row_names_of
from dml.engine.matrix import Matrix
from dml.engine.requests.write import for_each_tile, natural_chunks
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.names import as_names, given_names
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.output.zarr_writer import (
    DIMENSIONS,
    FORMAT,
    TEXT,
    ChunkWriter,
    create_array,
    create_group,
    is_plain,
    put_array,
)
from dml.storage.source import regular_edges


def write(
    array: Any,
    target: str | os.PathLike[str],
    *,
    feature_names: Sequence[Any] | None = None,
    row_names: Sequence[Any] | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a matrix or a vector as checksummed Zarr, which appears whole or not at all.

    Takes one pass, within the memory limit. Only names and text labels are held in memory whole.

    Parameters
    ----------
    array : anything that `dml.open` takes, or a vector of numbers or strings
        Of shape (n, p) or (n,). A sparse matrix is written dense.
    target : path or URL
        Becomes a Zarr array or, where there are names, a group of `X`, `row` and `feature`. On a cluster,
        every worker must see it.
    feature_names, row_names : sequences of length p and n, optional
        Stored as text. By default, the names that `array` carries. A vector that is given a feature
        name is written as one column.
    overwrite : bool, default=False
        Replace a Zarr store at `target`. An input, or anything that is not Zarr, is never replaced.
    storage_options : dict, optional
        Passed to fsspec if `target` is a URL.

    Raises
    ------
    FileExistsError
        If `target` exists and may not be replaced.
    ValueError
        If `target` is, holds or lies inside a store that `array` reads.
    """
    named = NamedArray(array, feature_names, row_names)
    with publish(target, overwrite=overwrite, inputs=named.inputs, storage_options=storage_options) as draft:
        named.write(draft)


def inputs_of(source: Any, matrix: Matrix) -> set[str]:
    """The stores that no output may touch, for a matrix opened from `source`."""
    named = {os.fspath(source)} if isinstance(source, str | PurePath) else set()
    return matrix.source.locations() | named


class NamedArray:
    """What is to be written, checked but not yet read."""

    def __init__(
        self,
        array: Any,
        feature_names: Any = None,
        row_names: Any = None,
        *,
        dtype: np.dtype | None = None,
        chunks: Sequence[int] | None = None,
    ) -> None:
        if isinstance(array, list | tuple):
            array = np.asarray(array)
        self._labels = None
        if getattr(array, "ndim", None) == 1 and array.dtype.kind in "OSTU":
            self._labels = da.from_zarr(array) if isinstance(array, zarr.Array) else array
            # A Matrix holds no text. These booleans have the labels' length and inputs.
            array = open_matrix(self._labels == self._labels).with_names(row_names_of(array))
        self._matrix = matrix = open_matrix(array)
        if not is_plain(matrix.dtype):
            raise TypeError(f"Cannot write {matrix.dtype}, which Zarr lacks. Convert it to float64.")
        self._dtype, self._chunks = matrix.dtype if dtype is None else dtype, chunks
        is_vector = matrix.source.stored_ndim == 1 and matrix.shape[1] == 1
        self.shape = matrix.shape[: 1 if is_vector and feature_names is None else 2]
        self.inputs = inputs_of(array, matrix)
        self._names = {}
        for dimension, given, length in zip(DIMENSIONS, (row_names, feature_names), self.shape, strict=False):
            argument = f"{dimension}_names"
            names = getattr(matrix, argument) if given is None else given_names(given, length, argument)
            if names is not None:
                self._names[dimension] = np.asarray(names, TEXT)

    def write(self, draft: Draft) -> None:
        place, dimensions = (draft / "X" if self._names else draft), DIMENSIONS[: len(self.shape)]
        if self._labels is None:
            chunks = self._chunks or natural_chunks(self._matrix)
            writer = create_array(place, self.shape, self._dtype, chunks[: len(self.shape)], dimensions)
            is_remote = not draft.folder.root.is_local
            rows, columns = map(regular_edges, self._matrix.shape, chunks)
            for_each_tile(self._matrix, (rows, columns), partial(_write_block, writer), "write", is_remote)
        else:
            put_array(place, _stored_labels(np.asarray(self._labels)).reshape(self.shape), dimensions)
        for dimension, names in self._names.items():
            put_array(draft / dimension, names, [dimension])
        if self._names:
            create_group(draft, {"format": FORMAT, "kind": "matrix"})


def _write_block(writer: ChunkWriter, block: Block) -> None:
    if len(writer.chunks) == 1:
        writer.put([block.rows], block.dense()[:, 0])
    else:
        writer.put([block.rows, block.columns], block.dense())


def _stored_labels(labels: Array) -> Array:
    """Labels as text, or as numbers if they all are. A missing one must not become the word "None"."""
    items = labels.tolist()
    odd = [row for row, item in enumerate(items) if not isinstance(item, str | bytes)]
    if not odd:
        return as_names(items).astype(TEXT)
    if len(odd) == len(items) and is_plain((numbers := np.array(items)).dtype):
        return numbers
    raise ValueError(
        f"Cannot write the label {items[odd[0]]!r} at row {odd[0]:,}: labels must be all text or all numbers."
    )
