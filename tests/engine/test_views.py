"""Selections and stacks against NumPy: their values, the chunks that they read, and their memory."""

import tracemalloc

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.decomposition import PCA
from dml.engine.budget import Budget
from dml.engine.drive import in_memory
from dml.engine.passes import computed, rechunk, reorder
from dml.engine.passes.staging import Staging
from dml.linear_model import Ridge
from dml.numerics.arrays import as_dense
from dml.storage import memory
from dml.storage.derived import stacked, taken_rows
from dml.transforms.columns import select_columns
from dml.transforms.product import Product
from dml.transforms.rescale import NormaliseRows, ScaleColumns
from tests.storage.reading import read
from tests.support import STORAGE_KINDS, as_storage, counted, to_zarr
from tests.support.faults import resume, slow

KINDS = [kind for kind in STORAGE_KINDS if kind != "pandas"]


@pytest.fixture
def tiny(monkeypatch):
    """Small matrices take the routes of large ones."""
    monkeypatch.setattr(memory, "TILE_BYTES", 300)
    monkeypatch.setattr(taken_rows, "_BATCH_BYTES", 400)
    monkeypatch.setattr(stacked, "_JOINED_BYTES", 300)
    monkeypatch.setattr(computed, "_PIECE_BYTES", 400)
    monkeypatch.setattr(reorder, "tile_cells", lambda *_: 60)


def stored(rng, shape, tmp_path):
    values = (rng.integers(-9, 10, shape) * (rng.random(shape) < 0.6)).astype(rng.choice(["i2", "f4", "f8"]))
    chunks = tuple(int(rng.integers(length // 4 + 1, length + 1)) for length in shape)
    return dml.open(as_storage(rng.choice(KINDS), values, chunks, tmp_path)), values


def some(rng, length):
    mask = rng.random(length) < 0.6
    mask[rng.integers(length)] = True
    start = int(rng.integers(length // 2 + 1))
    keys = mask, rng.permutation(length), rng.integers(-length, length, length + 3), slice(start, None, 2)
    return (*keys, slice(None, None, -1), slice(start, None), slice(None))[rng.integers(7)]


def step(rng, X, values, tmp_path):
    choice, width = rng.integers(9), values.shape[1]
    if choice < 3:
        rows, columns = (some(rng, length) for length in values.shape)
        return X[rows, columns], values[rows][:, columns]
    if choice < 5:
        axis, shape = int(rng.integers(2)), list(values.shape)
        shape[axis] = int(rng.integers(1, 12))
        parts = [(X, values), stored(rng, tuple(shape), tmp_path)][:: rng.choice([-1, 1])]
        return dml.concat([part for part, _ in parts], axis), np.concatenate([own for _, own in parts], axis)
    if choice == 5:
        return dml.open(X, transpose=True), values.T
    if choice == 6:
        right = rng.integers(-2, 3, (width, 4)).astype(float)
        return X.then(Product(right)), values @ right
    if choice == 7:
        columns = np.arange(width)[some(rng, width)]
        return select_columns(X, columns), values[:, columns]
    factors = rng.integers(1, 3, width).astype(float)
    return X.then(ScaleColumns(None, 1 / factors)), values * factors


@pytest.mark.parametrize("seed", [*range(24), *(pytest.param(seed, marks=slow) for seed in range(24, 80))])
def test_any_chain_of_views(seed, tiny, tmp_path):
    rng = np.random.default_rng(seed)
    X, values = stored(rng, (int(rng.integers(15, 40)), int(rng.integers(4, 14))), tmp_path)
    for _ in range(rng.integers(2, 6)):
        X, values = step(rng, X, values, tmp_path)
    with dask.config.set({"dml.scratch": str(tmp_path / "scratch")}):
        # Whole numbers, so every route is exact.
        assert_array_equal(as_dense(in_memory(X)), values)
        assert not list((tmp_path / "scratch").glob("*"))
        assert_array_equal(as_dense(X.to_dask().compute()), values)
        assert_array_equal(read(computed.as_source(X.view)), values)
        dml.write(X, tmp_path / "out.zarr")
    assert_array_equal(as_dense(in_memory(dml.open(tmp_path / "out.zarr"))), values)


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr", "csc"])
def test_a_step_of_whole_rows_is_selected(kind, tiny, tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 9))
    X = dml.open(as_storage(kind, values, (6, 4), tmp_path)).then(NormaliseRows("l2"))[::-2, 1:]
    expected = values / np.linalg.norm(values, axis=1, keepdims=True)
    assert_allclose(as_dense(in_memory(X)), expected[::-2, 1:])
    assert sp.issparse(in_memory(X)) == (kind != "zarr3")


VALUES = np.random.default_rng(0).normal(size=(240, 8))
SHUFFLED = np.random.default_rng(1).permutation(240)


@pytest.mark.parametrize(
    ("rows", "passes"),
    [(np.r_[25:70], 1), (np.r_[239:-1:-1], 1), ([61, 3, 62], 1), (SHUFFLED, 2), (SHUFFLED // 2, 2)],
)
def test_each_needed_chunk_is_read_once(rows, passes, tiny, tmp_path):
    array, reads = counted(to_zarr(tmp_path / "X.zarr", VALUES, (20, 4)))
    X, y = dml.open(array)[rows, [6, 5]], VALUES[rows, 0]
    plan = dml.plan(Ridge(), X, y)
    assert not reads
    model = Ridge().fit(X, y)
    needed = {f"c/{row // 20}/1": 1 for row in rows}
    assert reads == needed
    assert model.report_.passes == plan.passes == passes
    assert model.report_.bytes_read == 20 * 4 * 8 * len(needed) + (passes - 1) * len(rows) * 2 * 8
    assert_allclose(model.coef_, Ridge().fit(VALUES[rows][:, [6, 5]], y).coef_)
    for use in (lambda: model.predict(X).compute(), lambda: dml.write(X, tmp_path / "out.zarr")):
        reads.clear()
        use()
        assert reads == needed


def test_a_long_shuffle_takes_rounds_with_fewer_files(tiny, tmp_path, monkeypatch):
    X = dml.open(to_zarr(tmp_path / "X.zarr", VALUES, (7, 8)))[SHUFFLED]

    def files():
        staging = Staging(Budget.here())
        staging.prepared(X.source)
        return [len(copy.edges[0]) - 1 for copy in staging.unfilled]

    monkeypatch.setattr(reorder, "tile_cells", lambda *_: 112)
    (direct,) = files()
    monkeypatch.setattr(rechunk, "_MANY_PIECES", 10)
    assert len(files()) == 2
    assert max(files()) < direct
    assert_array_equal(in_memory(X), VALUES[SHUFFLED])


@pytest.mark.parametrize(("chunks", "passes"), [((10, 3), 1), ((240, 1), 2)])
def test_parts_with_other_chunks_are_read_once(chunks, passes, tiny, tmp_path):
    first, reads = counted(to_zarr(tmp_path / "a.zarr", VALUES[:, :5], (20, 5)))
    second, more_reads = counted(to_zarr(tmp_path / "b.zarr", VALUES[:, 5:], chunks))
    X, y = dml.concat([first, second, VALUES[:, 0] ** 2], axis=1), VALUES[:, 1] ** 3
    model = Ridge().fit(X, y)
    assert set(reads.values()) == set(more_reads.values()) == {1}
    assert model.report_.passes == dml.plan(Ridge(), X, y).passes == passes
    assert_allclose(model.coef_, Ridge().fit(np.c_[VALUES, VALUES[:, 0] ** 2], y).coef_)


@slow
@pytest.mark.parametrize("case", ["shuffled", "thin", "crossed"])
def test_memory_stays_under_the_limit(case, tmp_path):
    rng, limit = np.random.default_rng(0), 12_000_000
    values = rng.integers(0, 9, (40_000, 100)).astype(float)
    path, order = to_zarr(tmp_path / "X.zarr", values, (500, 100), compressors=None), rng.permutation(40_000)
    if case == "crossed":
        other = to_zarr(tmp_path / "other.zarr", values[:, :60], (40_000, 1), compressors=None)
        X, expected = dml.concat([path, other], axis=1), np.c_[values, values[:, :60]]
    else:
        rows = order if case == "shuffled" else np.sort(order[:500])
        X, expected = dml.open(path if case == "shuffled" else dask.array.from_zarr(path))[rows], values[rows]
    y, model = expected[:, 0] - expected[:, 70], Ridge(1e3)
    truth = Ridge(1e3).fit(expected, y).coef_
    with dask.config.set({"dml.memory-limit": limit}):
        plan = dml.plan(model, X, y)
        tracemalloc.start()
        try:
            model.fit(X, y)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert max(peak, plan.memory) <= limit
    assert_allclose(model.coef_, truth, atol=1e-9)


def composed(tmp_path):
    paths = [
        to_zarr(tmp_path / f"{n}.zarr", part, (25, 8 - 3 * n)) for n, part in enumerate(np.split(VALUES, 2))
    ]
    scaled = dml.open(paths[1]).then(ScaleColumns(None, np.full(8, 0.5)))
    return dml.concat([paths[0], scaled])[SHUFFLED][10:, 1:], np.r_[VALUES[:120], 2 * VALUES[120:]][SHUFFLED][
        10:, 1:
    ]


@slow
def test_views_on_a_cluster(client, tiny, tmp_path):
    X, values = composed(tmp_path)
    with dask.config.set({"dml.scratch": str(tmp_path)}):
        scores = PCA(2).fit(X).transform(X).compute()
    assert_allclose(scores, PCA(2).fit_transform(values), atol=1e-9)


def test_a_fit_of_views_resumes(tiny, tmp_path):
    X, values = composed(tmp_path)
    _, model, share = resume(lambda: Ridge().fit(X, values[:, 0] ** 2), tmp_path / "checkpoint")
    assert_allclose(model.coef_, Ridge().fit(values, values[:, 0] ** 2).coef_)
    assert share < 0.6
