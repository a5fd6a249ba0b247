"""Writing a matrix or a vector, with its names, as Zarr or as a table."""

import os
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import PurePath
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr

from dml.engine.budget import Budget
from dml.engine.checkpoint.output import Output, resumable
from dml.engine.checkpoint.scope import kept_until_done
from dml.engine.matrix import Matrix
from dml.engine.naming.keys import row_names_of
from dml.engine.passes.results import Origin, note_of
from dml.engine.requests.in_order import LABELS_AT_ONCE, labels_in_order, panels_in_order
from dml.engine.requests.write import natural_chunks
from dml.io.files import files_behind
from dml.io.objects import is_instance, refuse_list_of_matrices
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array, Values
from dml.storage.conventions.facts import ALLELES, fact_attributes
from dml.storage.fs.paths import FsPath
from dml.storage.naming.names import as_names, given_names
from dml.storage.output.anndata_writing import mark_logged, write_sparse
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.output.single_file import CONTENT, publish_table
from dml.storage.output.targets import table_suffix
from dml.storage.output.zarr_writer import (
    DIMENSIONS,
    FORMAT,
    TEXT,
    create_array,
    create_group,
    is_plain,
    put_array,
)
from dml.storage.zarr.whole import read_lazily


def write(
    array: Any,
    target: str | os.PathLike[str],
    *,
    feature_names: Sequence[Any] | None = None,
    row_names: Sequence[Any] | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a matrix or a vector as checksummed Zarr or as a table, which appears whole or not at all.

    Takes one pass, within the memory limit. Only names, and for Zarr text labels, are held in memory whole.
    A lazy result on its way to a table or to sparse Zarr goes through scratch space, to get in order.
    With `dml.checkpoint` set, a rerun after a failure computes only what is left.

    Parameters
    ----------
    array : anything that `dml.open` takes, or a vector of numbers or strings
        Of shape (n, p) or (n,).
    target : path or URL
        A name that ends in .parquet, .csv or .tsv becomes a table, with the row names in the first column,
        `id`. Any other becomes a Zarr array or, where there are names, a group of `X`, `row` and `feature`;
        a sparse matrix becomes an AnnData store. On a cluster, every worker must see it.
    feature_names, row_names : sequences of length p and n, optional
        Stored as text. By default, the names that `array` carries. A vector that is given a feature
        name is written as one column.
    overwrite : bool, default=False
        Replace a Zarr store at `target`, or for a table a file. An input is never replaced.
    storage_options : dict, optional
        Passed to fsspec if `target` is a URL.

    Raises
    ------
    FileExistsError
        If `target` exists and may not be replaced.
    ValueError
        If `target` is, holds or lies inside something that `array` reads, or if a table would have more
        than 100,000 columns or 10 billion values.
    """
    NamedArray(array, feature_names, row_names).publish(FsPath.parse(target, storage_options), overwrite)


def inputs_of(source: Any, matrix: Matrix) -> set[str]:
    """The stores and files that no output may touch, for a matrix opened from `source`."""
    named = {os.fspath(source)} if isinstance(source, str | PurePath) else set()
    locations = matrix.source.locations()
    return locations | files_behind(locations) | named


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
        title: str = "value",
    ) -> None:
        """`title` heads a table's only column, for a vector that has no name."""
        if isinstance(array, list | tuple):
            refuse_list_of_matrices(array)
            array = np.asarray(array)
        self._labels, note = None, note_of(array) if isinstance(array, da.Array) else None
        if getattr(array, "ndim", None) == 1 and array.dtype.kind in "OSTU":
            self._labels = read_lazily(array) if isinstance(array, zarr.Array) else array
            # A Matrix holds no text. These booleans have the labels' length and inputs.
            array = open_matrix(self._labels == self._labels).with_names(row_names_of(array))
        self._matrix = matrix = open_matrix(array)
        if not is_plain(matrix.dtype):
            raise TypeError(f"Cannot write {matrix.dtype}, which Zarr lacks. Convert it to float64.")
        # Booleans do not tell one vector of labels from another.
        self._origin = (note and note.origin) or (Origin(matrix.view) if self._labels is None else None)
        self._dtype, self._chunks = matrix.dtype if dtype is None else dtype, chunks
        is_vector = matrix.source.stored_ndim == 1 and matrix.shape[1] == 1
        self.shape = matrix.shape[: 1 if is_vector and feature_names is None else 2]
        self.inputs, self._title = inputs_of(array, matrix), title
        self._names: dict[str, Array] = {}
        for dimension, given, length in zip(DIMENSIONS, (row_names, feature_names), self.shape, strict=False):
            argument = f"{dimension}_names"
            names = getattr(matrix, argument) if given is None else given_names(given, length, argument)
            if names is not None:
                self._names[dimension] = names

    def publish(self, place: FsPath, overwrite: bool, other_inputs: Iterable[str] = ()) -> None:
        """Write it as an output of its own, in the form that the name of `place` asks for."""
        suffix = table_suffix(place)
        publishing = publish_table if suffix else publish
        inputs = self.inputs.union(other_inputs)
        with kept_until_done(), publishing(place, overwrite=overwrite, inputs=inputs) as draft:
            if suffix:
                self.write_table(draft, suffix)
            else:
                self.write(draft)

    def write(self, draft: Draft) -> None:
        """As Zarr."""
        with resumable(self._matrix, self._origin, draft.folder.root) as output:
            self._write_zarr(draft, output)

    def _write_zarr(self, draft: Draft, output: Output) -> None:
        if self._matrix.form.density is not None and len(self.shape) == 2:
            self._write_sparse(draft, output)
            return
        facts = self._matrix.facts
        is_group = bool(self._names) or facts.alleles() is not None
        place, dimensions = (draft / "X" if is_group else draft), DIMENSIONS[: len(self.shape)]
        if self._labels is None:
            chunks = self._chunks or natural_chunks(self._matrix)
            writer = create_array(
                place, self.shape, self._dtype, chunks[: len(self.shape)], dimensions, fact_attributes(facts)
            )
            output.write_chunks(self._matrix, writer)
        else:
            kept = output.labels(self._labels)
            items = np.asarray(self._labels).tolist() if kept is None else [*chain.from_iterable(kept)]
            labels = _uniform_labels(items).reshape(self.shape)
            put_array(place, labels.astype(TEXT) if labels.dtype == object else labels, dimensions)
        for dimension, names in self._names.items():
            put_array(draft / dimension, np.asarray(names, TEXT), [dimension])
        if (alleles := facts.alleles()) is not None:
            put_array(draft / ALLELES, np.asarray(alleles, TEXT), DIMENSIONS[1:])
        if is_group:
            create_group(draft, {"format": FORMAT, "kind": "matrix"})

    def _write_sparse(self, draft: Draft, output: Output) -> None:
        """By rows, unless it is stored by columns."""
        matrix = self._matrix
        rows, columns = map(len, matrix.source.edges)
        axis = int(rows == 2 < columns and not matrix.transforms)
        names = map(self._names.get, DIMENSIONS)
        with closing(panels_in_order(output.computed(matrix), axis, draft.folder.root)) as panels:
            write_sparse(draft, panels, ("csr", "csc")[axis], matrix.shape, self._dtype, names)
        if matrix.facts.is_logged:
            mark_logged(draft)

    def write_table(self, draft: Draft, suffix: str) -> None:
        """Into a draft of `publish_table`."""
        from dml.storage.output.table_file import TableFile

        if self._matrix.facts.alleles() is not None:
            warnings.warn(
                "A table does not say which alleles its dosages count, so a model cannot match them to "
                "another cohort's. Zarr keeps them.",
                stacklevel=2,
            )
        budget = Budget.here()
        table = TableFile(suffix, self.shape[0], self._titles(), self._names.get("row"), budget.limit // 4)
        what = f"A table of {self.shape[0]:,} x {len(table.titles):,}, unlike a Zarr store,"
        budget.require(4 * table.kept_bytes, what)
        with (
            resumable(self._matrix, self._origin, draft.folder.root) as output,
            closing(self._rows(draft.folder.root, output)) as rows,
            draft.folder.writing(CONTENT) as stream,
        ):
            table.write(stream, rows)

    def _titles(self) -> list[str]:
        if (names := self._names.get("feature", self._matrix.feature_names)) is not None:
            return names.tolist()
        return [self._title] if len(self.shape) == 1 else [f"x{column}" for column in range(self.shape[1])]

    def _rows(self, shared: FsPath, output: Output) -> Generator[Values, None, None]:
        if self._labels is None:
            for panel in panels_in_order(output.computed(self._matrix), 0, shared):
                yield panel.astype(self._dtype, copy=False)
            return
        start, first = 0, None
        for items in output.labels(self._labels) or _stretches(self._labels, shared):
            first = items[0] if first is None else first
            # The first label goes along, so that every stretch is held to its type.
            yield _uniform_labels([first, *items], start - 1)[1:, None]
            start += len(items)


def _stretches(labels: Any, shared: FsPath) -> Iterator[list[Any]]:
    # A DataArray is a Dask collection too, but only its array has blocks.
    labels = labels.data if is_instance(labels, "xarray", "DataArray") else labels
    if dask.is_dask_collection(labels):
        return labels_in_order(labels, shared)
    held = np.asarray(labels)
    return (held[start : start + LABELS_AT_ONCE].tolist() for start in range(0, len(held), LABELS_AT_ONCE))


def _uniform_labels(items: list[Any], first_row: int = 0) -> Array:
    """Labels as objects of text, or as numbers if they all are. A missing one must not become "None"."""
    if set(map(type, items)) == {str}:
        return np.array(items, object)
    odd = [row for row, item in enumerate(items) if not isinstance(item, str | bytes)]
    if not odd:
        return as_names(items)
    if len(odd) == len(items) and is_plain((numbers := np.array(items)).dtype):
        return numbers
    raise ValueError(
        f"Cannot write the label {items[odd[0]]!r} at row {max(first_row + odd[0], 0):,}: labels must be all "
        "text or all numbers."
    )
