import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import dml
from dml.base.inputs import in_memory
from dml.preprocessing import StandardScaler


def test_a_dense_result_is_allocated_once():
    X = np.random.default_rng(0).random((100_000, 100), "f4")
    scaler = StandardScaler().fit(X[:100])
    tracemalloc.start()
    try:
        scaled = scaler.transform(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.05 * X.nbytes
    np.testing.assert_allclose(scaled, (X - scaler.mean_) / scaler.scale_, atol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize("shape", [(60, 7), (7, 60)])
@pytest.mark.parametrize("tile_bytes", [500, 10**6])
def test_a_result_shares_no_memory_with_the_input(kind, shape, tile_bytes, monkeypatch):
    monkeypatch.setattr("dml.storage.memory.TILE_BYTES", tile_bytes)
    dense = np.random.default_rng(0).random(shape)
    X = kind(dense.copy())
    found = in_memory(dml.open(X))
    if scipy.sparse.issparse(X):
        X.data[:], X.indices[:] = 0, 0
        found = found.toarray()
    else:
        X[:] = 0
    np.testing.assert_array_equal(found, dense)
