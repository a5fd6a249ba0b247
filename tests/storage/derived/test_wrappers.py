import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dml
from dml.storage import memory
from dml.storage.derived import taken_rows
from dml.storage.derived.taken_rows import SelectedRows
from dml.storage.derived.wrappers import Decoded, Transposed
from dml.storage.encoding import Encoding
from dml.storage.source import Reading
from tests.storage.reading import read, tiles_of
from tests.support import as_storage, counted, to_zarr

VALUES = (np.arange(120).reshape(12, 10) % 7 - 1).astype("i1")
MASKED = np.where(VALUES == -1, np.nan, VALUES).astype("f4")
ROWS = np.array([1, 2, 2, 9, 11])


@pytest.mark.parametrize("kind", ["numpy", "csr", "csc", "zarr2", "sharded", "dask", "dask-csc"])
def test_wrappers_stack_on_any_source(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "TILE_BYTES", 50)
    monkeypatch.setattr(taken_rows, "_BATCH_BYTES", 30)
    inner = dml.open(as_storage(kind, VALUES, (4, 3), tmp_path)).source
    source = Decoded(Transposed(SelectedRows(Decoded(inner, Encoding((-1,))), ROWS)), Encoding((5,)))
    expected = np.where(MASKED == 5, np.nan, MASKED)[ROWS].T
    assert_array_equal(read(source), expected, strict=True)
    assert source.locations() == inner.locations()
    for axis in (0, 1):
        panels = source.in_panels(axis)
        assert panels is source.in_panels(axis)
        assert len(panels.edges[1 - axis]) == 2 if inner.in_memory else panels is source
        assert_array_equal(read(panels), expected)
    assert_array_equal(read(inner), VALUES)


def test_tiles_with_no_selected_row_are_not_read(tmp_path):
    array, reads = counted(to_zarr(tmp_path, VALUES, (4, 10)))
    source = SelectedRows(dml.open(array).source, ROWS)
    assert_array_equal(np.vstack(source.load(tiles_of(source), Reading())), VALUES[ROWS])
    assert reads == {"c/0/0": 1, "c/2/0": 1}
