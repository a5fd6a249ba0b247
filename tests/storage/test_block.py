import numpy as np
import pytest
import scipy.sparse

from dml.storage.block import Block, NonFiniteError
from dml.storage.tiles import canonical, csr_of
from dml.storage.workspace import Workspace

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
}


def block_of(X, layout):
    return Block.of(LAYOUTS[layout](X), 100, 10, Workspace())


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1, 7])
@pytest.mark.parametrize(("dtype", "origin"), [("f4", 0.05), ("f4", 1e5), ("f8", 1e9), ("i1", 100)])
def test_product_loses_no_digits_to_the_centre(layout, width, dtype, origin):
    rng = np.random.default_rng(0)
    X = (origin + 3 * rng.standard_normal((2003, 41))).astype(dtype)
    centre, right = X.mean(axis=0, dtype="f8"), rng.standard_normal((41, width), "f4")
    found = block_of(X, layout).product(right, centre)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, (X - centre) @ right, rtol=0, atol=4e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("width", [1, 7])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("centre", [None, np.ones(9)])
def test_product_refuses_a_bad_value_whose_weights_are_zero(layout, width, bad, centre):
    X = np.ones((601, 9), "f4")
    X[600, 4] = bad
    with pytest.raises(NonFiniteError, match="row 700, column 14"):
        block_of(X, layout).product(np.zeros((9, width), "f4"), centre)


def test_values_whose_squares_overflow_are_finite_but_their_product_may_not_be():
    block = block_of(np.full((3, 5), 3e38, "f4"), "rows")
    block.require_finite()
    with pytest.raises(ValueError, match="overflows float32"):
        block.product(np.ones((5, 1), "f4"))


@pytest.mark.parametrize("place", range(1, 9))
def test_a_repeated_index_is_found_at_any_place(place, monkeypatch):
    monkeypatch.setattr("dml.storage.tiles._PIECE_ENTRIES", 3)
    indices = np.array([0, 2, 4, 6, 1, 3, 5, 7, 9])
    clean = scipy.sparse.csr_array((np.ones(9), indices.copy(), [0, 0, 4, 4, 9, 9]), shape=(5, 10))
    assert np.shares_memory(canonical(clean).data, clean.data)
    indices[place] = indices[place - 1]
    messy = scipy.sparse.csr_array((np.ones(9), indices, clean.indptr), shape=(5, 10))
    found = canonical(messy)
    assert found.nnz == 8 + (place == 4)
    assert found.has_canonical_format
    np.testing.assert_array_equal(found.toarray(), messy.toarray())


def test_dense_values_become_csr_without_their_zeros():
    X = np.random.default_rng(0).integers(0, 2, (30, 300)).astype("f4")
    X[[0, 29]], X[5] = 0, 1
    found = csr_of(X)
    found.check_format()
    assert found.nnz == X.sum()
    np.testing.assert_array_equal(found.toarray(), X)
