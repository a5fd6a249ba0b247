import numpy as np
import pytest
import sklearn.model_selection

import dml
from dml.model_selection import train_test_split
from tests.support import counted, to_zarr


def test_lazy_parts_hold_scikit_learns_rows_with_their_names(classes, tmp_path):
    X, y = classes
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (40, 3)))
    named, labels = dml.open(stored, row_names=list(map(str, range(150)))), tmp_path / "y.zarr"
    dml.write(y, labels)
    parts = train_test_split(named, labels, list(range(150)), stratify=labels, random_state=0)
    assert not reads
    expected = sklearn.model_selection.train_test_split(np.arange(150), stratify=y, random_state=0)
    for matrix, targets, numbers, rows in zip(parts[:2], parts[2:4], parts[4:], expected, strict=True):
        assert numbers == sorted(rows) == list(map(int, matrix.row_names))
        np.testing.assert_array_equal(matrix.to_dask(), X[numbers])
        assert targets.tolist() == y[numbers].tolist()


def test_arrays_in_memory_get_scikit_learns_rows_in_stored_order(classes):
    expected = sklearn.model_selection.train_test_split(np.arange(150), random_state=1)
    parts = iter(train_test_split(*classes, random_state=1))
    for array in classes:
        for rows in expected:
            np.testing.assert_array_equal(next(parts), array[np.sort(rows)])


def test_unequal_lengths_are_refused(classes):
    with pytest.raises(ValueError, match="X has 150 rows, but array 2 has 149"):
        train_test_split(dml.open(classes[0]), classes[1][1:])
