"""Plans for data and clusters that do not exist."""

from contextlib import contextmanager
from unittest import mock

import zarr

import dml


@contextmanager
def pretend_cluster(memory, threads, client_memory=8e9, workers=2):
    """Inside, plans are made for such workers and such a client. Nothing can be run."""
    client = mock.Mock()
    each = {"memory_limit": int(memory), "nthreads": threads}
    client.scheduler_info.return_value = {"workers": dict.fromkeys(range(workers), each)}
    with (
        mock.patch("dml.engine.budget.active_cluster", return_value=client),
        mock.patch("dml.engine.budget.allowed_here", return_value=int(client_memory)),
    ):
        yield


def unwritten(folder, shape, chunks, dtype="float32"):
    """A store that has only its metadata."""
    zarr.create_array(folder / "unwritten.zarr", shape=shape, chunks=chunks, dtype=dtype, overwrite=True)
    return dml.open(folder / "unwritten.zarr", absent_chunks="fill")
