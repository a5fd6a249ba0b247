import os
import signal
import threading
import time
import tracemalloc
from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from threadpoolctl import threadpool_info

import dml
from dml.decomposition import PCA
from dml.engine.drive import drive
from dml.engine.report import Meter
from dml.engine.sample import Groups
from dml.engine.solver import ask, together
from dml.engine.view import Transform
from dml.numerics.summaries import Gram
from dml.reductions.moments import ColumnMoments
from dml.reductions.scatter import Scatter
from dml.transforms.product import Product
from tests.support import as_storage, counted, run_capped, to_zarr
from tests.support.faults import slow
from tests.support.spectra import assert_right, low_rank, standardised, true_variances

# Tall and wide, each in row chunks and in column chunks.
LAYOUTS = [((6000, 60), (200, 60)), ((6000, 60), (6000, 1)), ((60, 6000), (1, 6000)), ((60, 6000), (60, 200))]
TIGHT = {"dml.memory-limit": "2MB"}


@dataclass(frozen=True, eq=False)
class Watch(Transform):
    action: object

    def apply(self, block):
        self.action(block)
        return block


def test_folds_share_one_pass_and_fold_each_row_once(tmp_path, monkeypatch):
    X, folds = low_rank(600, 5), np.arange(600) % 3
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (100, 5)))
    matrix, meter, folded = dml.open(stored), Meter(), []
    monkeypatch.setattr(
        Gram, "of", lambda self, values, start: folded.append(len(values)) or values.T @ values
    )
    members = [(0, 1), (0, 2), (1, 2), (0,), (1,), (2,), (0, 1), (0, 1, 2)]
    solvers = (ask(matrix, Scatter(Gram(), sample=Groups(folds, some))) for some in members)
    for some, summed in zip(members, drive(together(solvers), matrix, meter), strict=True):
        centred = standardised(X[np.isin(folds, some)])
        np.testing.assert_allclose(summed.total, centred.T @ centred)
    assert (meter.passes, set(reads.values()), sum(folded)) == (1, {1}, 600)


def test_views_share_the_read_and_their_common_start():
    X, seen = low_rank(100, 5), []
    matrix, meter = dml.open(X), Meter()
    start = matrix.then(Watch(seen.append))
    views = [start.then(Product(np.eye(5) * factor)) for factor in (2, 3)]
    first, second = drive(together(ask(view, ColumnMoments()) for view in views), matrix, meter)
    np.testing.assert_allclose([first.mean, second.mean], np.outer([2, 3], X.mean(axis=0)))
    assert (meter.passes, len(seen)) == (1, 1)


@pytest.mark.parametrize(("shape", "chunks"), LAYOUTS)
@pytest.mark.parametrize("kind", ["zarr3", "dask", "dask-csr"])
def test_any_chunking_works_in_little_memory(shape, chunks, kind, tmp_path):
    X = low_rank(*shape)
    stored, scratch = as_storage(kind, X, chunks, tmp_path), tmp_path / "scratch"
    with dask.config.set(TIGHT | {"dml.scratch": scratch, "dml.memory-limit": "3MB"}):
        plan, pca = dml.plan(PCA(3), stored), PCA(3).fit(stored)
        assert not list(scratch.glob("*"))
        scores = pca.transform(stored)
        restored = pca.inverse_transform(scores)
    assert_right(pca, X)
    assert pca.report_.passes == plan.passes
    np.testing.assert_allclose(scores, standardised(X) @ pca.components_.T, atol=1e-10)
    np.testing.assert_allclose(restored, np.asarray(scores) @ pca.components_ + X.mean(axis=0), atol=1e-10)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_copy_of_too_many_small_pieces_is_made_in_rounds(transpose, tmp_path, monkeypatch):
    monkeypatch.setattr("dml.engine.passes.rechunk._MANY_PIECES", 200)
    X = low_rank(12_000, 40)
    stored = dml.open(to_zarr(tmp_path / "x.zarr", X, (12_000, 1)), transpose=transpose)
    X = X.T if transpose else X
    with dask.config.set(
        {"dml.memory-limit": "4MB" if transpose else "2MB", "dml.scratch": tmp_path / "scratch"}
    ):
        plan, pca = dml.plan(PCA(5), stored), PCA(5).fit(stored)
        assert not list((tmp_path / "scratch").iterdir())
        np.testing.assert_allclose(pca.transform(stored), standardised(X) @ pca.components_.T, atol=1e-9)
    assert plan.passes == pca.report_.passes >= 3


def test_a_scratch_copy_reads_the_store_once_and_is_removed_after_an_error(tmp_path):
    X = low_rank(6000, 60)
    X[5000, 3] = np.nan
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (6000, 1)))
    settings = TIGHT | {"dml.scratch": tmp_path / "scratch"}
    with dask.config.set(settings), pytest.raises(ValueError, match="row 5,000, column 3"):
        PCA(3).fit(stored)
    assert set(reads.values()) == {1}
    assert list((tmp_path / "scratch").iterdir()) == []


def test_scores_too_long_for_memory_go_through_scratch(tmp_path):
    X = low_rank(6000, 60)
    pca = PCA(30).fit(X)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (6000, 1)))
    with dask.config.set(TIGHT | {"dml.scratch": tmp_path / "scratch"}):
        scores = pca.transform(stored)
    assert not reads
    assert scores.numblocks[0] > 4
    np.testing.assert_allclose(scores, pca.transform(X), atol=1e-10)
    assert set(reads.values()) == {1}


def test_what_cannot_fit_is_refused_before_reading(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", np.ones((2000, 200)), (2000, 200)))
    with dask.config.set(TIGHT), pytest.raises(MemoryError, match=r"needs [\d.]+ MB .* the limit is 2 MB"):
        PCA(2).fit(stored)
    assert not reads


@pytest.mark.parametrize("solver", ["covariance_eigh", "tsqr", "randomized"])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
def test_the_measured_peak_is_under_the_plan(solver, transpose, kind, tmp_path):
    X = low_rank(16_000, 128, rank=4, dtype="float32") * (
        np.random.default_rng(0).random((16_000, 128)) < 0.08
    )
    stored = dml.open(as_storage(kind, X, (1000, 128), tmp_path), transpose=transpose)
    pca = PCA(2, svd_solver=solver, tol=1e-2)
    with dask.config.set({"dml.memory-limit": "8MB"}):
        plan = dml.plan(pca, stored)
        pca.fit(stored)  # Compiles the kernels.
        tracemalloc.start()
        try:
            pca.fit(stored)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak <= plan.memory <= 8e6


@slow
def test_a_store_ten_times_a_hard_cap(tmp_path):
    chunk = low_rank(50_000, 50, dtype="float32")
    path = to_zarr(tmp_path / "x.zarr", chunk, chunk.shape, compressors=None)
    zarr.open_array(path).resize((400 * 50_000, 50))
    for copy in range(1, 400):
        (path / "c" / str(copy)).symlink_to("0")
    script = """
import sys, dml
pca = dml.decomposition.PCA(1).fit(sys.argv[1])
scores = pca.transform(sys.argv[1])
print(pca.report_.bytes_read, pca.explained_variance_[0], scores.var(dtype=float).compute())
"""
    size, *variances = map(float, run_capped(script, path, cap=400_000_000).split())
    assert size == 10 * 400_000_000
    np.testing.assert_allclose(variances, true_variances(chunk)[0], rtol=1e-4)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_reruns_repeat_every_bit_on_threads_and_on_a_cluster(solver, tmp_path, client):
    X = low_rank(3000, 150)
    stored = to_zarr(tmp_path / "x.zarr", X, (3000, 4))
    for scheduler in (client, "threads", "synchronous"):
        with dask.config.set({"dml.memory-limit": "3MB", "dml.scratch": tmp_path}, scheduler=scheduler):
            first, second = (PCA(3, svd_solver=solver).fit(stored) for _ in range(2))
        np.testing.assert_array_equal(first.components_, second.components_)
        assert_right(first, X)


def test_the_active_cluster_does_the_reading(client):
    X, here = low_rank(300, 8), os.getpid()
    blocks = da.from_array(X, chunks=100).map_blocks(lambda block: block * (os.getpid() != here), dtype=float)
    with dask.config.set({"dml.progress": True}):
        assert_right(PCA(2).fit(blocks.persist()), X)


def test_ctrl_c_stops_the_tasks_and_cleans_up(tmp_path, request):
    # A shell makes its background jobs, which these tests may be, ignore Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    seen, interrupted = [], threading.Event()

    def interrupt(block):
        seen.append(block.row_start)
        if len(seen) == 1:
            # Python notices a signal late if it comes just as the main thread starts to wait.
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.set()
        interrupted.wait(10)
        time.sleep(0.05)

    matrix = dml.open(to_zarr(tmp_path / "x.zarr", low_rank(6000, 60), (6000, 1))).then(Watch(interrupt))
    blas = threadpool_info()
    with dask.config.set(TIGHT | {"dml.scratch": tmp_path / "scratch"}), pytest.raises(KeyboardInterrupt):
        PCA(2).fit(matrix)
    assert len(seen) <= 4
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("dml")]
    assert list((tmp_path / "scratch").iterdir()) == []
    assert threadpool_info() == blas


def test_progress_is_drawn_only_when_asked(capsys, monkeypatch):
    monkeypatch.setattr("dml.engine.tasks.execute._QUIET_SECONDS", 0)
    blocks = da.from_array(low_rank(300, 8), chunks=100)
    PCA(2).fit(blocks)
    assert capsys.readouterr().err == ""
    with dask.config.set({"dml.progress": True}):
        PCA(2).fit(blocks)
    assert "PCA: pass 1" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["zarr3", "numpy", "dask-unknown-lengths", "dask-csr", "csc"])
def test_to_dask_gives_the_values_back(kind, tmp_path):
    X = low_rank(600, 60)
    with dask.config.set({"dml.memory-limit": "2MB"}):
        values = dml.open(as_storage(kind, X, (100, 25), tmp_path)).to_dask()[50:].compute()
    np.testing.assert_array_equal(values.toarray() if scipy.sparse.issparse(values) else values, X[50:])
