"""Stores that xarray wrote: labels and CF packing, against xarray's own reading."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import dml
from tests.storage.reading import read
from tests.support import CountingStore

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")

VALUES = np.arange(24.0).reshape(4, 2, 3)
VALUES[1, 1, 1] = np.nan
DAYS = ["2000-01-01", "2000-01-02", "2000-01-03", "2000-01-04"]
FIELD = xr.DataArray(
    VALUES,
    dims=("time", "lat", "site"),
    coords={"time": pd.to_datetime(DAYS), "lat": [-1.5, 2.5], "site": ["a", "é", "c"]},
    name="heat",
).assign_coords(area=(("lat", "site"), np.ones((2, 3))))


@pytest.fixture(params=[2, 3])
def write(request, tmp_path):
    def write(**encoding):
        FIELD.to_zarr(tmp_path / "g", zarr_format=request.param, encoding={"heat": encoding})
        return tmp_path / "g"

    return write


def test_dimensions_are_labelled_alike_from_every_entry(write):
    path = write(chunks=(3, 1, 2))
    for source in (path, path / "heat", FIELD, xr.open_zarr(path), xr.open_zarr(path, chunks=None).heat):
        matrix = dml.open(source)
        assert_array_equal(read(matrix), VALUES.reshape(4, 6))
        assert matrix.row_names.tolist() == DAYS
        assert matrix.feature_names[[0, 4]].tolist() == ["lat=-1.5, site=a", "lat=2.5, site=é"]
        by_site = dml.open(source, rows="site")
        assert_array_equal(read(by_site), VALUES.reshape(8, 3).T)
        assert by_site.row_names.tolist() == ["a", "é", "c"]
        with pytest.raises(ValueError, match=r"no dimension named 'depth'.*'time', 'lat', 'site'"):
            dml.open(source, rows="depth")


@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -32768},
        {"dtype": "f4", "_FillValue": 1e20},
        {"dtype": "i1", "_FillValue": -1},
        {"dtype": "f8", "missing_value": -999.0, "_FillValue": None},
        {"dtype": "i1", "_Unsigned": "true", "scale_factor": 0.125, "_FillValue": -1},
    ],
)
def test_packed_values_are_decoded(write, encoding):
    path = write(**encoding)
    assert not np.isnan(zarr.open_array(path / "heat")[...]).any()
    assert_array_equal(xr.open_zarr(path).heat, VALUES)
    for source in (path, xr.open_zarr(path, mask_and_scale=False).heat):
        assert_array_equal(read(dml.open(source)), VALUES.reshape(4, 6))


def test_a_plain_v2_arrays_zeros_are_zeros(tmp_path):
    zarr.create_array(tmp_path, data=np.eye(3), zarr_format=2, fill_value=0)
    assert_array_equal(read(dml.open(tmp_path)), np.eye(3))


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_a_v2_fill_of_zero_beside_dimension_names_gets_a_question(dtype, tmp_path):
    values, gappy = np.eye(2, dtype=dtype), np.where(np.eye(2), 1, np.nan)
    array = zarr.create_array(
        tmp_path, data=values, zarr_format=2, attributes={"_ARRAY_DIMENSIONS": ["a", "b"]}
    )
    question = r"fill value is 0.*missing_value=0.*missing_value=\[\]"
    with pytest.raises(ValueError, match=question):
        read(dml.open(tmp_path))
    for answer, expected in ((0, gappy), ([], values), (np.nan, values), (-1, values)):
        assert_array_equal(read(dml.open(tmp_path, missing_value=answer)), expected)
    array.attrs["scale_factor"] = 0.5
    with pytest.raises(ValueError, match=question):
        read(dml.open(tmp_path))
    assert_array_equal(read(dml.open(tmp_path, missing_value=0)), gappy / 2)
    array[:] = values + 1
    assert_array_equal(read(dml.open(tmp_path)), (values + 1) / 2)


def test_a_data_array_opened_without_dask_stays_lazy(write):
    path = write(chunks=(2, 2, 3))
    data = xr.open_zarr(path, chunks=None).heat
    source = dml.open(data).source
    assert not source.in_memory
    assert source.edges[0].tolist() == [0, 2, 4]
    assert source.locations() == {str(path / "heat")}
    assert dml.open(data.load()).source.in_memory


@pytest.fixture
def named(tmp_path):
    group = zarr.create_group(tmp_path)
    mark = {"dml": {"format": 1}}
    group.create_array("X", data=np.ones((4, 2)), dimension_names=("row", "feature"), attributes=mark)
    group.create_array("row", shape=(4,), chunks=(2,), dtype=str, dimension_names=("row",))[:] = list("wxyz")
    return group


def test_names_load_on_first_use(named):
    store = CountingStore(named.store)
    matrix = dml.open(store)
    assert not store.reads
    assert matrix.row_names.tolist() == list("wxyz")
    assert matrix.feature_names is None
    assert set(store.reads) == {"row/c/0", "row/c/1"}


def test_lost_names_are_not_read_as_empty(named, tmp_path):
    matrices = dml.open(tmp_path), dml.open(tmp_path)
    (tmp_path / "row/c/1").unlink()
    with pytest.raises(FileNotFoundError, match=r"c/1 of .*row is absent"):
        _ = matrices[0].row_names
    shutil.rmtree(tmp_path / "row")
    with pytest.raises(FileNotFoundError, match=r"row is gone"):
        _ = matrices[1].row_names


def test_stored_names_of_the_wrong_length(named, tmp_path):
    named["row"].resize((3,))
    with pytest.raises(ValueError, match="3 names for a dimension of length 4"):
        _ = dml.open(tmp_path).row_names
    assert dml.open(tmp_path, row_names=list("abcd")).row_names.tolist() == list("abcd")


def test_a_neighbour_outside_any_group_gives_no_names(named, tmp_path):
    (tmp_path / "zarr.json").unlink()
    assert dml.open(tmp_path / "X").row_names is None
