"""Copy .h5ad files to AnnData's Zarr layout, which encodes everything in the same way."""

import io
import math
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from dml.storage.files.data_file import DataFile
from dml.storage.files.hdf5 import as_python, check_sources, datasets_in, open_hdf5
from dml.storage.files.tables import TableOptions
from dml.storage.files.tenx import count_groups, write_h5_counts
from dml.storage.fs.extras import require
from dml.storage.naming.names import abridged
from dml.storage.output.anndata_writing import CHUNK_ENTRIES, describe_frame, write_column, write_none
from dml.storage.output.appending import Appender, chunk_shape
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import TEXT, create_array, describe_group, is_plain

_RESERVED = "..", "zarr.json"
# The memory that a Python string takes.
_TEXT_BYTES = 80


def is_single_cell(file: DataFile) -> bool:
    """Whether an HDF5 file is AnnData's or a count matrix from 10x Genomics."""
    with open_hdf5(file) as opened:
        return _is_current(opened) or bool(count_groups(opened))


def _is_current(opened: Any) -> bool:
    """Whether it is from anndata 0.8 or later."""
    return as_python(opened.attrs.get("encoding-type")) == "anndata"


def write_single_cell(
    file: DataFile,
    draft: Draft,
    options: TableOptions,
    limit: int,
    threads: int,
    require_memory: Callable[[int, str], None],
) -> None:
    with open_hdf5(file) as opened, ThreadPoolExecutor(threads, "dml") as pool:
        if count_groups(opened):
            write_h5_counts(file, opened, draft, options)
        elif options != TableOptions():
            raise ValueError(f"{file} is not from 10x Genomics, so feature_types and genome do not apply.")
        elif _is_current(opened):
            _copy(opened, draft, limit, pool)
        elif "obs" in opened and "var" in opened:
            # The object, the file that is made of it, and the copies that writing takes.
            needed = 3 * sum(map(_loaded_bytes, datasets_in(opened).values()))
            require_memory(needed, f"{file} is from before anndata 0.8 and is read whole, which")
            with _rewritten(file) as current:
                _copy(current, draft, limit // 3, pool)
        else:
            raise ValueError(f"{file} is not AnnData's: it has no obs and var. For plain HDF5, name it .h5.")


def _loaded_bytes(dataset: Any) -> int:
    types = [dataset.dtype[field] for field in dataset.dtype.names or ()] or [dataset.dtype]
    return (dataset.size or 0) * sum(kind.itemsize + _TEXT_BYTES * (kind.kind in "OS") for kind in types)


def _rewritten(file: DataFile) -> Any:
    """An open HDF5 file in memory, in today's layout."""
    anndata = require("anndata", "Reading an .h5ad file from before anndata 0.8")
    current = require("h5py", "Reading HDF5").File(io.BytesIO(), "w")
    with warnings.catch_warnings(), anndata.settings.override(allow_write_nullable_strings=True):
        # They advise writing the file again, which is what happens here.
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        warnings.simplefilter("ignore", FutureWarning)
        try:
            anndata.io.write_elem(current, "/", anndata.read_h5ad(file.local_path()))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"anndata cannot read {file} and write it again: {error}") from error
    return current


def _copy(node: Any, draft: Draft, limit: int, pool: Executor) -> None:
    attributes = {name: as_python(value) for name, value in node.attrs.items()}
    if not hasattr(node, "dtype"):
        describe_group(draft, attributes)
        for name, member in node.items():
            if name in _RESERVED:
                raise ValueError(f"{member.name} has a name that Zarr does not allow.")
            if member is None:
                raise FileNotFoundError(f"{node.file.filename}: the link {name!r} in {node.name} is broken.")
            _copy(member, draft / name, limit, pool)
        return
    if node.shape is None or attributes.get("encoding-type") == "null":
        write_none(draft)
        return
    check_sources(node)
    fields = node.dtype.names or ()
    if fields and node.ndim == 1 and all(_is_storable(node.dtype[field]) for field in fields):
        _copy_records(node, draft)
        return
    is_text = node.dtype.kind in "OS"
    if not _is_storable(node.dtype):
        warnings.warn(f"{node.name} is left out: Zarr v3 has no type for {node.dtype}.", stacklevel=2)
        return
    dtype, values = (TEXT, node.asstr("utf-8")) if is_text else (node.dtype.newbyteorder("="), node)
    if not node.ndim or not node.size:
        writer = create_array(draft, node.shape, dtype, node.shape, attributes=attributes)
        if node.size:
            writer.put([], np.array(values[()], object if is_text else dtype))
        return
    if node.ndim == 2 and not is_text:
        chunks: tuple[int, ...] = chunk_shape(node.shape[1], dtype, limit // 6)
    else:
        chunks = max(CHUNK_ENTRIES // math.prod(node.shape[1:]), 1), *node.shape[1:]
    rows = Appender(draft, dtype, chunks, pool=pool)
    for start in range(0, len(node), chunks[0]):
        rows.append(values[start : start + chunks[0]])
    rows.close(node.shape[1:], attributes=attributes)


def _is_storable(dtype: np.dtype) -> bool:
    return dtype.kind in "OS" or is_plain(dtype) or dtype in (np.complex64, np.complex128)


def _copy_records(node: Any, draft: Draft) -> None:
    """Zarr v3 has no records, so their fields become the columns of a data frame."""
    titles = {field: _allowed(field) for field in node.dtype.names}
    if renamed := [f"{field!r} is now {title!r}" for field, title in titles.items() if field != title]:
        warnings.warn(f"In {node.name}, {abridged(renamed, 3)}: Zarr does not allow the name.", stacklevel=2)
    describe_frame(draft, list(titles.values()))
    records = node[()]
    write_column(draft / "_index", np.arange(len(node)))
    for field, title in titles.items():
        write_column(draft / title, records[field])


def _allowed(name: str) -> str:
    """Escaped as in a URL, where it has to be."""
    return (
        f"%{ord(name[0]):02X}{name[1:]}" if name in (*_RESERVED, ".", "_index") else name.replace("/", "%2F")
    )
