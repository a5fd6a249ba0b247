"""Files that cannot be read by tile: streamed to Zarr, for `dml.convert` or in scratch space."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from dml.engine import settings
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.storage.files.data_file import DataFile, find_file
from dml.storage.files.h5ad import is_single_cell, write_single_cell
from dml.storage.files.hdf5 import check_written
from dml.storage.files.tables import TableOptions, open_table
from dml.storage.fs.paths import FsPath
from dml.storage.opening import Opening
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.scratch.folder import ScratchFolder
from dml.storage.zarr.fingerprints import Fingerprint, note_origin


@dataclass(frozen=True)
class _Copy:
    file: DataFile
    options: TableOptions
    stamp: Any
    folder: ScratchFolder

    @property
    def place(self) -> FsPath:
        return self.folder.root / "copy.zarr"


# Kept until exit: lazy results read them, and a fit followed by a transform parses the file once.
_copies: list[_Copy] = []


def is_streamed(file: DataFile) -> bool:
    return file.format != "npy" and (file.format != "hdf5" or is_single_cell(file))


def table_options(given: dict[str, Any], file: DataFile | None) -> TableOptions:
    options = TableOptions.of(given)
    others = replace(options, feature_types=(), genome=None)
    if others != options and not (file and file.format != "h5ad" and not file.is_table and is_streamed(file)):
        raise ValueError("feature_types and genome apply only to counts from 10x Genomics.")
    if others != TableOptions(format=options.format if file else None) and not (file and file.is_table):
        raise ValueError(f"{', '.join(given)}: only a CSV, TSV or Parquet table takes this.")
    return options


def check_whole(file: DataFile, opening: Opening) -> None:
    """Apply the rule for absent chunks to a streamed file, before a copy makes them look written."""
    if file.format in ("h5ad", "hdf5"):
        check_written(file, opening)


def write_file(
    file: DataFile,
    draft: Draft,
    options: TableOptions,
    target: str | None = None,
    dtype: np.dtype | None = None,
    transpose: bool = False,
) -> None:
    """One pass, in this process. A single-cell file is copied as it is."""
    before = file.stamp()
    _write_content(file, draft, options, target, dtype, transpose)
    if file.stamp() != before:
        raise OSError(f"{file} was changed or replaced while it was being read. Open it again.")


def _write_content(
    file: DataFile,
    draft: Draft,
    options: TableOptions,
    target: str | None,
    dtype: np.dtype | None,
    transpose: bool,
) -> None:
    budget = Budget.here()
    if file.member is not None and file.format not in ("h5ad", "hdf5"):
        raise ValueError(f"{file}/{file.member}: a column can be a target, but a matrix is the whole file.")
    if file.is_table:
        table = open_table(file, options, target)

        from dml.storage.files.table_writing import write_table

        roles, hidden = table.roles(options, target), not settings.progress()
        with tqdm(
            desc="convert", unit=" cells", unit_scale=True, leave=False, delay=0.5, disable=hidden
        ) as bar:
            write_table(table, roles, draft, dtype, transpose, budget.limit, budget.threads, bar.update)
    elif file.format in ("mtx", "10x"):
        from dml.storage.files.matrix_market import write_matrix_market

        write_matrix_market(
            file, draft, options, dtype, transpose, budget.limit, settings.scratch(), budget.require
        )
    else:
        write_single_cell(file, draft, options, budget.limit, budget.threads, budget.require)


def fingerprint_of(file: DataFile) -> Fingerprint:
    return Fingerprint(str(file), file.stamp(wait=settings.checkpoint() is not None))


def scratch_copy(file: DataFile, options: TableOptions) -> FsPath:
    """The place of the file's content as Zarr, converted unless it already is and has not changed since."""
    original, scratch = fingerprint_of(file), settings.scratch()
    stamp = original.stamp or file.fs.ukey(file.path), scratch
    for copy in _copies:
        same = (str(copy.file), copy.options, copy.stamp) == (str(file), options, stamp)
        if same and not (file.is_table and file.member) and copy.place.names():
            return copy.place
    copy = _Copy(file, options, stamp, ScratchFolder(scratch))
    copy.folder.create()
    try:
        with publish(copy.place, sync=False) as draft:
            write_file(file, draft, options)
    except BaseException:
        copy.folder.remove()
        raise
    _copies.append(copy)
    note_origin(str(copy.place), original, (file.member, options))
    return copy.place


def is_converted(file: DataFile) -> bool:
    """Whether this process has opened the file with no options before."""
    return any(copy.file.is_same(file) and copy.options == TableOptions() for copy in _copies)


def files_behind(locations: set[str]) -> set[str]:
    """The files of which any of these stores is a copy."""
    read = (copy for copy in _copies if any(place.startswith(str(copy.place)) for place in locations))
    return {str(copy.file) for copy in read}


def options_if_read_from(matrix: Matrix, file: DataFile) -> TableOptions | None:
    """How `matrix` was opened, if it came from `file`."""
    return next((copy.options for copy in _copies_read(matrix) if copy.file.is_same(file)), None)


def find_vector_file(path: Any, matrix: Matrix | None) -> DataFile | None:
    """A path into the file that `matrix` came from has the format that was given for that."""
    for copy in _copies_read(matrix) if matrix is not None else ():
        with suppress(FileNotFoundError):
            file = find_file(path, format=copy.options.format) if copy.options.format else None
            if file and file.is_same(copy.file):
                return file
    return find_file(path)


def _copies_read(matrix: Matrix) -> list[_Copy]:
    places = matrix.source.locations() if _copies else ()
    return [copy for copy in _copies if any(place.startswith(str(copy.place)) for place in places)]
