import os

import dask.array as da
import numpy as np
import pytest

import dml
from dml.engine.collect import Collect
from dml.engine.drive import drive
from dml.engine.lockstep.admission import catching
from dml.engine.requests.calls import Calls
from dml.engine.requests.spill import spilled
from dml.engine.solver import ask
from dml.storage.scratch.folder import ScratchFolder

VALUES = np.arange(60.0).reshape(10, 6)


def asking(request):
    return (yield [request])[0]


def test_calls_keep_their_order_and_run_where_the_matrix_is_read(client):
    def run(X, **options):
        calls = Calls(dml.open(X), lambda item, _: (item, os.getpid()), range(6), 2, **options)
        items, processes = zip(*drive(asking(calls), calls.matrix), strict=True)
        assert items == tuple(range(6))
        return set(processes)

    assert os.getpid() not in run(da.from_array(VALUES))
    assert run(VALUES) == run(da.from_array(VALUES), here=True) == {os.getpid()}


@pytest.mark.parametrize("wrap", [iter, catching])
def test_an_error_in_a_call_is_raised(wrap):
    matrix = dml.open(VALUES)
    with pytest.raises(ZeroDivisionError):
        drive(wrap(asking(Calls(matrix, lambda item, _: 1 / item, [1, 0], 2))), matrix)


def test_a_spilled_matrix_has_the_same_values(tmp_path):
    matrix, folder = dml.open(da.from_array(VALUES, chunks=(4, 5))), ScratchFolder(str(tmp_path))
    copy = drive(spilled(matrix, folder), matrix)
    np.testing.assert_array_equal(drive(ask(copy, Collect()), copy), VALUES)
