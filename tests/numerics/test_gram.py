import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from dml.numerics import gram
from dml.numerics.summaries import Gram


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("density", [0, 0.02, 1])
def test_sparse_products_add_up_over_slabs(monkeypatch, layout, density):
    monkeypatch.setattr(gram, "_SLAB_ENTRIES", 1)
    values = sp.random_array((300, 70), density=density, format=layout, dtype="f4", rng=0)
    dense = values.toarray().astype(np.float64)
    total = Gram().add(Gram().add(None, values[:200], 0), values[200:], 200)
    assert_allclose(total, dense.T @ dense, rtol=1e-12)
