"""A fit with several passes reads each chunk once, and the copy that allows it changes no bit."""

import gc
import os
import subprocess
import sys
import weakref
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import dask
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
import zarr
from sklearn.base import clone

import dml
from dml.decomposition import PCA
from dml.engine.budget import Budget
from dml.engine.drive import drive, estimate
from dml.engine.kept import processes
from dml.engine.passes.computed import as_source
from dml.engine.solver import Request, ask
from dml.linear_model import Lasso, LogisticRegression, OrthogonalMatchingPursuit, Ridge
from dml.model_selection import GridSearchCV, cross_val_score
from dml.pipeline import make_pipeline
from dml.preprocessing import StandardScaler
from dml.reductions.moments import ColumnMoments
from dml.storage.derived.wrappers import transposed
from dml.storage.kept import disk
from dml.storage.kept.tile_cache import TileCache
from dml.transforms.offset import Offset
from tests.support import to_zarr
from tests.support.awkward import forcing
from tests.support.counting import counted
from tests.support.faults import Stopped, counting_regions, one_tile_a_region, slow
from tests.support.web import serving

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 3, (490, 200)).astype("float32")
CHUNKS, CHUNK_COUNT = (60, 120), 18
KRYLOV = PCA(2, svd_solver="randomized", random_state=0)


def route(name):
    return forcing(**{"kept-copy": name})


@contextmanager
def watching_caches():
    """Gives the memory and the number of tiles of each cache when it is closed."""
    seen, close = [], TileCache.close

    def closing(cache):
        seen.append((cache.memory, len(cache.keys())))
        close(cache)

    with mock.patch.object(TileCache, "close", closing):
        yield seen


def passes_over(matrix, count, **options):
    for _ in range(count):
        moments = yield from ask(matrix, ColumnMoments(), **options)
    return moments.mean


@pytest.mark.parametrize("place", [None, "disk"])
@pytest.mark.parametrize("kind", ["counts", "reals", "transposed", "rows"])
def test_each_chunk_is_read_once_and_no_bit_changes(kind, place, tmp_path):
    values = X + RANDOM.random(X.shape, "float32") if kind == "reals" else X
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", values, CHUNKS))
    matrix = dml.open(stored)
    matrix = dml.Matrix(transposed(matrix.source)) if kind == "transposed" else matrix
    matrix = matrix[np.arange(490) % 7 > 0] if kind == "rows" else matrix
    with one_tile_a_region():
        with route("none"):
            expected = clone(KRYLOV).fit(matrix)
        assert min(reads.values()) > 2
        reads.clear()
        with route(place), watching_caches() as caches:
            fitted = clone(KRYLOV).fit(matrix)
    # Only the pilot, on the first rows, tells that a local copy will pay.
    pilot = 0 if place or kind == "transposed" else 6
    assert list(reads.values()) == [2] * pilot + [1] * (CHUNK_COUNT - pilot)
    np.testing.assert_array_equal(fitted.components_, expected.components_)
    report, size = fitted.report_, matrix.form.nbytes
    assert (report.passes, expected.report_.bytes_from_copy) == (expected.report_.passes, 0)
    assert 0 <= report.bytes_read - report.bytes_from_copy - X.nbytes <= X[: 30 * pilot].nbytes
    assert caches == [(0 if place == "disk" else size if kind == "reals" else size // 4, CHUNK_COUNT)]


@pytest.mark.parametrize(("kind", "disk_limit"), [(sp.csr_array, None), (sp.csc_array, 0)])
def test_sparse_tiles_are_kept_if_the_disk_may_be_used(kind, disk_limit, tmp_path):
    dml.write(dask.array.from_array(X, (60, 50)).map_blocks(kind), tmp_path / "x.zarr")
    with one_tile_a_region(), dask.config.set({"dml.disk-limit": disk_limit}):
        with route("none"):
            expected = clone(KRYLOV).fit(tmp_path / "x.zarr")
        with route("disk"):
            fitted = clone(KRYLOV).fit(tmp_path / "x.zarr")
    np.testing.assert_array_equal(fitted.components_, expected.components_)
    assert (fitted.report_.bytes_from_copy > 0) == (disk_limit != 0)


def test_a_region_may_be_kept_in_part(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, CHUNKS))
    with route("none"):
        expected = clone(KRYLOV).fit(stored)
    reads.clear()
    with route("disk"), dask.config.set({"dml.disk-limit": X.size // 2}):
        fitted = clone(KRYLOV).fit(stored)
    assert min(reads.values()) == 1 < max(reads.values())
    np.testing.assert_array_equal(fitted.components_, expected.components_)


@pytest.mark.parametrize("call", ["pwrite", "preadv"])
def test_a_disk_that_fails_costs_only_reads(call, tmp_path):
    path = to_zarr(tmp_path / "x.zarr", X, CHUNKS)
    broken = mock.Mock(wraps=os)
    getattr(broken, call).side_effect = OSError("broken")
    with route("disk"), mock.patch.object(disk, "os", broken):
        fitted = clone(KRYLOV).fit(path)
    assert getattr(broken, call).called
    np.testing.assert_array_equal(fitted.components_, clone(KRYLOV).fit(path).components_)


def test_no_copy_where_it_cannot_pay(tmp_path):
    path = to_zarr(tmp_path / "x.zarr", X, CHUNKS)
    with watching_caches() as caches, serving(tmp_path) as site:
        assert Ridge().fit(f"{site.url}/x.zarr", X[:, 0]).report_.passes == 1
        assert make_pipeline(StandardScaler(), Ridge()).fit(path, X[:, 0]).report_.passes == 2
        clone(KRYLOV).fit(X)
        clone(KRYLOV).fit(to_zarr(tmp_path / "raw.zarr", X, CHUNKS, compressors=None))
        clone(KRYLOV).fit(dask.array.from_array(X, CHUNKS))
    assert not caches


@pytest.mark.parametrize(
    "job",
    [
        make_pipeline(StandardScaler(), Ridge()).fit,
        make_pipeline(StandardScaler(), LogisticRegression()).fit,
        GridSearchCV(LogisticRegression(), {"C": [0.01, 0.1]}, cv=2).fit,
        lambda X, y: cross_val_score(LogisticRegression(), X, y, cv=2),
    ],
    ids=["two passes", "pipeline", "search", "cross-validation"],
)
def test_an_object_store_is_asked_once_for_each_chunk(job, tmp_path):
    to_zarr(tmp_path / "x.zarr", X[:, :20], (60, 12))
    with serving(tmp_path) as site, forcing(logistic="passes"):
        job(f"{site.url}/x.zarr", (X[:, 0] + X[:, 50] > 2).astype(int))
    assert list(Counter(site.chunk_requests()).values()) == [1] * CHUNK_COUNT


@slow
@pytest.mark.parametrize(
    ("model", "routes"),
    [
        (Ridge(), {"ridge": "iterative"}),
        (Ridge(), {"ridge": "wide"}),
        (Lasso(0.02), {"lasso": "wide"}),
        (OrthogonalMatchingPursuit(n_nonzero_coefs=5), {"greedy": "large"}),
    ],
    ids=str,
)
def test_so_it_is_by_each_solver_with_several_passes(model, routes, tmp_path):
    wide = X.T.astype(float)
    to_zarr(tmp_path / "x.zarr", wide, CHUNKS[::-1])
    y = wide[:, 0] - wide[:, 300] + np.sin(np.arange(len(wide)))
    with serving(tmp_path) as site:
        with forcing(**routes):
            fitted = clone(model).fit(f"{site.url}/x.zarr", y)
        assert list(Counter(site.chunk_requests()).values()) == [1] * CHUNK_COUNT
        with forcing(**routes, **{"kept-copy": "none"}):
            np.testing.assert_array_equal(fitted.coef_, clone(model).fit(f"{site.url}/x.zarr", y).coef_)
    assert fitted.report_.passes > 1


def test_without_a_plan_a_solver_may_say_so_or_is_found_out(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, CHUNKS))
    matrix = dml.open(stored)
    for options, expected in [({"again": 5}, 1), ({}, 4)]:
        reads.clear()
        np.testing.assert_allclose(drive(passes_over(matrix, 6, **options), matrix), X.mean(0, float))
        assert set(reads.values()) == {expected}


def test_a_view_can_be_kept_after_its_transforms(tmp_path):
    matrix = dml.open(to_zarr(tmp_path / "x.zarr", X + 0.5, CHUNKS))
    whole_numbers = dml.Matrix(as_source(matrix.then(Offset(np.full(200, -0.5), X.dtype)).view))
    with watching_caches() as caches:
        mean = drive(passes_over(whole_numbers, 3), matrix, plan=lambda: dml.Plan("", 3, 0))
    np.testing.assert_allclose(mean, X.mean(0, float))
    assert caches == [(X.size, CHUNK_COUNT)]


def test_it_makes_way_for_a_pass_that_needs_the_memory(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, CHUNKS))
    matrix, memory = dml.open(stored), []
    room = 10**7 - estimate(Request(matrix, ColumnMoments()), Budget(10**7, 1))[1]

    def solver():
        for held in (0, 0, room - X.size // 2, 0):
            yield from ask(matrix, ColumnMoments(), held_bytes=held)
            memory.extend(cache.memory for cache in processes._caches.values())

    with dask.config.set({"dml.memory-limit": "10MB", "num_workers": 1}):
        drive(solver(), matrix, plan=lambda: dml.Plan("", 4, 0))
    assert memory[1] == X.size > memory[2] == memory[3]
    assert set(reads.values()) == {1}


def test_the_plan_counts_it(tmp_path):
    path = to_zarr(tmp_path / "x.zarr", X, CHUNKS)
    with route("none"):
        without = dml.plan(KRYLOV, path).memory
    assert dml.plan(KRYLOV, path).memory == without + X.nbytes


def test_it_is_gone_after_an_interrupt(tmp_path):
    path = to_zarr(tmp_path / "x.zarr", X, CHUNKS)
    before = psutil.Process().num_fds()
    with route("disk"), watching_caches() as caches, counting_regions(20), pytest.raises(Stopped):
        clone(KRYLOV).fit(path)
    assert caches == [(0, CHUNK_COUNT)]
    assert not processes._caches
    assert psutil.Process().num_fds() <= before


def test_a_source_that_the_solver_has_let_go_is_freed(tmp_path):
    matrix = dml.open(to_zarr(tmp_path / "X.zarr", X, CHUNKS))

    def solver():
        values = X.copy()
        watched = weakref.ref(values)
        yield from ask(dml.open(values), ColumnMoments())
        del values
        yield from passes_over(matrix, 2)
        gc.collect()
        return watched()

    assert drive(solver(), matrix) is None


def test_planning_uses_up_no_folds(tmp_path):
    folds = ((np.arange(490) % 2 != part, np.arange(490) % 2 == part) for part in (0, 1))
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=(tuple(map(np.flatnonzero, fold)) for fold in folds))
    assert search.fit(to_zarr(tmp_path / "x.zarr", X, CHUNKS), X[:, 0]).n_splits_ == 2


def test_a_disk_limit_must_be_a_size(tmp_path):
    with dask.config.set({"dml.disk-limit": "plenty"}), pytest.raises(ValueError, match=r"dml\.disk-limit"):
        clone(KRYLOV).fit(to_zarr(tmp_path / "x.zarr", X, CHUNKS))


LARGE = """
import sys, dask
from dml.decomposition import PCA
with dask.config.set({"dml.memory-limit": "500MB", "dml.scratch": sys.argv[2]}):
    report = PCA(2, svd_solver="randomized", random_state=0).fit(sys.argv[1]).report_
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(report.passes, report.bytes_read - report.bytes_from_copy, int(peak.split()[1]) * 1024)
"""


@slow
def test_a_copy_larger_than_the_limit_keeps_to_it(tmp_path):
    chunk = RANDOM.standard_normal((1000, 2000), "float32")
    chunk[:, :2] *= 100
    path = to_zarr(tmp_path / "x.zarr", chunk, chunk.shape, compressors=None)
    zarr.open_array(path).resize((110_000, 2000))
    for number in range(1, 110):
        (path / f"c/{number}").mkdir()
        os.link(path / "c/0/0", path / f"c/{number}/0")
    with serving(tmp_path) as site:
        printed = subprocess.check_output([sys.executable, "-c", LARGE, f"{site.url}/x.zarr", tmp_path])
    passes, from_store, peak = map(int, printed.split())
    assert passes > 1
    assert (from_store, len(site.chunk_requests())) == (110 * chunk.nbytes, 110)
    assert peak < 800e6
