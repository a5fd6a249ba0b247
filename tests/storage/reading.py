"""Reading a source whole, with checks of what `Source.load` promises."""

import pickle

import dask
import numpy as np
import scipy.sparse

from dml.storage.source import Reading


def tiles_of(source):
    return list(np.ndindex(len(source.edges[0]) - 1, len(source.edges[1]) - 1))


def read(source, reading=None, batch=5):
    """The matrix as a dense array. Like a worker, it loads from a pickled copy."""
    source = getattr(source, "source", source)
    reading = reading or Reading()
    tiles = tiles_of(source)
    if source.graph():
        keys = [key for tile in tiles for key in source.upstream(tile)]
        reading.delivered = dict(zip(keys, dask.get(source.graph(), keys), strict=True))
    loader = source if source.in_memory else pickle.loads(pickle.dumps(source))
    rows, columns = source.edges
    whole = np.zeros(source.shape, source.dtype)
    for start in range(0, len(tiles), batch):
        some = tiles[start : start + batch]
        for (i, j), values in zip(some, loader.load(some, reading), strict=True):
            target = whole[rows[i] : rows[i + 1], columns[j] : columns[j + 1]]
            assert values.shape == target.shape
            assert target.size
            assert values.dtype == source.dtype
            assert values.dtype.isnative
            if source.density is None:
                assert type(values) is np.ndarray
                assert values.flags.aligned
                target[...] = values
            else:
                assert type(values) in (scipy.sparse.csr_array, scipy.sparse.csc_array)
                assert type(values)(values).has_canonical_format
                target[...] = values.toarray()
    return whole
