import numpy as np
import pytest

import dml
from dml._kernels.landmarks import draw_landmarks, draw_rows
from dml.engine.drive import drive
from dml.engine.sample import ALL_ROWS, Weights
from dml.engine.solver import together
from dml.numerics.arrays import as_dense
from tests.support import as_storage

X = np.random.default_rng(0).normal(size=(900, 6))


@pytest.mark.parametrize(("kind", "chunks"), [("zarr3", (170, 4)), ("dask-csr", (400, 6)), ("csc", (900, 6))])
def test_equal_draws_are_one_whatever_the_chunks(kind, chunks, tmp_path):
    matrix = dml.open(as_storage(kind, X, chunks, tmp_path))
    first, second = drive(together(draw_landmarks(matrix, ALL_ROWS, 600, 3) for _ in range(2)), matrix)
    assert first is second
    np.testing.assert_array_equal(first.rows[first.order], np.random.RandomState(3).permutation(900)[:600])
    np.testing.assert_array_equal(as_dense(first.values), X[first.rows])


@pytest.mark.parametrize("most", [1, 3])
def test_rows_without_weight_do_not_exist(most):
    weights = np.random.default_rng(0).integers(0, most + 1, 900)
    present = np.flatnonzero(weights)
    matrix = dml.open(np.where(weights[:, None] > 0, X, np.nan))
    found = drive(draw_landmarks(matrix, Weights(weights), 50, 1), matrix)
    alone = draw_rows(len(present), Weights(weights[present]), 50, 1)
    np.testing.assert_array_equal(found.rows, np.sort(present[alone]))
    with pytest.raises(ValueError, match=f"NaN at row {np.argmin(weights)},"):
        drive(draw_landmarks(matrix, ALL_ROWS, 1, 1), matrix)


def test_chances_follow_the_weights():
    rows = draw_rows(100_000, Weights(np.tile([1.0, 9.0], 50_000)), 1000, 0)
    assert (rows % 2).mean() == pytest.approx(0.9, abs=0.03)
    assert len(set(draw_rows(10**10, ALL_ROWS, 1000, 0))) == 1000
