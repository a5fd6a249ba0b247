"""Each operation of `Block` against NumPy, for every kind of block."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from dml.numerics.arrays import as_dense
from dml.storage.block import Block, NonFiniteError, SparseBlock
from dml.storage.workspace import Workspace

X = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, -4, 0, 0], [1, 0, 0, 5], [0, 7, 0, 2]], float)


@dataclass
class Encoded:
    """Values that neither NumPy nor SciPy can read."""

    content: bytes
    shape: tuple
    dtype: np.dtype

    def copy(self):
        return Encoded(self.content, self.shape, self.dtype)


class EncodedBlock(Block):
    """The least that a new kind of block must implement."""

    @staticmethod
    def holds(values):
        return isinstance(values, Encoded)

    def dense(self, dtype=None):
        return np.asarray(np.frombuffer(self.values.content, self.values.dtype).reshape(self.shape), dtype)


KINDS = {
    "rows": np.array,
    "columns": np.asfortranarray,
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_array,
    "encoded": lambda values: Encoded(values.tobytes(), values.shape, values.dtype),
}


@pytest.fixture(params=KINDS)
def make(request):
    return lambda values: Block.of(KINDS[request.param](values), 100, 10, Workspace())


def check(block, found, expected):
    assert scipy.sparse.issparse(found) == isinstance(block, SparseBlock)
    assert_allclose(as_dense(found), expected, rtol=1e-15)


def test_layouts(make):
    block = make(X)
    for values in (block.array, block.by_rows(), block.by_columns(), block.copy().array):
        check(block, values, X)
    assert not np.shares_memory(block.stored, block.copy().stored) or isinstance(block, EncodedBlock)
    if isinstance(block, SparseBlock):
        assert (block.by_rows().format, block.by_columns().format) == ("csr", "csc")


def test_selecting_and_joining(make):
    block = make(X)
    check(block, block.take(np.array([3, 0])), X[:, [3, 0]])
    check(block, block.within(range(101, 104), range(11, 20)).array, X[1:4, 1:])
    check(block, block.scattered(np.array([4, 0, 1, 3]), 5), np.c_[X[:, 1:3], np.zeros(5), X[:, [3, 0]]])
    for axis in (0, 1):
        check(block, block.appended(make(2 * X).array, axis), np.concatenate([X, 2 * X], axis))


def test_stored_values_know_their_places(make):
    block = make(X)
    assert_array_equal(X[block.stored_positions(0), block.stored_positions(1)], block.stored)
    scaled = block.storing(block.stored * block.beside_stored(np.arange(14)))
    check(block, scaled.array, X * np.arange(10, 14))
    ones = block.indicator(block.stored > 2, np.float32)
    check(block, ones, X > 2)
    assert (ones.dtype, ones.size) == (np.float32, 3 if isinstance(block, SparseBlock) else X.size)


@pytest.mark.parametrize(("norm", "order"), [("l1", 1), ("l2", 2), ("max", np.inf)])
def test_normalised_rows(make, norm, order):
    block, lengths = make(X), np.linalg.norm(X, order, axis=1, keepdims=True)
    check(block, block.normalised_rows(norm, X.dtype).array, X / np.where(lengths > 0, lengths, 1))


@pytest.mark.parametrize("weights", [np.ones((1, 5)), np.arange(10.0).reshape(2, 5)])
def test_column_squares_do_not_overflow_the_stored_type(make, weights):
    floating = make((18 * X).astype("i1")).floating()
    assert_array_equal(floating.column_squares(weights), weights @ (18 * X) ** 2)


def test_product_and_shift(make):
    block, right, weights = make(X), np.arange(8.0).reshape(4, 2), np.array([1.0, 0, 4, 1, 9])
    assert_allclose(block.product(right, X.mean(axis=0)), (X - X.mean(axis=0)) @ right, atol=1e-13)
    shifted = block.shifted(np.ones(4), weights)
    check(block, shifted.values, (np.sqrt(weights)[:, None] * (X - 1))[weights > 0])
    assert_array_equal(shifted.squares, weights @ (X - 1) ** 2)


def test_missing_values(make):
    values, weights = np.where(X == 3, np.nan, X), np.arange(1.0, 6)
    shift, weight, sums, squares, low, high, missing = make(values).observed_sums(weights)
    assert_array_equal([weight, missing], [weights @ ~np.isnan(values), weights @ np.isnan(values)])
    assert_array_equal([low, high], [np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    deviations = np.nan_to_num(values - shift)
    assert_allclose([sums, squares], [weights @ deviations, weights @ deviations**2], atol=1e-12)
    with pytest.raises(NonFiniteError, match="row 102, column 10"):
        make(values).require_finite()


def test_unknown_values_are_refused():
    with pytest.raises(TypeError, match="No kind of block holds a list"):
        Block.of([[1.0]], 0, 0, Workspace())
