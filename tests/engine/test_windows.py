"""Requests for windows of rows and columns, whose edges fall anywhere among the tiles."""

from dataclasses import dataclass

import dask
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import dml
from dml.engine.checkpoint.record_store import CheckpointWarning
from dml.engine.collect import Collect
from dml.engine.drive import drive
from dml.engine.solver import ask, together
from dml.engine.view import Transform
from tests.support import counted, to_zarr
from tests.support.faults import finish, stop

X = np.arange(40.0 * 9).reshape(40, 9)
HEIGHT, WIDTH = 10, 3


@dataclass(frozen=True, eq=False)
class NoteRows(Transform):
    seen: set

    def apply(self, block):
        self.seen.update(range(block.rows.start, block.rows.stop))
        return block


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return to_zarr(tmp_path_factory.mktemp("windows") / "x.zarr", X, (HEIGHT, WIDTH))


def spans(length):
    ends = st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True)
    return ends.map(lambda pair: range(*sorted(pair)))


@given(st.lists(st.tuples(spans(X.shape[0]), spans(X.shape[1])), min_size=1, max_size=3))
@example([(range(9, 21), range(2, 7))])
@example([(range(10, 20), range(3, 6))])
@example([(range(2, 5), range(9)), (range(4, 38), range(9))])
def test_each_window_of_a_pass_gets_its_own_values(path, windows):
    matrix = dml.open(path)
    asking = (ask(matrix, Collect(), rows=rows, columns=columns) for rows, columns in windows)
    for (rows, columns), found in zip(windows, drive(together(asking), matrix), strict=True):
        np.testing.assert_array_equal(found, X[np.ix_(rows, columns)])


@pytest.mark.parametrize("rows", [range(9, 21), range(10, 20), range(13, 14)])
def test_nothing_outside_a_window_is_read_or_transformed(rows, path):
    (stored, reads), seen = counted(path), set()
    matrix = dml.open(stored)
    drive(ask(matrix.then(NoteRows(seen)), Collect(), rows=rows), matrix)
    assert seen == set(rows)
    assert set(reads) == {f"c/{row // HEIGHT}/{column}" for row in rows for column in range(3)}


def test_a_checkpoint_of_another_window_on_the_same_tiles_is_not_used(path, tmp_path):
    def collect(rows):
        matrix = dml.open(path)
        return lambda: drive(ask(matrix, Collect(), rows=rows), matrix, job="one job")

    with dask.config.set({"dml.checkpoint": str(tmp_path)}, num_workers=1):
        stop(collect(range(2, 38)), 10)
        assert finish(collect(range(2, 38)))[1] < 12
        stop(collect(range(2, 38)), 10)
        with pytest.warns(CheckpointWarning, match="departs from its checkpoint"):
            found, _ = finish(collect(range(5, 38)))
    np.testing.assert_array_equal(found, X[5:38])
