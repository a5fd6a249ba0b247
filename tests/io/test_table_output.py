import csv
import os
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import dml
from dml.linear_model import LogisticRegression
from dml.metrics import accuracy_score
from dml.preprocessing import StandardScaler
from dml.storage.files.tables import Question
from tests.support.counting import counted
from tests.support.faults import slow
from tests.support.storage import to_zarr

TABLES = ["out.parquet", "out.csv", "out.tsv"]
VALUES = np.random.default_rng(0).normal(size=(12, 3))
RISKY = ["=1+1", "+x", "-3", "@x", "\t=x", " =x", "'=x", "''-x"]
ROWS = [*RISKY, "'tis", 'a,"b"', "é\nf", "007"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_pandas(name):
    if name.endswith("parquet"):
        return pd.read_parquet(name)
    separator = "\t" if name.endswith("tsv") else ","
    return pd.read_csv(name, sep=separator, dtype={"id": str}, index_col="id", float_precision="round_trip")


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i2", bool])
def test_names_and_every_digit_are_read_back(name, dtype):
    values, rows = (VALUES * 100).astype(dtype), [f"{row:03}" for row in range(12, 0, -1)]
    if values.dtype.kind == "f":
        limits = np.finfo(dtype)
        values[:2] = [[np.nan] * 3, [limits.smallest_subnormal, limits.max, -np.inf]]
    dml.write(values, name, row_names=rows, feature_names=["a", "1", "b c"])
    found, frame = dml.open(name), by_pandas(name)
    assert list(found.row_names) == list(frame.index) == rows
    assert list(found.feature_names) == list(frame.columns) == ["a", "1", "b c"]
    assert_array_equal(found.to_dask().compute(), values)
    assert_array_equal(frame.to_numpy(), values)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("rows", [[7] * 6 + [8] * 6, np.arange(12) / 4, range(12), ["a"] * 12], ids=str)
def test_row_names_are_never_read_back_as_a_feature(name, rows):
    dml.write(VALUES, name, row_names=rows, feature_names=["id", "row_id", "x"])
    try:
        found = dml.open(name)
    except Question:
        assert not name.endswith("parquet")
        found = dml.open(name, name_column="row_row_id")
    assert list(found.row_names) == list(map(str, rows))
    assert list(found.feature_names) == ["id", "row_id", "x"]


def test_a_spreadsheet_gets_text_as_text_and_numbers_as_numbers():
    dml.write(-np.abs(VALUES), "out.csv", row_names=ROWS, feature_names=RISKY[:3])
    dml.write(ROWS, "labels.csv")
    with open("out.csv", newline="") as table, open("labels.csv", newline="") as labels:
        (header, *lines), (_, *cells) = csv.reader(table), csv.reader(labels)
    expected = [f"'{name}" for name in RISKY] + ROWS[8:]
    assert header == ["id", *expected[:3]]
    assert [line[0] for line in lines] == [cell for (cell,) in cells] == expected
    assert_array_equal([list(map(float, line[1:])) for line in lines], -np.abs(VALUES))


@pytest.mark.parametrize("name", TABLES)
def test_guarded_rows_and_labels_meet_their_own_again(name):
    labels = pd.Series(np.where(VALUES[:, 0] > 0, "+", "-"), ROWS)
    dml.write(VALUES, name, row_names=ROWS, feature_names=RISKY[:3])
    dml.write(labels[::-1], f"y{name}")
    assert (list(dml.open(name).row_names), list(dml.open(name).feature_names)) == (ROWS, RISKY[:3])
    model = LogisticRegression(C=1e4).fit(name, f"y{name}")
    dml.write(model.predict(name), f"predicted{name}")
    assert list(model.classes_) == ["+", "-"]
    assert accuracy_score(labels[::-1], f"predicted{name}") == 1


@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
@pytest.mark.parametrize("kind", ["rows", "columns", "lazy", "sparse"])
def test_one_pass_within_the_memory_limit(name, kind, tmp_path):
    values = np.arange(1_000_000.0).reshape(50_000, 20) * (np.arange(20) % 4 == 0)
    to_zarr(tmp_path / "in", values, (1000, 20) if kind in ("rows", "sparse") else (50_000, 1))
    array, reads = counted(tmp_path / "in")
    source = {
        # Every block waits for the sum, which must not be found once for each.
        "lazy": da.from_zarr(array) + 0 * da.from_zarr(array).sum(),
        "sparse": da.from_zarr(array).map_blocks(scipy.sparse.csc_array),
    }.get(kind, array)
    dml.write(VALUES, f"imports{name}")
    pool, usual = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        with dask.config.set({"dml.memory-limit": "5MB", "dml.scratch": "scratch"}):
            dml.write(source, name)
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    # Dask itself holds the blocks that wait for the sum.
    assert kind == "lazy" or peak < 5e6 < values.nbytes
    assert list(reads.values()) == [1] * array.nchunks
    assert_array_equal(dml.open(name, name_column=False).to_dask().compute(), values)
    assert not list(tmp_path.glob("scratch/dml-scratch-*"))


@slow
def test_lazy_labels_are_not_held_whole():
    classes = np.array(["up", "down"], object)
    labels = (da.arange(400_000, chunks=20_000) % 2).map_blocks(classes.take, meta=classes[:0])
    dml.write(labels[:2], "imports.parquet")
    tracemalloc.start()
    try:
        with dask.config.set({"dml.memory-limit": "2MB", "scheduler": "synchronous"}):
            dml.write(labels, "out.parquet")
        assert tracemalloc.get_traced_memory()[1] < labels.nbytes
    finally:
        tracemalloc.stop()
    assert pd.read_parquet("out.parquet").value.tolist() == ["up", "down"] * 200_000


def test_a_missing_label_is_refused_with_its_row():
    with pytest.raises(ValueError, match="None at row 3"):
        dml.write(da.from_array(np.array(["a", "b", "c", None], object), chunks=3), "out.csv")
    assert not os.listdir()


@slow
def test_on_a_cluster_the_workers_need_to_see_only_the_output(client):
    X = dml.open(da.from_array(VALUES, chunks=(5, 2)), row_names=ROWS)
    labels = np.where(VALUES[:, 0] > 0, "up", "down")
    model = LogisticRegression(C=1e4).fit(VALUES, labels)
    # Each process has a memory:// of its own.
    with dask.config.set({"temporary-directory": "memory://unshared"}):
        dml.write(X, "out.parquet")
        dml.write(model.predict(X), "labels.parquet")
        dml.write(da.from_array(VALUES, chunks=(5, 2)).map_blocks(scipy.sparse.csr_array), "sparse.zarr")
    assert_array_equal(by_pandas("out.parquet"), VALUES)
    assert by_pandas("labels.parquet").value.to_dict() == dict(zip(ROWS, labels, strict=True))
    assert_array_equal(dml.open("sparse.zarr").to_dask().compute().toarray(), VALUES)
    assert sorted(os.listdir("sparse.zarr")) == ["X", "obs", "var", "zarr.json"]
    assert sorted(os.listdir()) == ["labels.parquet", "out.parquet", "sparse.zarr"]


def with_step(step):
    """A lazy matrix that calls `step` while it is computed."""
    return da.from_array(VALUES).map_blocks(lambda block: (step(), block)[1], meta=VALUES[:0])


@pytest.mark.parametrize("is_url", [False, True])
def test_all_or_nothing(tmp_path, is_url):
    folder = f"memory://{tmp_path.name}" if is_url else str(tmp_path)
    system, target = fsspec.url_to_fs(folder)[0], f"{folder}/out.csv"
    dml.write(VALUES, target)
    old = system.cat(target)
    with pytest.raises(FileExistsError, match="overwrite"):
        dml.write(VALUES + 1, target)
    with pytest.raises(ZeroDivisionError):
        dml.write(with_step(lambda: 1 / 0), target, overwrite=True)
    assert (system.cat(target), len(system.ls(folder))) == (old, 1)
    dml.write(VALUES + 1, target, overwrite=True)
    assert_array_equal(dml.open(target).to_dask().compute(), VALUES + 1)
    assert len(system.ls(folder)) == 1


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(FileExistsError):
        dml.write(with_step(lambda: (tmp_path / "out").with_suffix(".CSV").write_text("theirs")), "out.CSV")
    assert (tmp_path / "out.CSV").read_text() == "theirs"


READERS = {
    "path": lambda: "in.csv",
    "matrix": lambda: dml.open("in.csv"),
    "result": lambda: 2 * StandardScaler().fit_transform("in.csv"),
    "labels": lambda: LogisticRegression().fit(VALUES, ["a", "b"] * 6).predict("in.csv"),
    "dask": lambda: dd.read_csv("in.csv"),
}


@pytest.mark.parametrize("kind", READERS)
def test_an_input_is_never_replaced(kind, tmp_path):
    dml.write(VALUES, "in.csv")
    before = (tmp_path / "in.csv").read_bytes()
    with pytest.raises(ValueError, match="the input"):
        dml.write(READERS[kind](), "in.csv", overwrite=True)
    assert (tmp_path / "in.csv").read_bytes() == before


def test_refusals_come_before_any_reading():
    os.mkdir("parts.parquet")
    dml.write(VALUES, "store.zarr")
    never = with_step(pytest.fail)
    with pytest.raises(FileExistsError, match="no plain file"):
        dml.write(never, "parts.parquet", overwrite=True)
    with pytest.raises(ValueError, match="inside the store"):
        dml.write(never, "store.zarr/out.csv")
    with pytest.raises(ValueError, match="'a' would repeat"):
        dml.write(never, "out.parquet", feature_names=list("aba"))
    for shape in [(1, 100_001), (10**6, 10**4 + 1)]:
        with pytest.raises(ValueError, match="limit is 100,000 columns and 10,000,000,000 values"):
            dml.write(da.zeros(shape, chunks=(10**5, -1)), "out.csv")
    with dask.config.set({"dml.memory-limit": "50MB"}), pytest.raises(MemoryError, match="A table of"):
        dml.write(da.zeros((10**4, 10**4)), "out.parquet")
    assert sorted(os.listdir()) == ["parts.parquet", "store.zarr"]
