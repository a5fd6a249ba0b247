"""Copy single-cell HDF5 files to AnnData's Zarr layout, which encodes everything as .h5ad does."""

import math
import warnings
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Values
from dml.storage.files.arrays import as_python, open_hdf5
from dml.storage.files.data_file import DataFile
from dml.storage.names import as_names
from dml.storage.output.anndata_writing import CHUNK_ENTRIES, describe_frame, encoded, write_sparse
from dml.storage.output.appending import Appender, chunk_shape
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import TEXT, create_array, describe_group, is_plain

_RESERVED = "..", "zarr.json"
_TENX_MEMBERS = "barcodes", "data", "indices", "indptr", "shape", "features/name"


def is_single_cell(file: DataFile) -> bool:
    """Whether an HDF5 file is AnnData's or a count matrix from 10x Genomics."""
    with open_hdf5(file) as opened:
        return _is_tenx(opened) or as_python(opened.attrs.get("encoding-type")) == "anndata"


def _is_tenx(opened: Any) -> bool:
    return all(f"matrix/{name}" in opened for name in _TENX_MEMBERS)


def write_single_cell(file: DataFile, draft: Draft, limit: int, threads: int) -> None:
    with open_hdf5(file) as opened, ThreadPoolExecutor(threads, "dml") as pool:
        if _is_tenx(opened):
            matrix = opened["matrix"]
            genes, cells = matrix["shape"][()].tolist()
            names = [as_names(matrix[name][()]) for name in ("barcodes", "features/name")]
            write_sparse(
                draft, _tenx_panels(matrix, genes), "csr", (cells, genes), matrix["data"].dtype, names
            )
        elif as_python(opened.attrs.get("encoding-type")) == "anndata":
            _copy(opened, draft, limit, pool)
        else:
            raise ValueError(
                f"{file} is not from anndata 0.8 or later. Read it with anndata and write it again."
            )


def _tenx_panels(matrix: Any, genes: int) -> Iterator[Values]:
    """The file has a column for each cell, which is a row of the result."""
    starts = matrix["indptr"][()].astype(np.int64)
    cuts = np.searchsorted(starts, np.arange(0, starts[-1], CHUNK_ENTRIES))
    for first, last in pairwise(np.unique([0, *cuts, len(starts) - 1]).tolist()):
        entries = slice(starts[first], starts[last])
        parts = matrix["data"][entries], matrix["indices"][entries], starts[first : last + 1] - starts[first]
        yield scipy.sparse.csr_array(parts, shape=(last - first, genes))


def _copy(node: Any, draft: Draft, limit: int, pool: Executor) -> None:
    attributes = {name: as_python(value) for name, value in node.attrs.items()}
    if not hasattr(node, "dtype"):
        describe_group(draft, attributes)
        for name, member in node.items():
            if name in _RESERVED:
                raise ValueError(f"{member.name} has a name that Zarr does not allow.")
            _copy(member, draft / name, limit, pool)
        return
    if attributes.get("encoding-type") == "null":
        # anndata stores None in Zarr as a scalar whose value it ignores.
        create_array(draft, (), np.dtype(bool), (), attributes=attributes).put([], np.array(False))
        return
    fields = node.dtype.names or ()
    if fields and node.ndim == 1 and all(_is_storable(node.dtype[field]) for field in fields):
        _copy_records(node, draft)
        return
    is_text = node.dtype.kind in "OS"
    if node.shape is None or not _is_storable(node.dtype):
        warnings.warn(f"{node.name} is left out: Zarr v3 has no type for {node.dtype}.", stacklevel=2)
        return
    dtype, values = (TEXT, node.asstr()) if is_text else (node.dtype.newbyteorder("="), node)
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
    return dtype.kind in "OS" or is_plain(dtype)


def _copy_records(node: Any, draft: Draft) -> None:
    """Zarr v3 has no records, so their fields become the columns of a data frame."""
    fields = list(node.dtype.names)
    if any("/" in field or field in (*_RESERVED, ".", "_index") for field in fields):
        warnings.warn(f"{node.name} is left out: Zarr does not allow the names of its fields.", stacklevel=2)
        return
    describe_frame(draft, fields)
    records = node[()]
    for name, values in {"_index": np.arange(len(node)), **{key: records[key] for key in fields}}.items():
        is_text = values.dtype.kind in "OS"
        encoding = encoded("string-array" if is_text else "array", "0.2.0")
        dtype = TEXT if is_text else values.dtype.newbyteorder("=")
        writer = create_array(draft / name, values.shape, dtype, values.shape, attributes=encoding)
        if len(values):
            writer.put([slice(0, len(values))], as_names(values) if is_text else values)
