"""An interrupted write leaves no output, and its rerun reads only what is left."""

import os
import signal
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from click.testing import CliRunner
from distributed import get_task_stream

import dml
from dml.cli import main
from dml.decomposition import PCA
from dml.engine.checkpoint.folder import CheckpointWarning
from dml.engine.cluster.worker_checks import WorkerError
from dml.ensemble import RandomForestClassifier
from dml.linear_model import LogisticRegression, Ridge
from dml.preprocessing import OneHotEncoder, StandardScaler
from dml.storage.zarr.array import ZarrSource
from tests.support import to_zarr
from tests.support.faults import Stopped, one_tile_a_region, slow

X = np.random.default_rng(0).integers(0, 4, (1000, 6)).astype(float)
y = X[:, 0] - X[:, 3]
WORDS = np.where(y > 0, "case", "control")
CHUNKS, STOP_AT = 20, 15


@pytest.fixture(autouse=True)
def job_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    to_zarr("x.zarr", X, (50, 6))
    os.mkdir("results")
    settings = {"dml.checkpoint": str(tmp_path / "kept"), "num_workers": 1}
    with dask.config.set(settings), one_tile_a_region(), warnings.catch_warnings():
        warnings.simplefilter("error", CheckpointWarning)
        yield


@pytest.fixture
def small_chunks():
    with mock.patch("dml.io.writing.natural_chunks", lambda matrix: (50, matrix.shape[1])):
        yield


@contextmanager
def reading(stop_at=None, error=Stopped):
    """Gives the list of the stored chunks that are read."""
    read, load = [], ZarrSource.load

    def counted(source, tiles, *rest):
        if len(read) == stop_at:
            raise error
        read.extend(tiles)
        return load(source, tiles, *rest)

    with mock.patch.object(ZarrSource, "load", counted):
        yield read


def interrupt(job, error=Stopped):
    with reading(STOP_AT, error), pytest.raises(error):
        job()


def reads_of(job):
    with reading() as read:
        job()
    return len(read)


def assert_resumes(job, name):
    interrupt(job)
    assert [left[:12] for left in os.listdir("results")] == ["dml-scratch-"]
    # A block may have been read but not yet written.
    assert CHUNKS - STOP_AT <= reads_of(job) <= CHUNKS - STOP_AT + 2
    assert (os.listdir("results"), os.listdir("kept")) == ([name], [])


def stored(name):
    if name.endswith(".csv"):
        return pd.read_csv(f"results/{name}").drop(columns="id", errors="ignore").to_numpy().squeeze()
    if zarr.open(f"results/{name}", mode="r").attrs.get("encoding-type"):
        return dml.open(f"results/{name}").to_dask().compute().toarray()
    return zarr.open_array(f"results/{name}", mode="r")[...]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_copy(has_links, small_chunks, monkeypatch):
    if not has_links:
        monkeypatch.setattr(os, "link", mock.Mock(side_effect=PermissionError))
    assert_resumes(lambda: dml.write("x.zarr", "results/out.zarr"), "out.zarr")
    np.testing.assert_array_equal(stored("out.zarr"), X)


def test_a_result_as_large_as_its_input(small_chunks):
    assert_resumes(lambda: dml.write(StandardScaler().fit(X).transform("x.zarr"), "results/z.zarr"), "z.zarr")
    np.testing.assert_allclose(stored("z.zarr"), (X - X.mean(0)) / X.std(0))


@pytest.mark.parametrize("name", ["out.zarr", "out.csv"])
@pytest.mark.parametrize(
    ("model", "targets", "method"),
    [
        (PCA(2), None, "transform"),
        (OneHotEncoder(), None, "transform"),
        (Ridge(), y, "predict"),
        (LogisticRegression(), WORDS, "predict"),
        pytest.param(RandomForestClassifier(3, random_state=0), y > 0, "predict_proba", marks=slow),
    ],
    ids=["scores", "sparse", "numbers", "text", "forest"],
)
def test_what_a_model_gives(model, targets, method, name):
    dml.save(model.fit(X, targets), "model.zarr")
    assert_resumes(
        lambda: dml.write(getattr(dml.load("model.zarr"), method)("x.zarr"), f"results/{name}"), name
    )
    expected = getattr(model, method)(X)
    if targets is WORDS:
        assert stored(name).tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(stored(name), sp.csr_array(expected).toarray(), atol=1e-12)


@pytest.mark.parametrize(("command", "model"), [("predict", Ridge()), ("transform", PCA(2))])
def test_the_commands(command, model):
    dml.save(model.fit(X, y), "model.zarr")
    line = f"{command} model.zarr x.zarr -o results/out.csv --checkpoint kept"

    def job():
        assert CliRunner().invoke(main, line).exit_code == 0

    with dask.config.set({"dml.checkpoint": None}):
        assert_resumes(job, "out.csv")
    np.testing.assert_allclose(stored("out.csv"), getattr(model, command)(X), atol=1e-12)


def test_the_old_output_stays_until_the_new_one_is_whole(small_chunks):
    dml.write(-X, "results/out.zarr")
    interrupt(lambda: dml.write("x.zarr", "results/out.zarr", overwrite=True))
    np.testing.assert_array_equal(stored("out.zarr"), -X)
    with (
        mock.patch("dml.storage.output.publish._write_metadata", side_effect=Stopped),
        pytest.raises(Stopped),
    ):
        dml.write("x.zarr", "results/out.zarr", overwrite=True)
    np.testing.assert_array_equal(stored("out.zarr"), -X)
    assert reads_of(lambda: dml.write("x.zarr", "results/out.zarr", overwrite=True)) == 0
    np.testing.assert_array_equal(stored("out.zarr"), X)


@pytest.mark.parametrize("change", ["model", "classes", pytest.param("data", marks=slow)])
def test_parts_of_another_job_are_not_used(change):
    model, values = LogisticRegression().fit(X, WORDS), X
    interrupt(lambda: dml.write(model.predict("x.zarr"), "results/out.zarr"))
    if change == "model":
        model.coef_ = -model.coef_
    elif change == "classes":
        model.classes_ = model.classes_[::-1]
    else:
        values = zarr.open_array("x.zarr")[...] = X[::-1]
    with pytest.warns(CheckpointWarning, match="starts afresh"):
        assert reads_of(lambda: dml.write(model.predict("x.zarr"), "results/out.zarr")) == CHUNKS
    assert stored("out.zarr").tolist() == model.predict(values).tolist()


def test_a_part_that_is_gone_is_made_again(small_chunks):
    interrupt(lambda: dml.write("x.zarr", "results/out.zarr"))
    parts = list(Path("results").glob("*/c/*/0"))
    parts[0].unlink()
    assert reads_of(lambda: dml.write("x.zarr", "results/out.zarr")) == CHUNKS - len(parts) + 1
    np.testing.assert_array_equal(stored("out.zarr"), X)


def test_nothing_is_kept_from_a_cluster_with_an_unfit_worker(small_chunks):
    interrupt(lambda: dml.write("x.zarr", "results/out.zarr"), WorkerError)
    assert not os.listdir("results")


def test_a_dask_array_needs_a_token_to_resume_but_not_to_be_written(small_chunks):
    def job():
        dml.write(2 * dml.open("x.zarr").to_dask(), "results/out.zarr", overwrite=True)

    with dask.config.set({"dml.checkpoint-token": "first"}):
        interrupt(job)
        assert reads_of(job) < CHUNKS // 2 + 2
    np.testing.assert_array_equal(stored("out.zarr"), 2 * X)
    with pytest.warns(CheckpointWarning, match="cannot be resumed.*checkpoint-token"):
        dml.write(da.from_array(X, 50), "results/other.zarr")
    np.testing.assert_array_equal(stored("other.zarr"), X)


@slow
def test_on_a_cluster(client, small_chunks):
    def job():
        dml.write(StandardScaler().fit(X).transform("x.zarr"), "results/out.zarr")

    with dask.config.set(scheduler="threads"):
        interrupt(job)
    done = len(list(Path("results").glob("*/c/*/0")))
    with get_task_stream(client) as ran:
        job()
    assert sum(task["key"][0].startswith("dml-view") for task in ran.data) == CHUNKS - done < CHUNKS
    np.testing.assert_allclose(stored("out.zarr"), (X - X.mean(0)) / X.std(0))


KILLED = """
import os, signal, dask, dml
from tests.engine.checkpoint.test_output import one_tile_a_region, ZarrSource
read, load = [], ZarrSource.load
def dying(*given):
    read.append(None)
    return os.kill(os.getpid(), signal.SIGKILL) if len(read) > 15 else load(*given)
ZarrSource.load = dying
with dask.config.set({"dml.checkpoint": "kept", "num_workers": 1}), one_tile_a_region():
    dml.write(dml.load("model.zarr").predict("x.zarr"), "results/out.zarr")
"""


@slow
def test_after_a_kill(request):
    dml.save(model := Ridge().fit(X, y), "model.zarr")
    environment = os.environ | {"PYTHONPATH": str(request.config.rootpath)}
    assert subprocess.run([sys.executable, "-c", KILLED], env=environment).returncode == -signal.SIGKILL
    assert not os.path.exists("results/out.zarr")
    assert reads_of(lambda: dml.write(model.predict("x.zarr"), "results/out.zarr")) < CHUNKS // 2
    assert (os.listdir("results"), os.listdir("kept")) == (["out.zarr"], [])
    np.testing.assert_allclose(stored("out.zarr"), model.predict(X), atol=1e-12)
