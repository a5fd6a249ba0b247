import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_array_equal

import dml
from dml.engine.drive import in_memory
from dml.linear_model import Ridge
from dml.preprocessing import StandardScaler
from tests.support import to_zarr

VALUES = np.arange(48.0).reshape(8, 6)
ROWS, COLUMNS = np.array(list("abcdefgh"), object), np.array(list("uvwxyz"), object)
ODD = np.arange(8) % 2 == 1


@pytest.fixture
def X(tmp_path):
    return dml.open(to_zarr(tmp_path / "X.zarr", VALUES, (3, 4)), row_names=ROWS, feature_names=COLUMNS)


KEYS = [
    (slice(2, None, 2), [2, 4, 6]),
    (slice(None, None, -3), [7, 4, 1]),
    (range(-2, 1), [6, 7, 0]),
    (-1, [7]),
    ([5, -8, 5], [5, 0, 5]),
    (np.array([7, 2], "u1"), [7, 2]),
    (pd.Series([3, 1]), [3, 1]),
    (pd.Index([3, 1]), [3, 1]),
    (ODD, [1, 3, 5, 7]),
    (ODD.tolist(), [1, 3, 5, 7]),
    (da.from_array(ODD, 3), [1, 3, 5, 7]),
    (pd.Series(ODD), [1, 3, 5, 7]),
    (pd.Series(ODD, ROWS[::-1]), [0, 2, 4, 6]),
    (pd.Series([*ODD, True], [*ROWS[::-1], "other"], dtype="boolean"), [0, 2, 4, 6]),
    (xr.DataArray(ODD, {"cell": ROWS[::-1]}), [0, 2, 4, 6]),
    (dml.open(ODD, row_names=ROWS[::-1]), [0, 2, 4, 6]),
    ("c", [2]),
    (["h", "a", "h"], [7, 0, 7]),
    (np.array(["d", "b"]), [3, 1]),
    (pd.Index(["d", "b"]), [3, 1]),
    (pd.Series(["d", "b"], dtype="category"), [3, 1]),
]


def test_every_kind_of_key(X):
    for key, rows in KEYS:
        assert_array_equal(in_memory(X[key]), VALUES[rows], err_msg=repr(key))
        assert_array_equal(X[key].row_names, ROWS[rows])
        flipped = dml.open(X, transpose=True)[:, key]
        assert_array_equal(in_memory(flipped), VALUES[rows].T, err_msg=repr(key))
        assert_array_equal(flipped.feature_names, ROWS[rows])
    assert_array_equal(in_memory(X[[4, 1], ["z", "u"]]), VALUES[np.ix_([4, 1], [5, 0])])
    assert X[...] is X[:, :] is X


def test_an_index_of_numbers_or_dates_holds_names():
    numbered = dml.open(VALUES, row_names=range(8, 0, -1))
    assert_array_equal(in_memory(numbered[pd.Index([1, 2])]), VALUES[[7, 6]])
    assert_array_equal(in_memory(numbered[[1, 2]]), VALUES[[1, 2]])
    days = pd.date_range("2001-01-01", periods=8)
    for key in (days[[5, 2]], days[[5, 2]].to_numpy(), ["2001-01-06", "2001-01-03"]):
        assert_array_equal(in_memory(dml.open(pd.DataFrame(VALUES, days))[key]), VALUES[[5, 2]])


REFUSED = [
    ([0, 8], IndexError, "Row 8 is outside a matrix of 8 rows"),
    ((slice(None), -7), IndexError, "Column -7 is outside"),
    (["a", "q"], KeyError, "1 of the 2 names are not among the rows: 'q'"),
    ((..., "a"), KeyError, "not among the columns"),
    (slice(3, 3), ValueError, "none of the 8 rows"),
    ([], ValueError, "none of the 8 rows"),
    ((..., np.zeros(6, bool)), ValueError, "none of the 6 columns"),
    (ODD[:7], IndexError, "mask has 7 entries"),
    (pd.Series(ODD[:7], ROWS[:7]), ValueError, "1 of the 8 rows of X are not in the index of the mask: 'h'"),
    (pd.Series([*ODD, False], [*ROWS, "a"]), ValueError, "repeats 'a'"),
    (pd.Series([*ODD[:7], None], ROWS, dtype="boolean"), TypeError, "missing values"),
    ([0.0, 1.0], TypeError, "float64"),
    ([0, "a"], TypeError, "one of"),
    (slice("a", "c"), TypeError, "Names go in a list"),
    (None, TypeError, "NoneType"),
    ({1, 2}, TypeError, "set"),
    (VALUES > 3, IndexError, "2 dimensions"),
    ((0, 1, 2), IndexError, "3 indices"),
]


def test_bad_keys(X):
    for key, error, message in REFUSED:
        with pytest.raises(error, match=message):
            X[key]
    with pytest.raises(ValueError, match="Several rows are named 'a'"):
        X[[0, 0, 1]][["b", "a"]]
    with pytest.raises(KeyError, match="have no names"):
        dml.open(VALUES)["a"]


def test_lost_names_stay_lost(X):
    scaled = StandardScaler().fit_transform(X)
    with pytest.raises(ValueError, match="lost them"):
        Ridge().fit(dml.open(2 * scaled)[::-1], pd.Series(VALUES[:, 0], ROWS))
    with pytest.raises(ValueError, match="lost them"):
        Ridge().fit(X, dml.open(scaled[:, 0])[::-1])
    with pytest.raises(ValueError, match="lost them"):
        X[::-1][scaled[:, 0] > 0]
    assert_array_equal(X[scaled[:, 0] > 0].row_names, ROWS[4:])


def test_nothing_walks_through_a_matrix(X):
    for walk in (iter, list, np.asarray, np.sum, lambda X: 1 in X, lambda X: np.array([X, X])):
        with pytest.raises(TypeError):
            walk(X)
    assert sp.issparse(in_memory(dml.open(sp.csr_array(VALUES))[::-1, [3, 1]]))


def test_a_view_pickles_and_protects_its_input(X, tmp_path):
    scaled = dml.open(StandardScaler(with_std=False).fit_transform(X))
    view = pickle.loads(pickle.dumps(scaled[["g", "a", "d"], ::-2]))
    assert_array_equal(in_memory(view), (VALUES - VALUES.mean(axis=0))[[6, 0, 3], ::-2])
    assert (list(view.row_names), list(view.feature_names)) == (["g", "a", "d"], ["z", "x", "v"])
    assert not view.source.graph()
    with pytest.raises(ValueError, match=r"X\.zarr"):
        dml.write(view, tmp_path / "X.zarr", overwrite=True)
