import json
import os
import signal
import subprocess
import sys
import warnings

import anndata
import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

import dml
from dml.storage.output import zarr_writer as written
from tests.support.faults import slow

VALUES = np.random.default_rng(0).normal(size=(23, 7))
ROWS = [f"cell {number}" for number in range(23)]
FEATURES = ["=1+1", "", "é", "a,b", "a\nb", "1", "1"]


def read(target):
    return zarr.open_array(str(target), mode="r")[:]


def stored(path, values=VALUES, **options):
    return zarr.create_array(path, data=values, **{"chunks": (5, 3), **options})


def read_sparse(target):
    return anndata.read_zarr(target).X.toarray()


def assert_identical(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.fixture
def small_chunks(monkeypatch):
    """A grid that cuts across every input's own, with ragged edges."""
    monkeypatch.setattr("dml.io.writing.natural_chunks", lambda _: (4, 2))


INPUTS = {
    "numpy": lambda _: VALUES,
    "fortran": lambda _: np.asfortranarray(VALUES),
    "big-endian": lambda _: VALUES.astype(">f8"),
    "list": lambda _: VALUES.tolist(),
    "csr": lambda _: scipy.sparse.csr_array(VALUES),
    "csc": lambda _: scipy.sparse.csc_matrix(VALUES),
    "uneven dask": lambda _: da.from_array(VALUES, chunks=((1, 0, 15, 7), (2, 5))),
    "unknown chunks": lambda _: da.from_array(VALUES, chunks=(6, 7))[da.ones(23, chunks=6) > 0],
    "sparse dask": lambda _: da.from_array(VALUES, chunks=(6, 4)).map_blocks(scipy.sparse.csr_array),
    "zarr": stored,
    "sharded path": lambda path: (stored(path, shards=(10, 6)), path)[1],
    "transposed": lambda path: dml.open(stored(path, VALUES.T), transpose=True),
}


@pytest.mark.parametrize("kind", INPUTS)
def test_every_kind_of_input_is_read_back_by_zarr(tmp_path, kind, request):
    source = INPUTS[kind](tmp_path / "in")
    dml.write(source, tmp_path / "natural")
    request.getfixturevalue("small_chunks")
    dml.write(source, tmp_path / "ragged")
    reader = read_sparse if kind in ("csr", "csc", "sparse dask") else read
    assert_identical(reader(tmp_path / "natural"), VALUES)
    assert_identical(reader(tmp_path / "ragged"), VALUES)


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", ["out.parquet", "out.csv"])
def test_every_kind_of_input_becomes_a_table(tmp_path, kind, name):
    dml.write(INPUTS[kind](tmp_path / "in"), tmp_path / name, row_names=ROWS)
    found = dml.open(tmp_path / name)
    assert_identical(found.to_dask().compute(), VALUES)
    assert (list(found.row_names), list(found.feature_names)) == (ROWS, [f"x{i}" for i in range(7)])


@pytest.mark.parametrize("rows", [None, ROWS])
def test_a_sparse_result_stays_sparse_with_the_names_that_it_had(tmp_path, rows):
    codes = np.arange(46).reshape(23, 2) % 5
    X = dml.open(stored(tmp_path / "in", codes, chunks=(5, 1)), row_names=rows)
    encoder = dml.preprocessing.OneHotEncoder().fit(X)
    dml.write(encoder.transform(X), tmp_path / "out")
    found = dml.open(tmp_path / "out")
    assert (found.to_dask().compute() != encoder.transform(codes)).nnz == 0
    assert read(tmp_path / "out/X/data").tolist() == [1] * 46
    if rows is None:
        assert found.row_names is found.feature_names is None
    else:
        assert list(found.row_names) == rows
        assert list(found.feature_names) == list(encoder.get_feature_names_out())
    chunk = tmp_path / "out/X/data/c/0"
    chunk.write_bytes(chunk.read_bytes()[:-1] + b"?")
    with pytest.raises(OSError, match="checksum"):
        dml.write(tmp_path / "out", tmp_path / "copy")


def test_a_sparse_matrix_of_zeros(tmp_path):
    dml.write(scipy.sparse.csr_array((3, 2)), tmp_path / "out")
    assert dml.open(tmp_path / "out").to_dask().compute().toarray().tolist() == [[0, 0]] * 3


@pytest.mark.parametrize("dtype", [bool, "i1", "i8", "u8", "f2", "f4"])
def test_the_dtype_and_every_digit_are_kept(tmp_path, dtype):
    values = (np.abs(VALUES) * 20).astype(dtype)
    if values.dtype.kind in "iuf":
        values[0, :2] = [np.nan, np.inf] if values.dtype.kind == "f" else np.iinfo(dtype).max
    dml.write(da.from_array(values, chunks=5), tmp_path / "out")
    assert_identical(read(tmp_path / "out"), values)


def test_every_chunk_is_stored_with_a_checksum(tmp_path, small_chunks):
    dml.write(np.zeros((23, 7)), tmp_path / "out")
    array = zarr.open_array(tmp_path / "out", mode="r")
    assert array.nchunks_initialized == array.nchunks == 24
    assert array.attrs["dml"] == {"format": 1}
    codecs = json.loads((tmp_path / "out/zarr.json").read_text())["codecs"]
    assert [codec["name"] for codec in codecs] == ["bytes", "zstd", "crc32c"]
    (tmp_path / "out/c/1/1").unlink()
    with pytest.raises(OSError, match="c/1/1"):
        dml.write(tmp_path / "out", tmp_path / "copy")
    assert os.listdir(tmp_path) == ["out"]


def test_names_are_read_by_xarray_and_by_dml(tmp_path, monkeypatch):
    monkeypatch.setattr(written, "_CHUNK_BYTES", 320)
    dml.write(VALUES, tmp_path / "out", row_names=ROWS, feature_names=FEATURES)
    dml.write(tmp_path / "out", tmp_path / "copy")
    with warnings.catch_warnings(action="error"):
        matrix = xr.open_zarr(tmp_path / "copy").X.load()
    assert matrix.dims == ("row", "feature")
    assert matrix.row.values.tolist() == ROWS
    assert matrix.feature.values.tolist() == FEATURES
    assert_identical(matrix.values, VALUES)


def test_given_names_replace_a_frames_own(tmp_path):
    dml.write(pd.DataFrame(VALUES, ROWS, FEATURES), tmp_path / "out", feature_names=range(7))
    assert read(tmp_path / "out/row").tolist() == ROWS
    assert read(tmp_path / "out/feature").tolist() == list("0123456")


def test_bad_input_is_refused_before_anything_is_made(tmp_path):
    with pytest.raises(ValueError, match=r"row_names has 7 names.* 23 rows"):
        dml.write(VALUES, tmp_path / "out", row_names=FEATURES)
    with pytest.raises(TypeError, match="feature_names"):
        dml.write(VALUES, tmp_path / "out", feature_names="abcdefg")
    with pytest.raises(ValueError, match="Complex"):
        dml.write(VALUES * 1j, tmp_path / "out")
    with pytest.raises(ValueError, match="None at row 1"):
        dml.write(np.array(["a", None]), tmp_path / "out")
    with pytest.raises(ValueError, match="folders"):
        dml.write(VALUES, tmp_path / "out.zip")
    with pytest.raises(TypeError, match="path or URL"):
        dml.write(VALUES, VALUES)
    assert not os.listdir(tmp_path)


VECTORS = {
    "list": lambda values, _: values.tolist(),
    "numpy": lambda values, _: values,
    "objects": lambda values, _: values.astype(object),
    "dask": lambda values, _: da.from_array(values, chunks=2),
    "unknown chunks": lambda values, _: da.from_array(values, chunks=2)[da.ones(5, chunks=2) > 0],
    "series": lambda values, _: pd.Series(values, name="y"),
    "categorical": lambda values, _: pd.Series(values, dtype="category"),
    "dask series": lambda values, _: dd.from_pandas(pd.Series(values), npartitions=2),
    "xarray": lambda values, _: xr.DataArray(values).chunk(2),
    "zarr": lambda values, path: zarr.create_array(
        path, data=values.astype("T") if values.dtype.kind == "U" else values, chunks=(2,)
    ),
}


@pytest.mark.parametrize("kind", VECTORS)
@pytest.mark.parametrize(
    "values", [[3, 0, -1, 0, 2**60 + 1], ["b", "", "é", "b", "long label"]], ids=["int", "str"]
)
def test_a_vector_stays_a_vector(tmp_path, kind, values):
    dml.write(VECTORS[kind](np.array(values), tmp_path / "in"), tmp_path / "out")
    assert read(tmp_path / "out").tolist() == values


@pytest.mark.parametrize("kind", VECTORS)
@pytest.mark.parametrize("values", [[3, 0, -1, 0, 2**60 + 1], ["b", "", "é", "b", "c"]], ids=["int", "str"])
def test_a_vector_becomes_one_column(tmp_path, kind, values):
    dml.write(VECTORS[kind](np.array(values), tmp_path / "in"), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").squeeze().tolist() == values


def test_a_vector_keeps_its_row_names(tmp_path):
    dml.write(pd.Series(["x", "y"], index=["a", "b"]), tmp_path / "out")
    assert xr.open_zarr(tmp_path / "out").X.to_series().to_dict() == {"a": "x", "b": "y"}


LAZY_READERS = {
    "path": lambda path: path,
    "matrix": dml.open,
    "dask": lambda path: da.from_zarr(path) * 2,
    "to_dask": lambda path: dml.open(path).to_dask() + 1,
    "labels": lambda path: np.where(da.from_zarr(path)[:, 0] > 0, "up", "down"),
}


@pytest.mark.parametrize("kind", LAZY_READERS)
def test_an_input_is_never_overwritten(tmp_path, kind):
    stored(tmp_path / "in")
    with pytest.raises(ValueError, match="the input"):
        dml.write(LAZY_READERS[kind](tmp_path / "in"), tmp_path / "in", overwrite=True)
    assert_identical(read(tmp_path / "in"), VALUES)


def test_a_group_may_gain_a_member_unless_the_group_is_the_input(tmp_path):
    zarr.open_group(tmp_path / "in", mode="w").create_array("X", data=VALUES)
    with pytest.raises(ValueError, match="the input"):
        dml.write(tmp_path / "in", tmp_path / "in/copy")
    dml.write(tmp_path / "in/X", tmp_path / "in/copy")
    assert_identical(read(tmp_path / "in/copy"), VALUES)


def failing(error):
    def block(values, block_id):
        if block_id[0] == 3:
            raise error
        return values

    return da.from_array(VALUES, chunks=(4, 7)).map_blocks(block, meta=VALUES[:0])


def test_a_failed_overwrite_keeps_the_old_output(tmp_path, small_chunks):
    dml.write(VALUES, tmp_path / "out")
    with pytest.raises(FileExistsError):
        dml.write(failing(ZeroDivisionError), tmp_path / "out")
    with pytest.raises(ZeroDivisionError):
        dml.write(failing(ZeroDivisionError), tmp_path / "out", overwrite=True)
    assert os.listdir(tmp_path) == ["out"]
    assert_identical(read(tmp_path / "out"), VALUES)


def test_an_object_store(tmp_path, small_chunks):
    url = f"memory://{tmp_path.name}/out"
    dml.write(VALUES + 1, url, row_names=ROWS)
    dml.write(VALUES, url, overwrite=True)
    assert_identical(read(url), VALUES)
    with pytest.raises(ValueError, match="the input"):
        dml.write(dml.open(url), url, overwrite=True)


def test_workers_write_to_a_relative_path_or_fail(tmp_path, client, small_chunks, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lazy = da.from_array(VALUES, chunks=(6, 4))
    dml.write(lazy, "out")
    assert_identical(read(tmp_path / "out"), VALUES)
    # Each process has a memory:// of its own.
    with pytest.raises(FileNotFoundError, match="all workers share"):
        dml.write(lazy, "memory://unshared/out")
    assert not fsspec.filesystem("memory").exists("unshared/out")


KILLED_MIDWAY = """
import os, signal, sys
import dask, dask.array as da, dml

def block(values, block_id):
    if block_id[0] == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    return values

with dask.config.set(scheduler="synchronous"):
    lazy = da.ones((8000, 1000), chunks=(1000, 1000))
    dml.write(lazy.map_blocks(block, meta=lazy._meta), sys.argv[1], overwrite=True)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs kill -9")
@slow
def test_kill_9_during_a_write(tmp_path):
    dml.write(VALUES, tmp_path / "out")
    assert (
        subprocess.run([sys.executable, "-c", KILLED_MIDWAY, tmp_path / "out"]).returncode == -signal.SIGKILL
    )
    assert_identical(read(tmp_path / "out"), VALUES)
    (leftover,) = tmp_path.glob(".*")
    with pytest.raises(FileNotFoundError):
        read(leftover)
    dml.write(VALUES, tmp_path / "out", overwrite=True)
    assert os.listdir(tmp_path) == ["out"]


def test_a_name_that_promises_another_format_is_refused(tmp_path):
    with pytest.raises(ValueError, match="outputs are Zarr stores"):
        dml.write(np.ones((2, 2)), tmp_path / "out.csv.gz")
    assert not list(tmp_path.iterdir())
