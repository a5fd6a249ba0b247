import errno
import os
import shutil
import threading
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import dask
import dask.array as da
import fsspec
import numpy as np
import pytest
import zarr
from sklearn.linear_model import Ridge as ForeignRidge

import dml
from dml.decomposition import PCA
from dml.engine import budget
from dml.engine.checkpoint import record_store, scope
from dml.engine.checkpoint.record_store import CheckpointWarning
from dml.engine.tasks.task_count import Effort
from dml.ensemble import RandomForestRegressor
from dml.linear_model import Ridge
from dml.model_selection import cross_val_score
from dml.pipeline import make_pipeline
from dml.preprocessing import FunctionTransformer, StandardScaler
from dml.tree._grow.subtrees import GrowSubtree, GrowTree
from tests.support import as_storage, to_zarr
from tests.support.faults import Stopped, counting_regions, finish, resume, slow, spilling_trees, stop

rng = np.random.default_rng(0)
X = rng.standard_normal((400, 6))
y = X[:, 0] - X[:, 3] + rng.standard_normal(400)
CHUNKS = 40


@pytest.fixture
def path(tmp_path):
    return to_zarr(tmp_path / "x.zarr", X, (10, 6))


@pytest.fixture(autouse=True)
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    with dask.config.set({"dml.scratch": str(tmp_path / "scratch"), "num_workers": 1}):
        yield tmp_path / "scratch"


@pytest.fixture
def folder(tmp_path):
    with dask.config.set({"dml.checkpoint": str(tmp_path / "kept")}), warnings.catch_warnings():
        warnings.simplefilter("error", CheckpointWarning)
        yield tmp_path / "kept"


def ridge(source, targets=y, alpha=1.0, **options):
    return lambda: Ridge(alpha).fit(source, targets, **options)


def assert_right(model, values=X, targets=y, **options):
    expected = ForeignRidge(model.alpha).fit(values, targets, **options)
    np.testing.assert_allclose(model.coef_, expected.coef_, rtol=1e-9)


def records(folder):
    return sorted(folder.glob("*/*/*"))


@pytest.mark.parametrize("tasks", [1, 2, 8, CHUNKS])
def test_a_resume_redoes_little_however_many_tasks(tasks, path, tmp_path):
    with mock.patch.object(Effort, "tasks", return_value=tasks):
        expected, resumed, redone = resume(ridge(path), tmp_path / "kept")
    assert 0.2 <= redone < 0.3
    np.testing.assert_array_equal(resumed.coef_, expected.coef_)
    assert resumed.report_.passes == 1
    assert resumed.report_.bytes_read == expected.report_.bytes_read == X.nbytes
    assert resumed.report_.bytes_resumed == round((1 - redone) * X.nbytes)
    assert expected.report_.bytes_resumed is None


def test_finished_passes_are_replayed(tmp_path):
    values = np.random.default_rng(0).standard_normal((400, 200))
    path = to_zarr(tmp_path / "wider.zarr", values, (50, 200))
    expected, resumed, redone = resume(lambda: PCA(2, svd_solver="randomized").fit(path), tmp_path / "kept")
    assert resumed.report_.passes == expected.report_.passes > 3
    assert redone < 0.25
    np.testing.assert_array_equal(resumed.components_, expected.components_)


@pytest.mark.parametrize("kind", ["zarr2", "sharded", "numpy", "csc", "csv", "npy"])
def test_each_kind_of_input_is_recognised_again(kind, folder, tmp_path):
    file = tmp_path / f"x.{kind}"
    if kind == "csv":
        np.savetxt(file, X, delimiter=",", header="a,b,c,d,e,f", comments="")
    elif kind == "npy":
        np.save(file, X)
    source = file if file.exists() else as_storage(kind, X, (100, 6), tmp_path)
    with mock.patch.object(scope, "_remove"):
        finish(ridge(source))
    # As in a new process, which parses a table again.
    with mock.patch("dml.io.files._copies", []):
        model, again = finish(ridge(source))
    assert again == 0
    assert model.report_.bytes_resumed == model.report_.bytes_read > 0
    assert_right(model)


def test_other_values_in_one_chunk_are_noticed(path, folder):
    stop(ridge(path), 32)
    changed = X.copy()
    zarr.open_array(path)[3, 2] = changed[3, 2] = 50
    with pytest.warns(CheckpointWarning, match="starts afresh"):
        model, again = finish(ridge(path))
    assert again == CHUNKS
    assert_right(model, changed)


@pytest.mark.parametrize("change", ["scale_factor", "missing_value", "transpose", "array"])
def test_another_reading_of_the_same_bytes_is_noticed(change, folder, tmp_path):
    values = np.arange(64.0).reshape(8, 8) ** 2
    path = to_zarr(tmp_path / "square.zarr", values, (4, 4))
    source, options = values if change == "array" else path, {}

    def job():
        return StandardScaler().fit(dml.open(source, **options)).mean_

    with mock.patch.object(scope, "_remove"):
        job()
    if change == "scale_factor":
        zarr.open_array(path).attrs["scale_factor"] = 2
        values *= 2
    elif change == "transpose":
        values, options = values.T, {"transpose": True}
    else:
        values[0, 1], options = np.nan, {"missing_value": 1} if change == "missing_value" else {}
    with pytest.warns(CheckpointWarning, match="starts afresh"):
        np.testing.assert_allclose(job(), np.nanmean(values, axis=0))


def test_a_table_on_the_web_is_known_by_more_than_its_address(folder, tmp_path):
    class Files(SimpleHTTPRequestHandler):
        tells_times = True

        def send_header(self, name, value):
            if name != "Last-Modified":
                super().send_header(name, value)
            elif Files.tells_times:
                super().send_header("ETag", value)

        def log_message(self, *_):
            pass

    def mean_of(value):
        (tmp_path / "x.csv").write_text(f"a,b\n{value},0\n{value},1\n")
        os.utime(tmp_path / "x.csv", (value, value))
        return StandardScaler().fit(f"http://127.0.0.1:{server.server_port}/x.csv").mean_[0]

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with mock.patch.object(scope, "_remove"):
                assert mean_of(1) == 1
            with pytest.warns(CheckpointWarning, match="starts afresh"):
                assert mean_of(2) == 2
            Files.tells_times = False
            with pytest.raises(ValueError, match=r"x\.csv \(which lists no times"):
                mean_of(3)
        finally:
            server.shutdown()


def test_checkpoints_can_outlast_their_fits(path, folder):
    def both(then):
        with scope.kept_until_done():
            return then([ridge(path)(), ridge(path, -y)()])

    stop(partial(both, mock.Mock(side_effect=Stopped)), None)
    models, again = finish(partial(both, list))
    assert again == 0
    assert_right(models[0])
    assert_right(models[1], targets=-y)
    assert not os.listdir(folder)


@pytest.mark.parametrize("change", ["targets", "sample_weight", "alpha", "version"])
def test_another_job_starts_afresh_and_leaves_the_checkpoint(change, path, folder):
    stop(ridge(path), 32)
    options = {"targets": y + (np.arange(400) == 3), "sample_weight": 1.0 + (y > 0), "alpha": 2.0}
    options = {change: options[change]} if change in options else {}
    version = "99" if change == "version" else dml.__version__
    with pytest.warns(CheckpointWarning, match="starts afresh"), mock.patch("dml.__version__", version):
        model, again = finish(ridge(path, **options))
    assert again == CHUNKS
    assert_right(model, **{name: value for name, value in options.items() if name != "alpha"})
    (folder / "mine.txt").touch()
    assert finish(ridge(path))[1] < 12
    assert os.listdir(folder) == ["mine.txt"]


def test_an_edited_function_is_noticed(path, folder):
    def job(factor):
        space = {"__name__": "__main__", "FACTOR": factor}
        exec("def inner(x): return FACTOR * x\ndef scale(x): return inner(x)", space)
        return lambda: make_pipeline(FunctionTransformer(space["scale"]), Ridge()).fit(path, y)

    stop(job(2), 32)
    with pytest.warns(CheckpointWarning, match="starts afresh"):
        assert_right(finish(job(3))[0][-1], 3 * X)
    model, again = finish(job(2))
    assert again < 12
    assert_right(model[-1], 2 * X)


def test_another_layout_is_not_mixed_in(path, folder):
    stop(ridge(path), 32)
    with (
        mock.patch.object(Effort, "tasks", return_value=5),
        pytest.warns(CheckpointWarning, match="departs from"),
    ):
        model, again = finish(ridge(path))
    assert again == CHUNKS
    assert_right(model)
    assert not os.listdir(folder)


def test_a_machine_with_slightly_other_memory_makes_the_same_plan():
    defaults, limits = {}, []
    for memory in (8_000_000_000, 7_999_000_000, 4_000_000_000):
        with (
            mock.patch.object(budget.Budget, "_resources", return_value=(memory, 1)),
            budget.steady_budgets(defaults),
        ):
            limits.append(budget.Budget.here().limit)
    assert limits[0] == limits[1] > limits[2]


def test_a_refused_fit_leaves_nothing(path, folder):
    with pytest.raises(ValueError, match="alpha"):
        ridge(path, alpha=-1.0)()
    assert not os.listdir(folder)


def test_a_dask_array_needs_a_token(folder):
    made = []
    lazy = da.from_array(X, chunks=(10, 6)).map_blocks(lambda block: made.append(1) or block, meta=X[:0])
    with pytest.raises(ValueError, match=r"set dml\.checkpoint-token"):
        ridge(lazy)()
    with dask.config.set({"dml.checkpoint-token": "monday"}):
        stop(ridge(lazy), 32)
        with dask.config.set({"dml.checkpoint-token": "tuesday"}), pytest.warns(CheckpointWarning):
            assert finish(ridge(lazy))[1] == CHUNKS
        made.clear()
        assert_right(finish(ridge(lazy))[0])
    # Two blocks are read to tell it from other arrays.
    assert len(made) < 12 + 2


def test_one_token_does_not_confuse_two_arrays(folder):
    with dask.config.set({"dml.checkpoint-token": "monday"}):
        stop(ridge(da.from_array(X, chunks=(10, 6))), 32)
        with pytest.warns(CheckpointWarning, match="starts afresh"):
            assert_right(finish(ridge(da.from_array(2 * X, chunks=(10, 6))))[0], 2 * X)


def test_lazy_targets_and_predictions_need_no_token(path, folder):
    model = ridge(path, da.from_array(y, chunks=70))()
    assert dml.metrics.r2_score(y, model.predict(path)) == pytest.approx(model.score(X, y))


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_damaged_records_are_redone(damage, path, folder):
    stop(ridge(path), 33)
    for file in records(folder)[::2]:
        stored = file.read_bytes()
        flipped = stored[:-40] + bytes([stored[-40] ^ 64]) + stored[-39:]
        file.write_bytes({"cut": stored[:-50], "flipped": flipped, "empty": b""}[damage])
    model, again = finish(ridge(path))
    assert 12 < again < CHUNKS
    assert_right(model)


def test_a_full_disk_costs_only_the_checkpoint(path, folder):
    whole_file, written = record_store.whole_file, []

    def filling(file):
        written.append(file)
        if len(written) > 10:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return whole_file(file)

    with mock.patch.object(record_store, "whole_file", filling):
        with pytest.warns(CheckpointWarning, match="No space left"):
            assert_right(finish(ridge(path))[0])
        assert not os.listdir(folder)
        with pytest.raises(OSError, match=r"Cannot write a checkpoint in .*kept.*No space left"):
            ridge(path)()


def test_the_same_job_twice_at_once(path, folder):
    save, models = record_store.RecordStore.save, []

    def meanwhile(own, name, *rest):
        save(own, name, *rest)
        if name == "3-4" and not models:
            models.append(None)
            models[0] = ridge(path)()

    with mock.patch.object(record_store.RecordStore, "save", meanwhile):
        models.append(finish(ridge(path))[0])
    np.testing.assert_array_equal(models[0].coef_, models[1].coef_)
    assert not os.listdir(folder)


def test_what_is_written_and_kept_does_not_grow_with_the_chunks(folder):
    lazy, counts = da.from_array(X, chunks=(1, 6)), mock.Mock(wraps=record_store.whole_file)
    with (
        dask.config.set({"dml.checkpoint-token": "x"}),
        mock.patch.object(record_store, "whole_file", counts),
    ):
        stop(lambda: StandardScaler().fit(lazy), 390)
    assert counts.call_count < 80
    assert len(records(folder)) < 16


def test_a_checkpoint_and_its_input_may_be_urls(path, tmp_path):
    files, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    files.put(str(path), f"{root}/x.zarr", recursive=True)
    job = ridge(f"memory://{root}/x.zarr")
    # This file system lists no times.
    with dask.config.set({"dml.checkpoint": f"memory://{root}/kept"}):
        with pytest.raises(ValueError, match="lists no times or ETags"):
            job()
        with dask.config.set({"dml.checkpoint-token": "private words"}):
            stop(job, 32)
            kept = files.cat(files.find(f"{root}/kept"))
            model, again = finish(job)
    assert again < 12
    assert_right(model)
    assert not any(word in stored for stored in kept.values() for word in (b"private", b"x.zarr"))
    assert not files.find(f"{root}/kept")
    files.rm(root, recursive=True)


def test_cross_validation_resumes(path, tmp_path):
    expected, resumed, redone = resume(lambda: cross_val_score(Ridge(), path, y, cv=3), tmp_path / "kept")
    assert redone < 0.3
    np.testing.assert_array_equal(resumed, expected)


def stopping(task, after):
    """Counts the calls of a class of tree tasks."""
    call, made = task.__call__, []

    def counted(*given):
        if len(made) == after:
            raise Stopped
        made.append(1)
        return call(*given)

    return mock.patch.object(task, "__call__", counted), made


def test_a_forest_keeps_its_random_seed_and_its_finished_trees(path, folder):
    def job(seed):
        np.random.seed(seed)  # noqa: NPY002
        return RandomForestRegressor(5).fit(path, y).predict(X)

    expected = finish(partial(job, 1))[0]
    with stopping(GrowTree, 4)[0]:
        stop(partial(job, 1), None)
    patch, grown = stopping(GrowTree, None)
    with patch:
        resumed, again = finish(partial(job, 2))
    assert (again, len(grown)) == (0, 1)
    np.testing.assert_array_equal(resumed, expected)
    assert (finish(partial(job, 2))[0] != expected).any()


@pytest.fixture
def spilling_forest(path):
    """Its codes go to scratch space, and its rows are sorted there twice."""
    with spilling_trees():
        yield lambda: RandomForestRegressor(8, random_state=0).fit(path, y).predict(X)


def test_a_forest_in_scratch_space_resumes(spilling_forest, scratch, tmp_path):
    expected, resumed, redone = resume(spilling_forest, tmp_path / "kept")
    assert redone < 0.3
    np.testing.assert_array_equal(resumed, expected)
    assert not os.listdir(scratch)


@pytest.mark.parametrize(
    "lost", ["folders", *(pytest.param(one, marks=slow) for one in ("files", "nothing"))]
)
def test_lost_scratch_files_are_made_again(lost, spilling_forest, scratch, folder):
    patch, grown = stopping(GrowSubtree, None)
    with patch:
        expected = finish(spilling_forest)[0]
    with stopping(GrowSubtree, len(grown) - 1)[0]:
        stop(spilling_forest, None)
    assert len(os.listdir(scratch)) == 2
    for kept in scratch.iterdir():
        if lost == "folders":
            shutil.rmtree(kept)
        elif lost == "files":
            min(path for path in kept.iterdir() if path.is_file()).unlink()
    resumed, again = finish(spilling_forest)
    # The codes and the last sorting; the first sorting served trees that are stored.
    assert again == (0 if lost == "nothing" else 2 * CHUNKS)
    np.testing.assert_array_equal(resumed, expected)
    assert not os.listdir(scratch)


@pytest.mark.parametrize(("share", "is_lost"), [(0.8, False), (0.3, True), (0.9, True)])
def test_a_staged_copy_is_resumed_or_made_again(share, is_lost, scratch, tmp_path):
    values = np.random.default_rng(0).standard_normal((20_000, 24))
    columns = to_zarr(tmp_path / "columns.zarr", values, (20_000, 1))

    def job():
        return PCA(2).fit(columns)

    with dask.config.set({"dml.memory-limit": "3MB"}):
        with counting_regions() as read:
            expected = job()
        assert len(set(read)) == 2
        with dask.config.set({"dml.checkpoint": str(tmp_path / "kept")}):
            stop(job, int(share * len(read)))
            (copy,) = scratch.iterdir()
            if is_lost:
                shutil.rmtree(copy)
            resumed, again = finish(job)
    assert is_lost or again < 0.3 * len(read)
    np.testing.assert_array_equal(resumed.components_, expected.components_)
    assert not os.listdir(scratch)
