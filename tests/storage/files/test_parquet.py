from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import dml


def test_types_nulls_and_the_index(read):
    columns = {"f": [0.5, None], "i": pd.array([None, 7], "Int64"), "b": [True, False], "f.g": [1.0, 2.0]}
    frame = pd.DataFrame(columns, pd.Index([30, 10], name="key")).assign(kind=pd.Categorical(["u", "v"]))
    frame.to_parquet("t.parquet")
    with pytest.raises(ValueError, match="text such as 'u' in the column 'kind'"):
        dml.open("t.parquet")
    dml.convert("t.parquet", "t.zarr", target="kind", drop="f.g")
    values, *names = read("t.zarr")
    assert_array_equal(values, [[0.5, np.nan, 1], [np.nan, 7, 0]])
    assert names == [["30", "10"], ["f", "i", "b"]]
    assert zarr.open_array("t.zarr/y")[:].tolist() == ["u", "v"]


@pytest.mark.parametrize("transpose", [False, True])
def test_more_columns_than_fit_at_once(transpose, read):
    values = np.random.default_rng(0).random((2500, 23), np.float32)
    pd.DataFrame(values, [f"r{row}" for row in range(2500)]).add_prefix("c").to_parquet(
        "t.parquet", row_group_size=900
    )
    with dask.config.set({"dml.memory-limit": "400kB"}):
        dml.convert("t.parquet", "t.zarr", transpose=transpose)
    found, *names = read("t.zarr", transpose=transpose)
    assert_array_equal(found, values, strict=True)
    assert (names[0][-1], names[1][-1]) == ("r2499", "c22")


def test_parts_are_read_in_the_order_of_their_numbers(read):
    Path("t.parquet").mkdir()
    Path("t.parquet/_SUCCESS").touch()
    for part in (9, 10):
        pd.DataFrame({"a": [part]}).to_parquet(f"t.parquet/part.{part}.parquet")
    assert read("t.parquet")[0].tolist() == [[9], [10]]


def test_a_damaged_file_is_named():
    Path("t.parquet").write_bytes(pd.DataFrame({"a": [1]}).to_parquet()[:-9])
    with pytest.raises(OSError, match=r"t\.parquet as Parquet"):
        dml.open("t.parquet")
