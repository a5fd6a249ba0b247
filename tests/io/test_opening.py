import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_checks

import dml
from dml.engine.view import Transform
from tests.storage.reading import read
from tests.support import IN_MEMORY_KINDS, STORAGE_KINDS, as_storage

VALUES = (np.arange(30).reshape(6, 5) % 4 - 1).astype("i2")
FRAME = pd.DataFrame(VALUES, index=list("uvwxyz"), columns=list("abcde"))


@pytest.mark.parametrize("kind", STORAGE_KINDS)
def test_options_work_on_every_kind(kind, tmp_path):
    data = as_storage(kind, VALUES, (4, 2), tmp_path)
    matrix = dml.open(data)
    assert matrix.source.in_memory == (kind in IN_MEMORY_KINDS)
    assert_array_equal(read(matrix), VALUES, strict=True)
    assert_array_equal(read(dml.open(data, rows=-1)), VALUES.T)
    matrix = dml.open(data, transpose=True, missing_value=[-1, 2], row_names=range(5))
    assert_array_equal(read(matrix), np.where(VALUES % 3 == 2, np.nan, VALUES).T.astype("f4"), strict=True)
    assert matrix.row_names.tolist() == list("01234")


def test_a_matrix_is_returned_as_it_is_or_opened_further():
    matrix = dml.open(FRAME)
    assert dml.open(matrix) is matrix
    turned = dml.open(matrix, transpose=True)
    assert_array_equal(read(turned), VALUES.T)
    assert (turned.row_names.tolist(), turned.feature_names.tolist()) == (list("abcde"), list("uvwxyz"))
    assert dml.open(dml.open(VALUES), transpose=True).row_names is None


def test_what_dml_wrote_opens_with_its_names(tmp_path):
    dml.write(VALUES, tmp_path / "x", feature_names=list("abcde"), row_names=list("uvwxyz"))
    matrix = dml.open(tmp_path / "x")
    assert_array_equal(read(matrix), VALUES, strict=True)
    assert (matrix.feature_names.tolist(), matrix.row_names.tolist()) == (list("abcde"), list("uvwxyz"))


def test_a_matrix_with_transforms_keeps_them_when_opened_further():
    class Doubled(Transform):
        def apply(self, block):
            return block.holding(block.values * 2)

    matrix = dml.open(FRAME).then(Doubled())
    assert_array_equal(read(dml.open(matrix, transpose=True)), 2 * VALUES.T)
    renamed = dml.open(matrix, feature_names=list("ABCDE"))
    assert renamed.transforms == matrix.transforms
    assert (renamed.feature_names.tolist(), renamed.row_names.tolist()) == (list("ABCDE"), list("uvwxyz"))


def test_numbers_alone_are_not_names():
    matrix = dml.open(pd.DataFrame(VALUES))
    assert matrix.feature_names is None
    assert matrix.row_names is None
    assert dml.open(pd.DataFrame(VALUES)[2:4]).row_names.tolist() == ["2", "3"]


def test_a_vector_is_one_column_and_says_so():
    vector = VALUES[:, 0]
    makers = (list, pd.Series, da.from_array, sp.coo_array, xr.DataArray, zarr.array)
    for matrix in (dml.open(make(vector)) for make in makers):
        assert matrix.source.stored_ndim == 1
        assert_array_equal(read(matrix), VALUES[:, :1])
    assert dml.open(VALUES[:, :1]).source.stored_ndim == 2


def test_an_array_on_disk_is_not_loaded_whole():
    class OnDisk:
        shape, dtype, ndim, chunks = VALUES.shape, VALUES.dtype, 2, None

        def __getitem__(self, index):
            return VALUES[index]

    matrix = dml.open(OnDisk())
    assert not matrix.source.in_memory
    assert_array_equal(read(matrix), VALUES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [np.array, zarr.array, da.from_array])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (VALUES * 1j, "Complex data not supported"),
        (VALUES.astype(str), "holds text"),
        (VALUES[:0], "no rows"),
        (VALUES[:, :0], "no columns"),
        (np.array(1.0), "scalar"),
    ],
)
def test_data_that_is_no_matrix(make, values, message):
    with pytest.raises(ValueError, match=message):
        dml.open(make(values))


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        (None, {}, TypeError, "NoneType"),
        ({"a": 1}, {}, TypeError, "dict"),
        (VALUES, {"feature_names": ["a"]}, ValueError, "1 names, but the matrix has 5 columns"),
        (VALUES, {"row_names": list("abcde")}, ValueError, "5 names, but the matrix has 6 rows"),
        (VALUES, {"feature_names": "abcde"}, TypeError, "sequence of names"),
        (VALUES, {"rows": 2}, ValueError, "out of range"),
        (VALUES, {"rows": "time"}, ValueError, "no dimension named 'time'"),
        (VALUES, {"array": "X"}, ValueError, "apply to Zarr"),
        (VALUES, {"absent_chunks": "skip"}, ValueError, "absent_chunks must be"),
        (VALUES, {"missing_value": "NA"}, TypeError, "must be a number"),
        (sp.csr_array(VALUES), {"missing_value": 0}, ValueError, "sparse matrix dense"),
    ],
)
def test_bad_arguments(data, options, error, message):
    with pytest.raises(error, match=message):
        dml.open(data, **options)


class Opener(BaseEstimator):
    def fit(self, X, y=None):
        dml.open(X)
        return self


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_complex_data,
        estimator_checks.check_dtype_object,
        estimator_checks.check_estimators_empty_data_messages,
    ],
)
def test_errors_are_worded_as_scikit_learn_expects(check):
    check("Opener", Opener())


@pytest.mark.parametrize("cache", [True, False])
def test_an_xarray_variable_stays_lazy_until_its_owner_loads_it(cache, tmp_path, monkeypatch):
    values = np.arange(12.0).reshape(4, 3)
    made = xr.DataArray(values, dims=("row", "column"), name="v")
    made.to_zarr(tmp_path / "v.zarr", zarr_format=2)
    made.to_netcdf(tmp_path / "v.nc", engine="scipy")
    assert dml.open(made).source.in_memory
    assert dml.open(made.T[1:]).source.in_memory
    for name, engine in (("v.zarr", "zarr"), ("v.nc", "scipy")):
        with xr.open_dataset(tmp_path / name, engine=engine, chunks=None, cache=cache) as stored:
            with monkeypatch.context() as patch:
                # Any read of a chunk would now fail.
                patch.setattr(zarr.storage.LocalStore, "get", None)
                lazy = dml.open(stored["v"])
            assert not lazy.source.in_memory
            np.testing.assert_array_equal(lazy.to_dask().compute(), values)
            assert dml.open(stored["v"].load()).source.in_memory
