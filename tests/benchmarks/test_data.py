"""The generated data is what docs/benchmarks.md says it is, and the references are right."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import data, reference
from benchmarks.stores import load


def small(dataset, shape, chunks, folder):
    return replace(dataset, shape=shape, chunk_lengths=chunks).store(folder)


@pytest.fixture
def one_chunk_a_tile(monkeypatch):
    monkeypatch.setattr(data, "TILE_BYTES", 1)


def test_low_rank_tiles_share_their_factors(one_chunk_a_tile, tmp_path):
    X = load(small(data.SQUARE, (2200, 300), (700, 170), tmp_path).X)
    variances = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    np.testing.assert_allclose(variances[:3], 300 * np.arange(1, 4) ** -1.4, rtol=0.3)
    assert variances[data.RANK :].max() < 0.5
    assert 0.2 < variances[data.RANK :].mean() < 0.25


def test_wide_columns_come_in_groups_and_explain_the_target(one_chunk_a_tile, tmp_path):
    store = small(data.WIDE, (2000, 100), (1000, 30), tmp_path)
    X, y, coef = load(store.X), load(store.y), np.load(store.folder / "coef.npy")
    expected = (np.kron(np.eye(5), np.ones((20, 20))) + np.eye(100)) / 2
    np.testing.assert_allclose(np.corrcoef(X.T), expected, atol=0.11)
    assert np.count_nonzero(coef) == 50
    assert np.std(y - X @ coef) == pytest.approx(1, abs=0.06)


def test_sparse_counts_fill_eight_percent(tmp_path):
    X = load(small(data.SPARSE, (500, 2000), (200, None), tmp_path).X)
    X.check_format(full_check=True)
    assert X.nnz / 1e6 == pytest.approx(0.0825, abs=0.005)
    np.testing.assert_allclose(np.expm1(X.data), np.expm1(X.data).round(), atol=1e-4)


def test_forest_classes_are_balanced(tmp_path):
    assert load(small(data.FOREST, (4000, 50), (1500, 50), tmp_path).y).mean() == pytest.approx(0.5, abs=0.05)


def test_a_store_is_reused_only_once_it_is_whole(tmp_path):
    def interrupted(dataset, folder):
        (folder / "X.zarr").mkdir()
        raise InterruptedError

    whole = replace(data.SQUARE, shape=(10, 10))
    broken = replace(whole, write=interrupted)
    with pytest.raises(InterruptedError):
        broken.store(tmp_path)
    assert not list(tmp_path.iterdir())
    assert whole.store(tmp_path) == broken.store(tmp_path)


@pytest.mark.parametrize("largest_gram", [0, 4096])
@pytest.mark.parametrize("shape", [(400, 150), (150, 400)])
def test_reference_variances_match_an_svd(shape, largest_gram, tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "LARGEST_GRAM", largest_gram)
    monkeypatch.setattr(reference, "READ_BYTES", 150_000)
    monkeypatch.setattr(reference, "SLAB_BYTES", 100_000)
    store = small(data.SQUARE, shape, (130, 130), tmp_path)
    X = load(store.X).astype("f8")
    expected = np.linalg.svdvals(X - X.mean(axis=0))[:5] ** 2 / (len(X) - 1)
    np.testing.assert_allclose(reference.principal_variances(store.X, 5), expected, rtol=1e-9)
