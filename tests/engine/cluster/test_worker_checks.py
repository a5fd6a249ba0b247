"""Workers that join later, or have disks of their own, are in deploy/tests/test_workers.py."""

import shutil
import sys
from unittest import mock

import numpy as np
import pytest

import dml
from dml.decomposition import PCA
from dml.engine.cluster import probe
from dml.engine.cluster import worker_checks as vetting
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
            with pytest.raises(OSError, match=f"{worker} on .* {message}"):
                use(store)
    finally:
        client.run(exec, f"import sys; dml = sys.modules['dml']; {undo}", {}, workers=[worker])
    assert PCA(2).fit(store).n_components_ == 2


def test_workers_are_asked_once_for_each_store(store, client):
    other = shutil.copytree(store, store.with_name("y.zarr"))
    with mock.patch.object(client, "register_plugin", wraps=client.register_plugin) as asked:
        for path in (store, store, other, store, other):
            PCA(2).fit(path)
        assert asked.call_count == 2
        shutil.rmtree(other)
        dml.write(np.eye(5), store, overwrite=True)
        assert PCA(2).fit(store).n_features_in_ == 5
    probes = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert [name for name in probes if name.startswith(probe.PREFIX)] == [probe.PREFIX + client.id]


def test_a_scheduler_without_dml_is_named(cluster):
    with mock.patch.dict(sys.modules, dml=None):
        assert "The scheduler on" in probe.scheduler_problem(dml.__version__, cluster.scheduler)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_true_copy_passes_and_other_data_of_the_same_shape_does_not(store, zipped):
    def written(values):
        dml.write(values, store, overwrite=True)
        return shutil.make_archive(str(store), "zip", store) + "/member" if zipped else str(store)

    place = written(np.eye(4))
    digests = vetting._sample(place)
    if not zipped:
        written(np.eye(4))
    assert probe.data_problem("It", place, digests) is None
    written(2 * np.eye(4))
    assert f"It sees other data at {place}" in probe.data_problem("It", place, digests)
    shutil.rmtree(store.parent)
    assert f"It cannot see {place}" in probe.data_problem("It", place, digests)


def test_reading_scratch_space_that_is_not_shared_says_so(tmp_path):
    with pytest.raises(FileNotFoundError, match="cannot see the scratch folder"):
        ScratchFolder(str(tmp_path)).open("0.0")
