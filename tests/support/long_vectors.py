"""Treat small data as if its vectors were too long to load."""

from contextlib import contextmanager
from unittest import mock

from dml.storage.row_vectors import RowVector
from tests.support.awkward import forcing
from tests.support.faults import one_tile_a_region


@contextmanager
def never_loaded(**routes):
    """Vectors are lazy, each chunk of X is a block of its own, and loading a vector fails."""
    refuse = mock.patch.object(RowVector, "__array__", side_effect=AssertionError("A vector was loaded"))
    with forcing(vectors="lazy", **routes), one_tile_a_region(), refuse:
        yield
