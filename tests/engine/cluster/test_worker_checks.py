"""Workers that join later, or have disks of their own, are in deploy/tests/hpc/test_workers.py."""

import shutil
import sys
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest

import dml
from dml.decomposition import PCA
from dml.engine.cluster import probe
from dml.engine.cluster.worker_checks import WorkerCheck
from dml.storage.scratch.folder import ScratchFolder


@pytest.fixture
def store(tmp_path):
    dml.write(np.random.default_rng(0).random((40, 4)), tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


@pytest.mark.parametrize(
    ("change", "undo", "message"),
    [
        ("dml.__version__ = '0.0.1'", f"dml.__version__ = {dml.__version__!r}", "has dml 0.0.1, but"),
        (
            "sys.modules.update(dml=None, kept=dml)",
            "sys.modules['dml'] = sys.modules.pop('kept')",
            "lacks dml",
        ),
    ],
)
def test_one_unfit_worker_is_named_until_it_is_mended(store, client, change, undo, message):
    worker = min(client.nthreads())
    client.run(exec, f"import dml, sys; {change}", {}, workers=[worker])
    try:
        for use in (PCA(2).fit, lambda path: dml.open(path).to_dask()):
            with pytest.raises(OSError, match=f"{worker} {message}"):
                use(store)
    finally:
        client.run(exec, f"import sys; dml = sys.modules['dml']; {undo}", {}, workers=[worker])
    assert PCA(2).fit(store).n_components_ == 2


def test_workers_are_asked_once_for_each_store(store, client):
    other = shutil.copytree(store, store.with_name("y.zarr"))
    with mock.patch.object(client, "run", wraps=client.run) as asked:
        for path in (store, store, other, store, other):
            PCA(2).fit(path)
        # Once for their version, and once for each store.
        assert asked.call_count == 3
        shutil.rmtree(other)
        dml.write(np.eye(5), store, overwrite=True)
        assert PCA(2).fit(store).n_features_in_ == 5
        assert asked.call_count == 4


def test_a_scheduler_without_dml_is_named(store, client):
    X = dml.open(store)
    # The scheduler runs in this process.
    with (
        mock.patch.dict(sys.modules, dml=None),
        pytest.raises(OSError, match=r"The scheduler at .* lacks dml"),
    ):
        X.to_dask()


@pytest.mark.parametrize("zipped", [False, True])
def test_a_true_copy_passes_and_other_data_of_the_same_shape_does_not(store, zipped):
    def written(values):
        dml.write(values, store, overwrite=True)
        return shutil.make_archive(str(store), "zip", store) + "/member" if zipped else str(store)

    place = written(np.eye(4))
    digests = {place: probe.sample(place)}
    if not zipped:
        written(np.eye(4))
    assert probe.difference(digests) is None
    written(2 * np.eye(4))
    assert f"sees other data at {place}" in probe.difference(digests)
    shutil.rmtree(store.parent)
    assert f"cannot see {place}" in probe.difference(digests)


def test_reading_scratch_space_that_is_not_shared_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot see the scratch folder"):
        ScratchFolder(str(tmp_path)).open("0.0")


def test_a_worker_with_other_data_adds_nothing_to_a_checkpoint_before_it_is_noticed(store, client, tmp_path):
    """One that joins during a pass takes tasks at once, and a rerun would trust what they stored."""
    seen_by_client = {str(store / "zarr.json"): "the digest of another file"}
    with (
        mock.patch.object(probe, "sample", return_value=seen_by_client),
        mock.patch.object(WorkerCheck, "__call__"),
        dask.config.set({"dml.checkpoint": str(tmp_path / "kept")}),
        pytest.raises(OSError, match="sees other data"),
    ):
        PCA(2).fit(store)
    (of_the_pass,) = filter(Path.is_dir, tmp_path.glob("kept/*/*"))
    assert not list(of_the_pass.iterdir())
