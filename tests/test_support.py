"""The helpers that other tests trust."""

import os
import sys

import dask.array as da
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import zarr
from distributed import Client, default_client

from benchmarks import memory_cap
from tests.support import STORAGE_KINDS, as_storage, counted, run_capped, to_zarr

VALUES = np.arange(70, dtype="f4").reshape(10, 7)


@pytest.mark.parametrize("kind", STORAGE_KINDS)
def test_every_storage_kind_holds_the_values(kind, tmp_path):
    stored = as_storage(kind, VALUES, (4, 3), tmp_path)
    if isinstance(stored, os.PathLike):
        stored = zarr.open_array(stored, mode="r")[:]
    if isinstance(stored, da.Array):
        stored = stored.compute()
    np.testing.assert_array_equal(stored.toarray() if sp.issparse(stored) else stored, VALUES, strict=True)


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"zarr_format": 3}, {"shards": (4, 7)}])
def test_reads_are_counted_by_chunk(options, tmp_path):
    array, reads = counted(to_zarr(tmp_path / "x.zarr", VALUES, (4, 7), **options))
    array[:]
    array[:4]
    assert sorted(reads.values()) == [1, 1, 2]


def test_ranges_of_a_shard_are_counted(tmp_path):
    array, reads = counted(to_zarr(tmp_path / "x.zarr", VALUES, (2, 7), shards=(4, 7)))
    array[:2]
    assert reads == {"c/0/0": 2}  # the index, then the chunk


def test_the_client_is_active_and_listens_on_loopback_only(client):
    assert default_client() is client
    pids = set(client.run(os.getpid).values())
    assert len(pids - {os.getpid()}) == 2
    sockets = [each for pid in {*pids, os.getpid()} for each in psutil.Process(pid).net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_cluster_alone_is_not_active(cluster):
    with pytest.raises(ValueError, match=r"(?i)no clients found"):
        Client.current()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("without_cgroups", [False, True])
def test_a_memory_cap_stops_only_what_exceeds_it(without_cgroups, monkeypatch, tmp_path):
    if without_cgroups:
        monkeypatch.setattr(memory_cap, "CGROUP_ROOT", tmp_path)
    script = "import sys; print(len(b'x' * int(sys.argv[1])))"
    assert run_capped(script, 10_000_000, cap=60_000_000) == "10000000\n"
    with pytest.raises(AssertionError, match="60,000,000 bytes"):
        run_capped(script, 100_000_000, cap=60_000_000)
