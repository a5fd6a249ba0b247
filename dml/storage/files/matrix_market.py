"""Read Matrix Market files. Entries may come in any order, so they are sorted through scratch space."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import scipy.sparse

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.files.data_file import DataFile
from dml.storage.files.matrix_market_text import Header, read_entries, read_header
from dml.storage.files.tables import TableOptions
from dml.storage.files.tenx import matrix_in, names_beside, write_counts
from dml.storage.output.anndata_writing import write_sparse
from dml.storage.output.appending import Appender, chunk_shape
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import DIMENSIONS
from dml.storage.scratch.folder import ScratchFolder, create_file

_ENTRY = np.dtype([("row", np.int64), ("column", np.int64), ("value", np.float64)])
# An entry's share of the memory, with the copies that sorting makes.
_ENTRY_BYTES = 128


def write_matrix_market(
    file: DataFile,
    draft: Draft,
    options: TableOptions,
    dtype: np.dtype | None,
    transpose: bool,
    limit: int,
    scratch: str,
    require_memory: Callable[[int, str], None],
) -> None:
    """A sparse file becomes an AnnData store, with the names in 10x Genomics' files beside it.

    `file` may be the folder of those files. Its cells are then the rows.
    """
    if file.format == "10x":
        file, transpose = matrix_in(file), not transpose
    header = read_header(file)
    entries = read_entries(file, header, limit // 2)
    if header.is_dense:
        if header.symmetry != "general":
            size = f"{header.shape[0]:,} x {header.shape[1]:,}"
            require_memory(18 * header.shape[0] ** 2, f"{file}, a {header.symmetry} array of {size},")
            entries = _mirrored(header, entries)
        _write_dense(entries, header, draft, dtype or FLOAT64, transpose, limit)
        return
    features, barcodes = names_beside(file, header.shape)
    is_counts = bool(features.columns) or options != TableOptions()
    order = -1 if transpose or is_counts else 1
    height, width = header.shape[::order]
    runs = _Runs(ScratchFolder(scratch), height, max(min(limit // 2 // _ENTRY_BYTES, 1 << 22), 1))
    try:
        for values in entries:
            rows, columns = values[:, :2].T.astype(np.int64)[::order] - 1
            numbers = np.ones(len(rows)) if header.field == "pattern" else values[:, 2]
            runs.add(rows, columns, numbers)
            if header.symmetry != "general":
                off = rows != columns
                runs.add(columns[off], rows[off], numbers[off] * header.mirror_sign)
        runs.flush()
        if dtype is None:
            # Counts take half the room in float32, which holds them exactly.
            is_whole = header.field.endswith(("integer", "pattern"))
            dtype = np.dtype(np.float32) if is_whole and runs.largest < 2**24 else FLOAT64
        panels, shape = runs.panels(width), (height, width)
        if is_counts:
            write_counts(file, draft, panels, shape, dtype, barcodes, features, options, transpose)
        else:
            write_sparse(draft, panels, "csr", shape, dtype, [features.names, barcodes][::order])
    finally:
        runs.folder.remove()


class _Runs:
    """Entries in files, each sorted by row."""

    def __init__(self, folder: ScratchFolder, height: int, room: int) -> None:
        self.folder, self._room, self.largest = folder, room, 0.0
        self._counts = np.zeros(height, np.int64)
        self._held: list[Array] = []
        # For each file, the row of every 1,024th entry and the positions of those entries.
        self._indexes: list[tuple[Array, Array]] = []
        folder.create()

    def add(self, rows: Array, columns: Array, values: Array) -> None:
        entries = np.empty(len(rows), _ENTRY)
        entries["row"], entries["column"], entries["value"] = rows, columns, values
        self.largest = max(self.largest, float(np.abs(values).max(initial=0)))
        self._held.append(entries)
        if sum(map(len, self._held)) >= self._room:
            self.flush()

    def flush(self) -> None:
        if not sum(map(len, self._held)):
            return
        entries, self._held = np.concatenate(self._held), []
        rows = entries["row"].astype(np.min_scalar_type(len(self._counts)))
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            entries, rows = entries.take(order), rows[order]
        self._counts += np.bincount(rows, minlength=len(self._counts))
        with create_file(self.folder, str(len(self._indexes))) as file:
            file.write(entries.view(np.uint8).data)
        places = np.append(np.arange(0, len(rows), 1024), len(rows))
        self._indexes.append((rows[places[:-1]].astype(np.int64), places))

    def panels(self, width: int) -> Iterator[Values]:
        """Consecutive rows. Entries for the same cell are summed."""
        ends = self._counts.cumsum()
        cuts = np.searchsorted(ends, np.arange(self._room, ends[-1], self._room), side="right")
        for first, last in pairwise(np.unique([0, *cuts, len(ends)]).tolist()):
            parts = (self._read(run, first, last) for run in range(len(self._indexes)))
            entries = np.concatenate([np.empty(0, _ENTRY), *parts])
            cells = entries["row"] - first, entries["column"]
            yield scipy.sparse.csr_array((entries["value"], cells), shape=(last - first, width))

    def _read(self, run: int, first: int, last: int) -> Array:
        rows, places = self._indexes[run]
        before, after = np.searchsorted(rows, [first, last])
        start, stop = places[max(before - 1, 0)], places[after]
        with self.folder.open(str(run)) as file:
            file.seek(start * _ENTRY.itemsize)
            entries = np.frombuffer(file.read((stop - start) * _ENTRY.itemsize), _ENTRY)
        return entries[slice(*np.searchsorted(entries["row"], [first, last]))]


def _mirrored(header: Header, entries: Iterator[Array]) -> Iterator[Array]:
    """Column after column of an array that is stored as its lower triangle."""
    columns = np.zeros(header.shape)
    stored = np.triu(np.ones(header.shape, bool), int(header.mirror_sign < 0))
    columns[stored] = np.concatenate([np.empty((0, 1)), *entries]).ravel()
    for number, column in enumerate(columns):
        column[:number] = header.mirror_sign * columns[:number, number]
        yield column


def _write_dense(
    entries: Iterator[Array], header: Header, draft: Draft, dtype: np.dtype, transpose: bool, limit: int
) -> None:
    """The file lists column after column."""
    height = header.shape[0]
    columns = Appender(draft, dtype, chunk_shape(height, dtype, limit // 6), transposed=not transpose)
    left = np.empty(0)
    for values in entries:
        whole, left = np.split(joined := np.append(left, values), [len(joined) // height * height])
        columns.append(whole.reshape(-1, height))
    columns.close([height], DIMENSIONS)
