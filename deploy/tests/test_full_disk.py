"""Outputs, scratch space and compiled kernels on a small disk that fills up."""

import os
import subprocess
import sys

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

KERNELS = """
from dml.numerics.jit import kernel

@kernel
def inner(x):
    return x + {step}

@kernel
def outer(x):
    return 2 * inner(x)

print(outer(1), outer(0.5), len(outer.stats.cache_hits))
"""


@pytest.fixture
def disk(program, tmp_path):
    """A folder with room for 1 MB."""
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run([program("mount"), "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run([program("umount"), "--lazy", folder], check=True)


def fill(disk, spare):
    room = os.statvfs(disk)
    (disk / "other").write_bytes(bytes(room.f_bavail * room.f_frsize - spare))


@pytest.mark.parametrize("spare", [0, *np.random.default_rng(0).integers(0, 900_000, 3).tolist()])
def test_the_old_output_outlives_a_full_disk(disk, tmp_path, spare):
    zarr.create_array(tmp_path / "X.zarr", data=LARGE, chunks=(1000, 40))
    dml.write(SMALL, disk / "out")
    fill(disk, spare)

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


@pytest.fixture
def run_kernels(disk, tmp_path):
    """Runs a new process whose cache is on the disk. Gives two results, and how many the cache served."""

    def run(step=None):
        if step:
            (tmp_path / "kernels.py").write_text(KERNELS.format(step=step))
        command = [sys.executable, tmp_path / "kernels.py"]
        return subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": str(disk)}).split()

    return run


def test_kernels_run_with_no_room_for_their_cache(disk, run_kernels):
    fill(disk, 0)
    assert run_kernels(step=1) == [b"4", b"3.0", b"0"]


def test_an_upgrade_with_room_for_only_an_index_leaves_no_old_kernel_in_use(disk, run_kernels):
    assert run_kernels(step=1) == [b"4", b"3.0", b"0"]
    assert run_kernels() == [b"4", b"3.0", b"2"]
    fill(disk, os.statvfs(disk).f_frsize)
    assert run_kernels(step=10) == [b"22", b"21.0", b"0"]
    assert run_kernels()[:2] == [b"22", b"21.0"]
