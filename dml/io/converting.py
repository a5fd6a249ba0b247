"""`dml.convert`: a file, or Zarr in awkward chunks, as well-chunked Zarr."""

import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.passes.rechunk import rechunk
from dml.engine.passes.runner import Runner
from dml.engine.requests.write import fits_tiling
from dml.io.files import check_whole, is_streamed, scratch_copy, table_options, write_file
from dml.io.opening import open as open_matrix
from dml.io.stores import is_zarr
from dml.io.writing import NamedArray, inputs_of
from dml.storage.conventions.facts import ALLELES
from dml.storage.conventions.find_matrix import other_members
from dml.storage.files.arrays import other_datasets
from dml.storage.files.data_file import find_file
from dml.storage.files.tables import TableOptions
from dml.storage.fs.paths import FsPath
from dml.storage.fs.patterns import matches_of
from dml.storage.naming.names import abridged
from dml.storage.opening import Opening
from dml.storage.output.appending import chunk_shape
from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish
from dml.storage.output.targets import table_suffix
from dml.storage.source import regular_edges
from dml.storage.zarr.location import locate

_TABLE_OPTIONS = vars(TableOptions())


def convert(
    source: Any,
    output: str | os.PathLike[str],
    *,
    target: str | None = None,
    dtype: Any = None,
    chunks: Sequence[int] | None = None,
    overwrite: bool = False,
    output_storage_options: Mapping[str, Any] | None = None,
    **opening: Any,
) -> None:
    """Write a file or a store as Zarr in chunks of a few megabytes, with its names. Sparse data stays sparse.

    A file takes one pass within the memory limit, in this process. The output appears whole or not at all.

    Parameters
    ----------
    source : anything that `dml.open` takes
    output : path or URL
        A name that ends in .parquet, .csv or .tsv becomes a table, as in `dml.write`.
    target : str, optional
        A table's column to store as the vector `y`, beside `X`.
    dtype : "float32" or "float64", optional
        By default that of the source; text is read as float64.
    chunks : (rows, columns), optional
        For a dense matrix; -1 spans a side. A table then takes a second pass, from scratch space.
    overwrite : bool
        As in `dml.write`.
    output_storage_options : dict, optional
        Passed to fsspec if `output` is a URL. `storage_options` are for `source`.
    **opening
        The options of `dml.open`, such as `transpose`, `array`, `name_column` and `drop`.
    """
    dtype = None if dtype is None else np.dtype(dtype)
    if dtype is not None and dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    if chunks is not None and not (
        len(chunks) == 2 and all(isinstance(step, Integral) and (step > 0 or step == -1) for step in chunks)
    ):
        raise ValueError(f"chunks must be two lengths, or -1 for a whole side, not {chunks!r}.")
    place = FsPath.parse(output, output_storage_options)
    if table_suffix(place):
        if target is not None or chunks is not None:
            raise ValueError(f"target and chunks apply to Zarr, and {place} would be a table.")
        matrix = _opened(source, opening)
        NamedArray(matrix, dtype=dtype).publish(place, overwrite, inputs_of(source, matrix))
        return
    file = find_file(source, opening.get("storage_options"), opening.get("format"))
    options = table_options({name: opening[name] for name in _TABLE_OPTIONS if name in opening}, file)
    transpose = bool(opening.get("transpose"))
    direct = not chunks and set(opening) <= {*_TABLE_OPTIONS, "transpose", "storage_options", "absent_chunks"}
    if target is not None and not (file and file.is_table and direct and not transpose):
        raise ValueError(
            "target is a column of a table, and goes with only dtype and the options for tables."
        )
    if file is not None and is_streamed(file):
        if file.format in ("h5ad", "hdf5") and (transpose or dtype is not None or file.member):
            direct = False
        with publish(place, overwrite=overwrite, inputs=[str(file)]) as draft:
            if direct:
                check_whole(file, Opening(opening.get("absent_chunks", "auto")))
                write_file(file, draft, options, target, dtype, transpose)
            else:
                _write_matrix(_opened(source, opening), draft, dtype, chunks)
        return
    matrix = _opened(source, opening)
    with publish(place, overwrite=overwrite, inputs=inputs_of(source, matrix)) as draft:
        _write_matrix(matrix, draft, dtype, chunks)


def _opened(source: Any, opening: dict[str, Any]) -> Matrix:
    """The one matrix that is copied, with a warning if `source` holds more and the caller has not chosen."""
    matrix, keys = open_matrix(source, **opening), opening.get("storage_options")
    file = find_file(source, keys, opening.get("format"))
    if opening.get("array") or not is_zarr(source) or (file is None and matches_of(source, keys)):
        return matrix
    if file is None:
        others = other_members(locate(source, keys))
    elif file.is_table or file.member or file.format == "npy":
        return matrix
    elif is_streamed(file):
        others = other_members(locate(scratch_copy(file, TableOptions.among(opening))))
    else:
        others = other_datasets(file)
    kept = (ALLELES, "variant_allele") if matrix.facts.alleles.exist else ()
    if others := [name for name in others if name not in kept]:
        warnings.warn(
            f"Only one matrix and its names are copied, without {abridged(others, 12)}. Name the matrix with "
            "array (--array) if that is all you need.",
            stacklevel=3,
        )
    return matrix


def _write_matrix(matrix: Matrix, draft: Draft, dtype: np.dtype | None, chunks: Sequence[int] | None) -> None:
    dtype = matrix.dtype if dtype is None else dtype
    source, names = matrix.source, (matrix.row_names, matrix.feature_names)
    if matrix.form.density is not None:
        if chunks is not None:
            raise ValueError("chunks applies to dense matrices, and this one is sparse.")
        NamedArray(matrix, dtype=dtype).write(draft)
        return
    budget = Budget.of(source)
    if chunks is None:
        # Whole lines along the shorter side, where there is room: solvers read panels that way.
        order = 1 if matrix.shape[0] >= matrix.shape[1] else -1
        chunks = chunk_shape(min(matrix.shape), dtype, budget.limit // 8)[::order]
    steps = [
        length if step == -1 else min(step, length) for step, length in zip(chunks, matrix.shape, strict=True)
    ]
    rows, columns = map(regular_edges, matrix.shape, steps)
    if matrix.transforms or fits_tiling(source, (rows, columns), budget):
        NamedArray(matrix, dtype=dtype, chunks=steps).write(draft)
        return
    # The old chunks run across the new ones, so they are first cut into pieces on disk.
    copies = rechunk(source, int(len(columns) > len(rows)), budget)
    try:
        for pieces in copies:
            pieces.fill(Runner(), "rechunk")
        NamedArray(Matrix(pieces, facts=matrix.facts), *names[::-1], dtype=dtype, chunks=steps).write(draft)
    finally:
        for pieces in copies:
            pieces.folder.remove()
