"""Data that changes after it was opened."""

import os
import shutil
import time

import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from zarr.storage import LocalStore, MemoryStore, WrapperStore

import dml
from dml.io import files
from dml.pipeline import make_pipeline
from dml.preprocessing import FunctionTransformer, StandardScaler
from dml.storage import versions
from dml.storage.zarr.whole import read_lazily
from tests.storage.reading import read
from tests.support import to_zarr
from tests.support.faults import slow

OLD = np.random.default_rng(0).uniform(1, 2, (40, 4))
NEW = {"values": OLD + 1, "type": np.arange(160).reshape(40, 4), "shape": np.vstack([OLD, OLD])}
REFUSAL = "was changed or replaced|is gone"


def write_zip(path, values):
    dml.write(values, folder := path.with_suffix(".source"), overwrite=True)
    shutil.make_archive(path.with_suffix(""), "zip", folder)


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["x"] = values


def write_netcdf(path, values):
    import xarray

    xarray.DataArray(values, name="x").to_netcdf(new := path.with_suffix(".new"), engine="scipy")
    os.replace(new, path)


def write_sparse(path, values):
    layout = {"encoding-type": "csr_matrix", "shape": values.shape}
    group = zarr.create_group(path, overwrite=True, attributes=layout)
    matrix = scipy.sparse.csr_array(values)
    for name in ("data", "indices", "indptr"):
        group[name] = getattr(matrix, name)


WRITERS = {
    "dml.zarr": lambda path, values: dml.write(values, path, overwrite=True),
    "v2.zarr": lambda path, values: to_zarr(path, values, (10, 4), zarr_format=2, overwrite=True),
    "shards.zarr": lambda path, values: to_zarr(path, values, (5, 4), shards=(20, 4), overwrite=True),
    "sparse.zarr": write_sparse,
    "x.zip": write_zip,
    "x.npy": np.save,
    "x.h5": write_hdf5,
    "x.nc": write_netcdf,
}
AT_URLS = [f"url:{name}" for name in WRITERS if name.endswith(".zarr")]


@pytest.fixture(params=[*WRITERS, *AT_URLS])
def data(request, tmp_path):
    """The path or URL of `OLD`, and a function that puts other values there."""
    name = request.param.removeprefix("url:")
    WRITERS[name](tmp_path / name, OLD)
    home = request.getfixturevalue("site").url if request.param in AT_URLS else tmp_path
    return f"{home}/{name}", lambda values: WRITERS[name](tmp_path / name, values)


def scaler():
    return StandardScaler(with_mean=False)


def test_replaced_before_a_fit_or_a_lazy_result(data):
    source, replace = data
    for values in NEW.values():
        X = dml.open(source)
        lazy = scaler().fit(OLD).transform(X)
        replace(values)
        with pytest.raises(OSError, match=REFUSAL):
            scaler().fit(X)
        with pytest.raises(OSError, match=REFUSAL):
            lazy.compute()
    assert_allclose(scaler().fit(source).var_, values.var(axis=0))


def test_replaced_during_a_fit(data):
    source, replace = data
    waiting = [NEW["values"]]

    def replace_once(block):
        if block.shape[0] > 2 and waiting:
            replace(waiting.pop())
        return block

    with dask.config.set(num_workers=1), pytest.raises(OSError, match=REFUSAL):
        make_pipeline(FunctionTransformer(replace_once, accept_sparse=True), scaler()).fit(source)
    assert not waiting


@slow
def test_workers_notice_and_nothing_is_written(tmp_path, client):
    X = dml.open(to_zarr(tmp_path / "x", OLD, (10, 4)))
    lazy = scaler().fit(X).transform(X)
    to_zarr(tmp_path / "x", NEW["values"], (10, 4), overwrite=True)
    for use in (lambda: scaler().fit(X), lazy.compute, lambda: dml.write(lazy, tmp_path / "out")):
        with pytest.raises(OSError, match=REFUSAL):
            use()
    assert os.listdir(tmp_path) == ["x"]


def test_an_inner_chunk_that_is_edited(tmp_path):
    X = dml.open(to_zarr(tmp_path, OLD, (10, 4)))
    # The file system's clock may lag behind the opening.
    opened = time.time_ns()
    while (tmp_path / "c/2/0").stat().st_ctime_ns <= opened:
        zarr.open_array(tmp_path)[20] = 7
    with pytest.raises(OSError, match=REFUSAL):
        scaler().fit(X)


@pytest.mark.parametrize("place", ["folder", "memory"])
def test_a_stale_zarr_array(tmp_path, place):
    store = tmp_path if place == "folder" else MemoryStore()
    stale = zarr.create_array(store, data=OLD)
    zarr.create_array(store, data=NEW["type"], overwrite=True)
    with pytest.raises(OSError, match=REFUSAL):
        dml.open(stale)


def test_a_zarr_array_that_is_gone_is_not_filled(tmp_path):
    stale = zarr.create_array(tmp_path / "x", data=OLD)
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(FileNotFoundError, match="is gone"):
        dml.open(stale, absent_chunks="fill")


def test_names_are_not_taken_from_a_new_store(tmp_path):
    dml.write(OLD, tmp_path / "x", feature_names=list("abcd"))
    X = dml.open(tmp_path / "x")
    dml.write(NEW["values"], tmp_path / "x", feature_names=list("dcba"), overwrite=True)
    with pytest.raises(OSError, match=REFUSAL):
        _ = X.feature_names


def test_text_labels_that_are_read_lazily(tmp_path):
    labels = read_lazily(zarr.create_array(tmp_path, data=np.array(list("abcd"), "T"), chunks=(2,)))
    assert labels.compute().tolist() == list("abcd")
    zarr.open_array(tmp_path)[:] = list("dcba")
    with pytest.raises(OSError, match=REFUSAL):
        labels.compute()


def test_a_table_is_read_as_it_was_opened_or_not_at_all(tmp_path, monkeypatch):
    def write(values):
        pd.DataFrame(values, columns=list("abcd")).to_csv(tmp_path / "x.csv", index=False)

    write(OLD)
    X = dml.open(tmp_path / "x.csv")
    write(NEW["shape"])
    assert_allclose(read(X), OLD)
    convert = files._write_content
    monkeypatch.setattr(files, "_write_content", lambda *given: (convert(*given), write(OLD)))
    with pytest.raises(OSError, match=REFUSAL):
        dml.open(tmp_path / "x.csv")


def test_another_machine_may_have_a_true_copy(tmp_path, monkeypatch):
    X = dml.open(to_zarr(tmp_path, OLD, (10, 4)))
    monkeypatch.setattr(versions, "_machine", lambda: ("elsewhere", 0))
    to_zarr(tmp_path, OLD, (10, 4), overwrite=True)
    assert_array_equal(read(X), OLD)
    to_zarr(tmp_path, NEW["values"], (10, 4), overwrite=True)
    with pytest.raises(OSError, match=REFUSAL):
        read(X)


class Scrambling(WrapperStore):
    async def get(self, key, prototype, byte_range=None):
        data = await self._store.get(key, prototype, byte_range)
        return None if data is None else prototype.buffer.from_array_like(~data.as_numpy_array())

    async def set(self, key, value):
        await self._store.set(key, value.from_array_like(~value.as_numpy_array()))


def test_a_store_that_encrypts_has_not_changed(tmp_path):
    assert_array_equal(read(dml.open(zarr.create_array(Scrambling(LocalStore(tmp_path)), data=OLD))), OLD)


@pytest.mark.parametrize("chunk_rows", [1, 10])
def test_the_requests_for_a_check_do_not_grow_with_the_store(site, tmp_path, chunk_rows):
    to_zarr(tmp_path / "x", OLD, (chunk_rows, 4))
    X = dml.open(f"{site.url}/x")
    site.requests.clear()
    site.samples.clear()
    assert scaler().fit(X).report_.passes == 1
    assert len(site.chunk_requests()) == len(OLD) // chunk_rows
    assert len(site.requests) + len(site.samples) == len(OLD) // chunk_rows + 4
