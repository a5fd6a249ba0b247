import dask
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dml


@pytest.mark.parametrize(("order", "dtype"), [("C", ">f4"), ("F", "int16")])
def test_npy(order, dtype, read):
    values = np.arange(24_000).reshape(400, 6, 10).astype(dtype, order)
    np.save("a.npy", values)
    with dask.config.set({"dml.memory-limit": "300kB"}):
        dml.convert("a.npy", "a.zarr")
    assert_array_equal(read("a.zarr")[0], values.reshape(400, 60))


def test_pickles_are_not_loaded():
    np.save("a.npy", np.array([{}]))
    with pytest.raises(ValueError, match="not a plain array"):
        dml.open("a.npy")


def test_hdf5_with_scales_and_packing(read):
    with h5py.File("a.h5", "w") as file:
        data = file.create_dataset("run/t", data=np.int16([[2, -1], [4, 6], [8, 0]]), chunks=(2, 1))
        data.attrs.update(_FillValue=np.int16(-1), scale_factor=0.5)
        file["site"] = ["north", "south"]
        file["site"].make_scale()
        data.dims[1].attach_scale(file["site"])
    values, *names = read("a.h5")
    assert_array_equal(values, [[1, np.nan], [2, 3], [4, 0]])
    assert names == [None, ["north", "south"]]
    with h5py.File("a.h5", "a") as file:
        file["other"] = np.eye(2)
    with pytest.raises(ValueError, match="'other', 'run/t'"):
        dml.open("a.h5")
    assert dml.open("a.h5/run/t", rows="site").shape == (2, 3)
