"""Workers that really differ from the client: each has its own mounts."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask.array as da
import pytest
import zarr
from distributed import Client, LocalCluster

import dml
from dml.decomposition import PCA


@pytest.fixture
def scheduler():
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


@pytest.fixture
def add_worker(scheduler, start, program):
    def add(folder=None, replacement=None):
        """A worker that sees `replacement` in the place of `folder`."""
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address]
        worker += ["--nthreads=1", "--no-nanny", "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        if folder is None:
            return start(*worker)
        Path(replacement).mkdir(exist_ok=True)
        script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        return start(program("unshare"), "--mount", "sh", "-c", script, "sh", replacement, folder, *worker)

    return add


def test_a_worker_without_dml_that_the_command_waits_for(work, scheduler, add_worker):
    add_worker(Path(dml.__file__).parent, "empty")
    command = ["dml", "pca", "x.zarr", "-k", "2", "-o", "out", "--scheduler", scheduler.scheduler_address]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("dml: warning: Waiting")]
    assert done.returncode == 1
    assert f"lacks dml. Install dml {dml.__version__}" in line


def test_folders_of_the_same_name_on_another_disk(work, scheduler, add_worker):
    for folder in ("local", "theirs"):
        shutil.copytree("x.zarr", f"{folder}/copied.zarr")
        shutil.copytree("x.zarr", f"{folder}/other.zarr")
    shutil.copytree("x.zarr", "local/unshared.zarr")
    zarr.open_array("theirs/other.zarr")[:] *= 2
    expected = PCA(2).fit("x.zarr").explained_variance_
    add_worker("local", "theirs")
    with Client(scheduler):
        with pytest.raises(OSError, match=r"The worker .* sees other data at .*local/other\.zarr"):
            PCA(2).fit("local/other.zarr")
        for source in ("local/unshared.zarr", da.from_zarr("local/unshared.zarr")):
            with pytest.raises(OSError, match=r"The worker .* cannot see .*local/unshared\.zarr"):
                PCA(2).fit(source)
        with pytest.raises(OSError, match="not on storage that the client and all workers share"):
            dml.write("x.zarr", "local/out.zarr")
        assert PCA(2).fit("local/copied.zarr").explained_variance_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("hidden", "cause"), [(Path(dml.__file__).parent, "lacks dml"), ("x.zarr", "cannot see")]
)
def test_an_unfit_worker_that_joins_during_a_pass_stops_it(
    work, scheduler, add_worker, wait_for, hidden, cause
):
    def stalled(block):
        (work / "started").touch()
        while not (work / "released").exists():
            time.sleep(0.05)
        return block

    X = da.from_zarr("x.zarr")
    add_worker()
    with Client(scheduler), ThreadPoolExecutor(1) as pool:
        fit = pool.submit(PCA(2).fit, X.map_blocks(stalled, meta=X._meta))
        try:
            wait_for(lambda: (work / "started").exists() or fit.done(), "the pass")
            add_worker(hidden, "empty")
            with pytest.raises(OSError, match=f"The worker .* {cause}"):
                fit.result(120)
        finally:
            (work / "released").touch()
