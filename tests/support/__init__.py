"""Helpers shared by the tests."""

from benchmarks.memory_cap import run_capped
from tests.support.counting import CountingStore, counted
from tests.support.storage import IN_MEMORY_KINDS, LAZY_KINDS, STORAGE_KINDS, as_storage, to_zarr

__all__ = [
    "IN_MEMORY_KINDS",
    "LAZY_KINDS",
    "STORAGE_KINDS",
    "CountingStore",
    "as_storage",
    "counted",
    "run_capped",
    "to_zarr",
]
