import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dml

STORED = np.array([[-120, -3, 0, 7], [8, 100, 101, 120]])
VARIABLES = {
    "unwritten_float": ("f4", {}),
    "unwritten_short": ("i2", {}),
    "unwritten_byte": ("i1", {}),
    "range": ("f4", {"valid_range": np.float32([-3, 100]), "valid_max": np.float32(0)}),
    "least": ("f8", {"valid_min": 0.0, "_FillValue": 7.0}),
    "packed": (
        "i2",
        {"valid_range": np.int16([-3, 100]), "scale_factor": np.float32(0.1), "add_offset": 273.15},
    ),
    "packed_single": ("i2", {"valid_max": np.int16(7), "scale_factor": np.float32(0.1), "_FillValue": -3}),
    "falling": ("i4", {"valid_min": np.int32(8), "scale_factor": -0.3, "missing_value": np.int32(100)}),
    "unsigned": ("i1", {"_Unsigned": "true", "valid_range": np.int8([7, -100])}),
    "not_in_stored_units": ("i2", {"valid_max": 0.5, "scale_factor": 0.01}),
}


def write(path, kind):
    """The last row is never written."""
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.createDimension("time", 3)
        file.createDimension("cell", 4)
        for name, (dtype, attributes) in VARIABLES.items():
            variable = file.createVariable(
                name, dtype, ("time", "cell"), fill_value=attributes.get("_FillValue")
            )
            variable.setncatts({key: value for key, value in attributes.items() if key != "_FillValue"})
            variable.set_auto_maskandscale(False)
            variable[:2] = STORED
        if kind == "NETCDF4":
            file.createVariable("note", str, ("cell",))[:] = np.array(list("abcd"), object)


def values(source, **options):
    return dml.open(source, **options).to_dask().compute()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "kind"), [("t.nc", "NETCDF3_CLASSIC"), ("t.nc", "NETCDF4"), ("t.h5", "NETCDF4")]
)
def test_missing_values_are_those_of_netcdf4(tmp_path, name, kind):
    write(path := tmp_path / name, kind)
    with netCDF4.Dataset(path) as file:
        expected = {name: file[name][:].astype(float).filled(np.nan) for name in VARIABLES}
    for name, reference in expected.items():
        assert_allclose(values(path, array=name), reference, rtol=1e-6, err_msg=name)
    for options in [{}, {"mask_and_scale": False}] * (path.suffix == ".nc"):
        with xr.open_dataset(path, **options) as dataset:
            for name, reference in expected.items():
                assert_allclose(values(dataset[name]), reference, rtol=1e-6, err_msg=name)


def test_limits_do_not_outlive_arithmetic(tmp_path):
    write(tmp_path / "t.nc", "NETCDF4")
    with xr.open_dataset(tmp_path / "t.nc") as dataset, xr.set_options(keep_attrs=True):
        assert_array_equal(values(dataset["range"][:2] + 1000), STORED + 1000)


def test_an_open_dataset_is_decoded_like_its_path(tmp_path):
    write(path := tmp_path / "t.h5", "NETCDF4")
    with h5py.File(path) as file:
        found = values(file["packed"], rows="cell", missing_value=7)
    assert_array_equal(found, values(path, array="packed", rows="cell", missing_value=7))
    assert np.isnan(found).sum() == 8
