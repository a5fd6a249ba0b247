import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import dml
from dml.storage import memory
from dml.storage.memory import MemorySource
from dml.storage.source import Reading
from tests.storage.reading import read, tiles_of

VALUES = np.arange(240.0).reshape(20, 12) % 5


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(memory, "TILE_BYTES", 500)


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        np.asfortranarray,
        lambda values: values.astype(">i4"),
        lambda values: np.asfortranarray(values.reshape(20, 3, 4)),
        lambda values: np.frombuffer(b"\0" + values.tobytes(), offset=1).reshape(values.shape),
        np.ma.array,
        np.ndarray.tolist,
        lambda values: values.astype(object),
        *(sp.csr_matrix, sp.csc_array, sp.coo_array, sp.lil_matrix, sp.dok_array, sp.bsr_array, sp.dia_array),
        pd.DataFrame,
    ],
)
def test_panels_along_either_axis(make):
    source = dml.open(make(VALUES)).source
    assert source.in_memory
    for axis in (0, 1):
        panels = source.in_panels(axis)
        assert panels is source.in_panels(axis)
        assert len(panels.edges[axis]) > 2
        assert len(panels.edges[1 - axis]) == 2
        assert_array_equal(read(panels), VALUES)


def test_tiles_are_views(tmp_path):
    np.save(tmp_path / "x.npy", VALUES)
    mapped, sparse = np.load(tmp_path / "x.npy", mmap_mode="r"), sp.csr_array(VALUES)
    for source in (MemorySource(mapped), MemorySource(mapped).in_panels(1)):
        assert all(np.shares_memory(tile, mapped) for tile in source.load(tiles_of(source), Reading()))
    assert np.shares_memory(MemorySource(sparse).load([(1, 0)], Reading())[0].data, sparse.data)


def test_masked_cells_are_nan():
    masked = np.ma.masked_equal(VALUES.astype("i2"), 3)
    assert_array_equal(
        read(dml.open(masked)), np.where(VALUES == 3, np.nan, VALUES).astype("f4"), strict=True
    )
    assert_array_equal(masked.data, VALUES)


def test_duplicate_and_unsorted_entries_are_mended_on_a_copy():
    matrix = sp.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 4]), shape=(2, 3))
    assert read(dml.open(matrix)).tolist() == [[2, 0, 4], [0, 4, 0]]
    assert matrix.indices.tolist() == [2, 0, 2, 1]
    assert matrix.data.tolist() == [1, 2, 3, 4]


def test_frames_with_missing_values():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int8"),
            "flag": pd.array([None, True], "boolean"),
            "arrow": pd.array([None, 2], "float32[pyarrow]"),
            "level": pd.Categorical([None, 5]),
            "boxed": np.array([1.5, None], object),
            "sparse": pd.arrays.SparseArray([np.nan, 7]),
            "plain": [True, False],
        }
    )
    nan = np.nan
    assert_array_equal(read(dml.open(frame)), [[1, nan, nan, nan, 1.5, nan, 1], [nan, 1, 2, 5, nan, 7, 0]])
    assert dml.open(frame[["count", "arrow"]]).dtype == "f4"


def test_a_sparse_frame_stays_sparse():
    source = dml.open(pd.DataFrame(VALUES).astype(pd.SparseDtype(float, 0))).source
    assert source.density == 0.8
    assert_array_equal(read(source), VALUES)


@pytest.mark.parametrize(
    "column",
    [["1", "2"], np.array([1, "b"], object), pd.Categorical(["a", "b"]), pd.date_range("2000", periods=2)],
)
def test_columns_that_are_not_numbers_are_refused_by_name(column):
    with pytest.raises(ValueError, match="do not hold numbers: 'odd'"):
        dml.open(pd.DataFrame({"fine": [1, 2], "odd": column}))
