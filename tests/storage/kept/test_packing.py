"""A kept tile comes back with the same bits and strides, from memory or disk, and takes the least room."""

import math
import os
import tempfile
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import scipy.sparse as sp

from dml.storage.kept.packing import pack
from dml.storage.kept.tile_cache import Room, TileCache, unpacked
from dml.storage.workspace import Workspace

COUNTS = np.random.default_rng(0).integers(0, 3, (300, 250))
LAYOUTS = {
    "C": lambda values: values,
    "F": np.asfortranarray,
    "edge chunk": lambda values: np.pad(values, 3)[3:-3, 3:-3],
    "edge chunk, transposed": lambda values: np.pad(values.T, 3)[3:-3, 3:-3].T,
    "reversed": lambda values: values[::-1].copy()[::-1],
    "column": lambda values: values.reshape(-1)[:, None],
}
ODD_NAN = np.array([0x7FF8000000000123], np.uint64).view(float)[0]


def ending_in(value, dtype):
    """The last value decides, so that no look at the start is enough."""
    values = COUNTS.astype(dtype)
    values[-1, -1] = value
    return values


def through(cache, tiles):
    for key, tile in enumerate(tiles):
        cache.put(key, tile, is_remote=True)
    return unpacked([cache.get(key) for key in range(len(tiles))], Workspace())


@pytest.fixture(params=[10**9, 0], ids=["memory", "disk"])
def cache(request, tmp_path):
    return TileCache(Room(request.param, math.inf, 100), str(tmp_path), 0)


@pytest.mark.parametrize(
    ("value", "dtype", "itemsize"),
    [
        (1, "float32", 1),
        (np.nan, "float32", 1),
        (-128, "float32", 2),
        (255, "float64", 1),
        (-0.0, "float64", 4),
        (0.5, "float64", 4),
        (np.inf, "float64", 4),
        (0.1, "float64", 8),
        (1e300, "float64", 8),
        (ODD_NAN, "float64", 8),
        (0.1, "float32", 4),
        (np.nan, "float16", 1),
        (-128, "int64", 1),
        (65_535, "int32", 2),
        (-(2**31), "int64", 4),
        (2**40, "int64", 8),
        (2**64 - 1, "uint64", 1),
        (1, "bool", 1),
    ],
)
def test_dense_tiles_come_back_as_they_were(value, dtype, itemsize, cache):
    tiles = [layout(ending_in(value, dtype)) for layout in LAYOUTS.values()]
    assert pack(tiles[0]).nbytes == COUNTS.size * itemsize
    for tile, back in zip(tiles, through(cache, tiles), strict=True):
        assert (back.dtype, back.strides, back.flags.aligned) == (tile.dtype, tile.strides, True)
        assert back.tobytes() == tile.tobytes()
        assert not np.may_share_memory(back, tile)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
def test_sparse_tiles_come_back_as_they_were(kind, cache):
    tiles = [kind(COUNTS.astype("float32")), kind(COUNTS * 0.1), kind((5, 7), dtype="float32")]
    assert pack(tiles[0]).nbytes < 3.1 * tiles[0].nnz
    for tile, back in zip(tiles, through(cache, tiles), strict=True):
        assert (type(back), back.shape) == (kind, tile.shape)
        for name in ("data", "indices", "indptr"):
            np.testing.assert_array_equal(getattr(back, name), getattr(tile, name), strict=True)


def test_memory_comes_first_then_the_disk_and_then_nothing(tmp_path):
    cache = TileCache(Room(2 * COUNTS.size, 3 * COUNTS.size, 100), str(tmp_path), 0)
    for key in range(4):
        cache.put(key, COUNTS + key, is_remote=True)
    assert (cache.keys(), cache.memory) == ([0, 1, 2, 3], 2 * COUNTS.size)
    cache.shrink(0)
    cache.put(4, COUNTS, is_remote=True)
    assert (sorted(cache.keys()), cache.memory) == ([1, 2, 3], 0)
    for key in cache.keys():  # noqa: SIM118
        np.testing.assert_array_equal(unpacked([cache.get(key)], Workspace())[0], COUNTS + key)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("values", "is_remote", "page_cache", "is_kept"),
    [
        (COUNTS * 0.1, False, 0, False),
        (COUNTS * 0.1, False, 10**9, True),
        (COUNTS * 0.1, True, 0, True),
        (COUNTS, False, 0, True),
    ],
)
def test_a_local_store_goes_to_disk_only_where_that_beats_decoding(
    values, is_remote, page_cache, is_kept, tmp_path
):
    cache = TileCache(Room(0, math.inf, 100), str(tmp_path), page_cache)
    cache.put(0, values, is_remote)
    assert (cache.get(0) is not None) == is_kept


@pytest.mark.parametrize(
    ("given", "temporary", "used"),
    [
        ("ext4", "xfs", "given"),
        ("lustre", "xfs", "temporary"),
        ("tmpfs", "xfs", "temporary"),
        ("nfs4", "tmpfs", None),
    ],
)
def test_only_a_local_disk_is_used(given, temporary, used, tmp_path, monkeypatch):
    kinds = {"given": given, "temporary": temporary}
    mounts = [
        SimpleNamespace(mountpoint=tmp_path.resolve() / name, fstype=kind) for name, kind in kinds.items()
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    # Any other choice fails, for want of a folder.
    for name in [used] if used else kinds:
        (tmp_path / name).mkdir()
    cache = TileCache(Room(0, math.inf, 100), str(tmp_path / "given"), 0)
    cache.put(0, COUNTS, is_remote=True)
    assert bool(cache.keys()) == bool(used)
