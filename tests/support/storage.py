"""One matrix in each form that users hand to dml."""

import uuid

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

IN_MEMORY_KINDS = ("numpy", "fortran", "pandas", "csr", "csc")
LAZY_KINDS = ("zarr2", "zarr3", "sharded", "dask", "dask-csr", "dask-csc", "dask-unknown-lengths")
STORAGE_KINDS = IN_MEMORY_KINDS + LAZY_KINDS


def to_zarr(path, values, chunks, **options):
    """Write every chunk of `values`, and return `path`. `options` go to `zarr.create_array`."""
    values = np.asarray(values)
    options = {"dtype": values.dtype, "config": {"write_empty_chunks": True}} | options
    zarr.create_array(path, shape=values.shape, chunks=chunks, **options)[...] = values
    return path


def as_storage(kind, values, chunks, tmp_path):
    """`values` as one of STORAGE_KINDS. The Zarr kinds give the path of a new store in `tmp_path`."""
    path = tmp_path / f"{kind}-{uuid.uuid4().hex[:8]}.zarr"
    makers = {
        "numpy": lambda: np.array(values, order="C"),
        "fortran": lambda: np.array(values, order="F"),
        "pandas": lambda: pd.DataFrame(values).add_prefix("x"),
        "csr": lambda: sp.csr_array(values),
        "csc": lambda: sp.csc_array(values),
        "zarr2": lambda: to_zarr(path, values, chunks, zarr_format=2),
        "zarr3": lambda: to_zarr(path, values, chunks, zarr_format=3),
        "sharded": lambda: to_zarr(path, values, chunks, shards=tuple(2 * size for size in chunks)),
        "dask": lambda: da.from_array(values, chunks=chunks),
        "dask-csr": lambda: _sparse_blocks(values, chunks, sp.csr_array),
        "dask-csc": lambda: _sparse_blocks(values, chunks, sp.csc_array),
        "dask-unknown-lengths": lambda: _unknown_lengths(values, chunks),
    }
    return makers[kind]()


def _sparse_blocks(values, chunks, layout):
    meta = layout((0, 0), dtype=values.dtype)
    return da.from_array(values, chunks=chunks).map_blocks(layout, dtype=values.dtype, meta=meta)


def _unknown_lengths(values, chunks):
    """Filter out added rows of junk, as users' masks do. The first block is left with no rows."""
    junk_rows = chunks[0] + 1
    padded = np.concatenate([np.full((junk_rows, *values.shape[1:]), 99, values.dtype), values])
    keep = np.arange(len(padded)) >= junk_rows
    return da.from_array(padded, chunks=chunks)[da.from_array(keep, chunks=chunks[0])]
