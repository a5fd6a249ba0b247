"""Read Matrix Market files. Entries may come in any order, so they are sorted through scratch space."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.sparse

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.files.data_file import DataFile, find_file
from dml.storage.files.text_layout import TextLayout, read_line
from dml.storage.files.text_table import DelimitedTable
from dml.storage.output.anndata_writing import write_sparse
from dml.storage.output.appending import Appender, chunk_shape
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import DIMENSIONS
from dml.storage.scratch.folder import ScratchFolder, create_file

_BANNER = re.compile(
    r"%%?matrixmarket matrix (coordinate|array) (real|double|integer|pattern) "
    r"(general|symmetric|skew-symmetric)"
)
_ENTRY = np.dtype([("row", np.int64), ("column", np.int64), ("value", np.float64)])
# An entry's share of the memory, with the copies that sorting makes.
_ENTRY_BYTES = 128
_MOST_LINES = 2**31 - 1


@dataclass(frozen=True)
class _Header:
    is_dense: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    count: int
    lines: int


def write_matrix_market(
    file: DataFile,
    draft: Draft,
    dtype: np.dtype | None,
    transpose: bool,
    limit: int,
    threads: int,
    scratch: str,
) -> None:
    """A sparse file becomes CSR in AnnData's layout, with the names in 10x Genomics' files beside it."""
    header = _read_header(file)
    entries = _entries(file, header, limit // 2, threads)
    if header.is_dense:
        _write_dense(entries, header, draft, dtype or FLOAT64, transpose, limit)
        return
    order = -1 if transpose else 1
    (height, width), names = header.shape[::order], _names_beside(file, header.shape)[::order]
    runs = _Runs(ScratchFolder(scratch), height, max(min(limit // 2 // _ENTRY_BYTES, 1 << 22), 1))
    try:
        for values in entries:
            rows, columns = values[:, :2].T.astype(np.int64)[::order] - 1
            numbers = np.ones(len(rows)) if header.field == "pattern" else values[:, 2]
            runs.add(rows, columns, numbers)
            if header.symmetry != "general":
                off = rows != columns
                runs.add(
                    columns[off], rows[off], numbers[off] * (1 if header.symmetry == "symmetric" else -1)
                )
        runs.flush()
        if dtype is None:
            # Counts take half the room in float32, which holds them exactly.
            dtype = (
                np.dtype(np.float32)
                if header.field in ("integer", "pattern") and runs.largest < 2**24
                else FLOAT64
            )
        write_sparse(draft, runs.panels(width), "csr", (height, width), dtype, names)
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


def _read_header(file: DataFile) -> _Header:
    with file.text() as stream:
        line, lines = read_line(stream, file), 1
        while line.isspace():
            line, lines = read_line(stream, file), lines + 1
        banner = _BANNER.fullmatch(" ".join(line.lower().split()))
        if banner is None or (banner[1] == "array" and (banner[3] != "general" or banner[2] == "pattern")):
            raise ValueError(
                f"{file}, line {lines}: expected '%%MatrixMarket matrix', then 'coordinate' with real, "
                f"integer or pattern entries, or a general 'array'. Found {line.strip()[:80]!r}."
            )
        while line.isspace() or line.lstrip().startswith("%"):
            line, lines = read_line(stream, file), lines + 1
    is_dense, sizes = banner[1] == "array", line.split()
    if len(sizes) != 3 - is_dense or not all(map(str.isdecimal, sizes)):
        raise ValueError(f"{file}, line {lines}: expected the size of the matrix, not {line.strip()[:80]!r}.")
    height, width, *count = map(int, sizes)
    if not 0 < min(height, width) <= max(height, width) <= _MOST_LINES:
        raise ValueError(f"{file}, line {lines}: each side must be from 1 to {_MOST_LINES:,} long.")
    if banner[3] != "general" and height != width:
        raise ValueError(f"{file}, line {lines}: a {banner[3]} matrix must be square.")
    return _Header(
        is_dense, banner[2], banner[3], (height, width), count[0] if count else height * width, lines
    )


def _entries(file: DataFile, header: _Header, limit: int, threads: int) -> Iterator[Array]:
    titles = ["value"] if header.is_dense else ["row", "column", "value"][: 3 - (header.field == "pattern")]
    layout = TextLayout(
        " ", ".", header.lines + 1, titles, np.empty((0, len(titles))), np.zeros(len(titles), bool)
    )
    count, sides = 0, set()
    for values, _ in DelimitedTable(file, layout).batches(list(range(len(titles))), [], limit, threads):
        for axis, length in enumerate(() if header.is_dense else header.shape):
            places = values[:, axis]
            if not (inside := (places >= 1) & (places <= length) & (places == places.round())).all():
                entry = int(inside.argmin())
                raise ValueError(
                    f"{file}: entry {count + entry + 1:,} has {titles[axis]} {places[entry]:g}, which is not "
                    f"from 1 to {length:,}."
                )
        if header.symmetry != "general":
            sides.update(np.unique(np.sign(values[:, 0] - values[:, 1])).tolist())
            if sides >= {-1, 1}:
                raise ValueError(f"{file} is marked {header.symmetry}, but has entries in both triangles.")
        count += len(values)
        yield values
    if count != header.count:
        raise ValueError(f"{file} has {count:,} entries, but line {header.lines} announces {header.count:,}.")


def _write_dense(
    entries: Iterator[Array], header: _Header, draft: Draft, dtype: np.dtype, transpose: bool, limit: int
) -> None:
    """The file lists column after column."""
    height = header.shape[0]
    columns = Appender(draft, dtype, chunk_shape(height, dtype, limit // 6), transposed=not transpose)
    left = np.empty(0)
    for values in entries:
        whole, left = np.split(joined := np.append(left, values), [len(joined) // height * height])
        columns.append(whole.reshape(-1, height))
    columns.close([height], DIMENSIONS)


def _names_beside(file: DataFile, shape: tuple[int, int]) -> list[Array | None]:
    """Gene symbols for the rows and barcodes for the columns."""
    prefix = re.fullmatch(r"(.*)matrix\.mtx[.\w]*", file.path)
    found: list[Array | None] = []
    for stems, length in zip((("features", "genes"), ("barcodes",)), shape, strict=True):
        paths = [f"{prefix[1]}{stem}.tsv{end}" for stem in stems for end in (".gz", "")] if prefix else []
        path = next(filter(file.fs.isfile, paths), None)
        beside = path and find_file(file.fs.unstrip_protocol(path), file.fs.storage_options)
        if not beside:
            found.append(None)
            continue
        with beside.text() as stream:
            rows = [line.strip().split("\t") for line in stream if line.strip()]
        if len(rows) != length:
            raise ValueError(f"{beside} has {len(rows):,} names, but {file} has {length:,} to be named.")
        found.append(np.array([row[len(row) > 1 and "genes" in stems] for row in rows], object))
    return found
