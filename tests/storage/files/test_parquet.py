from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal

import dml
from dml.base.alignment import read_vector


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


@pytest.mark.parametrize("folder", ["sales", "sales.parquet", "memory://tables/sales"])
def test_partitions_are_columns_in_a_folder_of_any_name(folder, read):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5], "month": [10, 9, 10], "site": ["a/b", "a/b", "c"]})
    frame.to_parquet(folder, partition_cols=["month", "site"], existing_data_behavior="delete_matching")
    values, *names = read(folder, drop="site", name_column=False)
    assert (values.tolist(), names) == ([[1.5, 9], [0.5, 10], [2.5, 10]], [None, ["a", "month"]])
    assert read_vector(f"{folder}/site", "y").tolist() == ["a/b", "a/b", "c"]


def parts(*frames):
    Path("t").mkdir()
    for number, frame in enumerate(frames):
        frame.to_parquet(f"t/{number}.parquet")
    return "t"


def test_parts_are_matched_by_column_name(read):
    folder = parts(pd.DataFrame({"a": [1], "b": [2.5]}), pd.DataFrame({"b": [4.5], "a": [3.25]}))
    assert read(folder)[0].tolist() == [[1, 2.5], [3.25, 4.5]]
    pd.DataFrame({"a": [1], "b": [2], "c": [3]}).to_parquet("t/2.parquet")
    with pytest.raises(ValueError, match=r"from 2\.parquet on: not all have 'c'"):
        dml.open(folder)


@pytest.mark.parametrize(
    ("index", "names"),
    [
        (pd.RangeIndex(4, name="key"), ["0", "1", "2", "3"]),
        (pd.RangeIndex(20, 12, -2), ["20", "18", "16", "14"]),
        (pd.RangeIndex(4), None),
    ],
)
def test_a_range_index_in_the_metadata(index, names, read):
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5, 3.5]}, index)
    assert read(parts(frame.iloc[:3], frame.iloc[3:]))[1:] == (names, ["a"])


def test_a_range_index_that_partitions_have_scrambled_is_refused():
    frame = pd.DataFrame({"a": [0.5, 1.5, 2.5], "month": [2, 1, 2]}, pd.RangeIndex(7, 10, name="key"))
    frame.to_parquet("t", partition_cols=["month"])
    with pytest.raises(ValueError, match="lost its index 'key'"):
        dml.open("t")


@pytest.mark.parametrize(("index", "names"), [([0, 1], None), (["p", "q"], ["p", "q"])])
def test_dasks_placeholder_index(index, names, read):
    frame = pd.DataFrame({"a": [0.5, 1.5]}, pd.Index(index, name="__null_dask_index__"))
    frame.to_parquet("t.parquet", index=True)
    assert read("t.parquet")[1:] == (names, ["a"])


def test_a_delta_table_is_refused():
    pd.DataFrame({"a": [0.5], "month": [1]}).to_parquet("t", partition_cols=["month"])
    Path("t/_delta_log").mkdir()
    for path in ("t", "t/month=1"):
        with pytest.raises(ValueError, match="Delta table"):
            dml.open(path)
