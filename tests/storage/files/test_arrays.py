from pathlib import Path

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


def test_a_virtual_dataset_names_its_lost_source(read):
    Path("data").mkdir()
    layout = h5py.VirtualLayout((4, 2), "f8")
    for part in range(2):
        with h5py.File(f"data/part{part}.h5", "w") as file:
            file["x"] = np.full((2, 2), part + 1.0)
        layout[2 * part : 2 * part + 2] = h5py.VirtualSource(f"part{part}.h5", "x", (2, 2))
    with h5py.File("data/all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert read("data/all.h5")[0][:, 0].tolist() == [1, 1, 2, 2]
    opened = dml.open("data/all.h5")
    with h5py.File("data/part1.h5", "a") as file:
        file.move("x", "renamed")
    with pytest.raises(FileNotFoundError, match=r"/x has lost its source 'x' in part1\.h5"):
        opened.to_dask().compute()
    Path("data/part0.h5").unlink()
    with pytest.raises(FileNotFoundError, match=r"part0\.h5"):
        dml.open("data/all.h5")
    with h5py.File("data/all.h5") as file, pytest.raises(FileNotFoundError, match=r"part0\.h5"):
        dml.open(file["x"])
