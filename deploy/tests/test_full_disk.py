"""Outputs and scratch space on a small disk that fills up."""

import os
import subprocess

import dask
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dml
from dml.cli import main
from dml.decomposition import PCA

SMALL, LARGE = (np.random.default_rng(0).normal(size=(rows, 40)) for rows in (100, 60_000))


@pytest.fixture
def disk(program, tmp_path):
    """A folder with room for 1 MB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run([program("mount"), "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run([program("umount"), "--lazy", folder], check=True)


@pytest.mark.parametrize("spare", [0, *np.random.default_rng(0).integers(0, 900_000, 3).tolist()])
def test_the_old_output_outlives_a_full_disk(disk, tmp_path, spare):
    zarr.create_array(tmp_path / "X.zarr", data=LARGE, chunks=(1000, 40))
    dml.write(SMALL, disk / "out")
    room = os.statvfs(disk)
    (disk / "other").write_bytes(bytes(room.f_bavail * room.f_frsize - spare))

    with pytest.raises(OSError, match=f"No space left on device: '{disk}/"):
        dml.write(tmp_path / "X.zarr", disk / "out", overwrite=True)
    result = CliRunner().invoke(main, f"pca {tmp_path}/X.zarr -k 20 -o {disk}/out --overwrite")
    assert result.exit_code == 1
    (message,) = result.stderr.splitlines()
    assert f"No space left on device: '{disk}/" in message
    assert sorted(os.listdir(disk)) == ["other", "out"]
    assert_array_equal(zarr.open_array(disk / "out", mode="r")[:], SMALL)


def test_full_scratch_space_is_named_and_emptied(disk, tmp_path):
    zarr.create_array(tmp_path / "X.zarr", data=LARGE, chunks=(60_000, 1))
    with (
        dask.config.set({"dml.memory-limit": "16MB", "dml.scratch": str(disk)}),
        pytest.raises(OSError, match=f"scratch folder {disk}/.*set dml.scratch to a place with room"),
    ):
        PCA(3).fit(tmp_path / "X.zarr")
    assert not os.listdir(disk)
