import tracemalloc
from pathlib import Path

import dask
import fsspec
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import dml


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_chunks_that_run_the_other_way_are_recut_within_the_limit():
    values = np.random.default_rng(0).random((4000, 100))
    zarr.create_array("old.zarr", data=values, chunks=(4000, 5), zarr_format=2)
    with dask.config.set({"dml.memory-limit": "3MB"}):
        dml.convert("old.zarr", "new.zarr", chunks=(500, -1), dtype="float32")
    new = zarr.open_array("new.zarr")
    assert new.chunks == (500, 100)
    assert_array_equal(new[:], values.astype(np.float32), strict=True)


def test_a_table_is_never_held_whole():
    Path("small.csv").write_text("a,b\n1,2\n")
    dml.convert("small.csv", "small.zarr")
    Path("t.csv").write_text(("3,1," * 24 + "3,1\n") * 50_000)
    tracemalloc.start()
    try:
        with dask.config.set({"dml.memory-limit": "4MB"}):
            dml.convert("t.csv", "t.zarr")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4e6 < zarr.open_array("t.zarr").nbytes / 4


def test_a_file_is_parsed_again_only_when_it_changes():
    Path("t.csv").write_text("a,b\n1,2\n")
    first = dml.open("t.csv")
    assert dml.open("t.csv").source.locations() == first.source.locations()
    Path("t.csv").write_text("a,b\n3,4.5\n")
    assert dml.open("t.csv").to_dask().compute().tolist() == [[3, 4.5]]
    assert first.to_dask().compute().tolist() == [[1, 2]]


def test_a_table_at_a_url():
    fsspec.filesystem("memory").pipe_file("/converting/t.tsv", b"a\tb\n1\t2\n")
    assert list(dml.open("memory://converting/t.tsv").feature_names) == ["a", "b"]


def test_workers_read_files(client):
    np.save("a.npy", np.eye(3))
    np.savetxt("a.csv", np.eye(3), delimiter=",")
    for name in ("a.npy", "a.csv"):
        assert_array_equal(dml.open(name).to_dask().compute(), np.eye(3))


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("t.csv", {"dtype": "float32"}, ValueError, "too large for float32"),
        ("t.csv", {"dtype": "int8"}, ValueError, "float32 or float64"),
        ("t.csv", {"chunks": (0, 1)}, ValueError, "two lengths"),
        ("t.csv", {"target": "c"}, ValueError, "no column 'c'. Its columns are 'a', 'b'"),
        ("t.csv", {"target": "a", "transpose": True}, ValueError, "target is a column"),
        ("t.csv", {"sep": ";"}, TypeError, "'sep'"),
        ("t.xlsx", {}, ValueError, "Save the sheet as CSV"),
        ("none.csv", {}, FileNotFoundError, "none.csv"),
        (np.eye(2), {"drop": "a"}, ValueError, "only a CSV"),
    ],
)
def test_refusals(source, options, error, message):
    Path("t.csv").write_text("a,b\n1,1e300\n")
    Path("t.xlsx").touch()
    with pytest.raises(error, match=message):
        dml.convert(source, "out.zarr", **options)
    assert not Path("out.zarr").exists()


def test_what_stays_behind_in_hdf5_is_listed():
    with pytest.importorskip("h5py").File("both.h5", "w") as file:
        file["X"], file["y"], file["gene"] = np.eye(2), [0, 1], [7, 8]
        file["gene"].make_scale()
        file["X"].dims[1].attach_scale(file["gene"])
    with pytest.warns(UserWarning, match=r"copied, without y\. "):
        dml.convert("both.h5", "X.zarr")
    assert list(dml.open("X.zarr").feature_names) == ["7", "8"]
