import numpy as np
import pytest

import dml
from dml._kernels.priorities import FindPriorities
from dml.engine.drive import drive
from dml.engine.sample import Weights
from dml.engine.solver import ask
from dml.numerics.hashing import random_uniform
from tests.support import to_zarr
from tests.support.faults import one_tile_a_region


@pytest.mark.parametrize("chunk", [70, 3000])
def test_a_draw_in_pieces_is_that_of_all_the_rows_and_stands_for_them(chunk, tmp_path):
    rng = np.random.default_rng(0)
    squares, weights = rng.lognormal(0, 3, 3000) * (rng.random(3000) < 0.5), rng.integers(0, 4, 3000) * 1.0
    matrix = dml.open(to_zarr(tmp_path / "x", squares[:, None], (chunk, 1)))
    with one_tile_a_region():
        found = drive(ask(matrix, FindPriorities(Weights(weights), 400, 5)), matrix)
    needs = weights * np.maximum(squares / np.average(squares, weights=weights), 1)
    expected, draw = np.argsort(-needs / (1 - random_uniform(5, np.arange(3000)))), found.draw(400)
    assert len(found.rows) <= 2 * 401
    np.testing.assert_array_equal(draw.rows, expected[:400])
    assert draw.weights @ squares[draw.rows] == pytest.approx(weights @ squares, rel=0.05)
    assert draw.weights.sum() == pytest.approx(weights.sum(), rel=0.15)
    np.testing.assert_array_equal(found.added_to(expected[-2:]), np.sort([*expected[-2:], *expected[:398]]))
