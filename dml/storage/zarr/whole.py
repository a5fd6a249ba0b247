"""The checks that a matrix gets, for arrays of any type that Zarr reads itself, such as names or labels."""

import warnings
from typing import Any

import dask.array as da
import numpy as np
import zarr

from dml.numerics.arrays import Array
from dml.storage.checks import check_fits_machine
from dml.storage.encoding import cf_encoding
from dml.storage.versions import Version, check_all
from dml.storage.zarr.array import refuses_absent
from dml.storage.zarr.chunks import Chunks
from dml.storage.zarr.location import ZarrPath, locate

# Zarr sets up the reading of all chunks before it reads one.
_CHUNK_BYTES = 2_000


def read_whole(place: ZarrPath, array: "zarr.Array[Any]") -> Array:
    """The stored values. Absent chunks follow the rule, and a store that has changed is refused."""
    what = f"{place}, of shape {array.shape} in {array.nchunks:,} chunks,"
    check_fits_machine(array.nbytes + array.nchunks * _CHUNK_BYTES, what)
    version = check_stored(place, array)
    try:
        with place.explaining("the values"):
            return np.asarray(array[...])
    finally:
        check_all([version, *place.opening.versions])


def read_lazily(array: "zarr.Array[Any]") -> da.Array:
    """`read_whole`, lazily and in the stored chunks. Absent chunks are looked for at once."""
    version, meta = check_stored(locate(array), array), np.empty((0,) * array.ndim, array.dtype)
    blocks = da.from_array(array, chunks=array.chunks, name=False, meta=meta)
    return blocks.map_blocks(_if_unchanged, version, meta=meta)


def _if_unchanged(block: Array, version: Version) -> Array:
    version.check()
    return block


def check_stored(place: ZarrPath, array: "zarr.Array[Any]") -> Version:
    """Apply the rule for absent chunks, which Zarr would fill. Gives the version that was seen."""
    encoding = cf_encoding(array.attrs, array.dtype, None, str(place)) if array.dtype.kind in "iuf" else None
    with warnings.catch_warnings():
        # Its writer has heard already that its type of text is outside the standard.
        warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
        chunks = Chunks(place, array, array.dtype, refuses_absent(place, array, encoding))
        chunks.version.finish_opening()
    chunks.require_stored()
    return chunks.version
