"""The rule for absent chunks reaches every input, and metadata cannot claim too much."""

import tracemalloc

import dask
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.linear_model import LinearRegression, LogisticRegression
from dml.preprocessing import StandardScaler
from tests.storage.reading import read
from tests.support import to_zarr
from tests.support.awkward import forcing

X = np.random.default_rng(0).normal(size=(12, 2))
SORTED = np.repeat([0, 1, 2], 4)


def filling():
    return dask.config.set({"dml.absent-chunks": "fill"})


@pytest.mark.parametrize("route", ["memory", "lazy"])
@pytest.mark.parametrize("role", ["y", "sample_weight"])
def test_a_target_or_weights(tmp_path, role, route):
    stored = to_zarr(tmp_path / "X", X, (6, 2))
    zarr.create_array(tmp_path / "v", data=SORTED, chunks=(4,))
    given = {"y": X[:, 0] ** 2, role: tmp_path / "v"}
    with forcing(vectors=route):
        with pytest.raises(FileNotFoundError, match=r"c/0 of .*v is absent.*dml\.absent-chunks"):
            LinearRegression().fit(stored, **given)
        with filling():
            found = LinearRegression().fit(stored, **given)
    assert_allclose(found.coef_, LinearRegression().fit(X, **given | {role: SORTED}).coef_)


@pytest.mark.parametrize("route", ["memory", "lazy"])
@pytest.mark.parametrize("shards", [None, (12,)])
def test_text_labels(tmp_path, shards, route):
    labels = np.array(["", "a", "b"], "T")[SORTED]
    array = zarr.create_array(tmp_path / "y", data=labels, chunks=(4,), shards=shards)
    with forcing(vectors=route), pytest.raises(FileNotFoundError, match="y is absent"):
        LogisticRegression().fit(to_zarr(tmp_path / "X", X, (6, 2)), tmp_path / "y")
    with pytest.raises(FileNotFoundError, match="y is absent"):
        dml.write(array, tmp_path / "out")


def test_coordinates(tmp_path):
    group = zarr.create_group(tmp_path)
    group.create_array("heat", data=X, dimension_names=["day", "site"])
    group.create_array("day", data=SORTED, chunks=(4,), dimension_names=["day"])
    for use in (lambda field: field.row_names, lambda field: field.fields()):
        with pytest.raises(FileNotFoundError, match="day is absent"):
            use(dml.open(tmp_path))
    assert_array_equal(dml.open(tmp_path, absent_chunks="fill").fields()[0].day, SORTED)


@pytest.mark.parametrize("fill", [0, -1])
def test_genotypes(tmp_path, fill):
    calls = np.repeat(np.array([fill, 1], "i1"), 4).reshape(2, 2, 2)
    zarr.create_group(tmp_path).create_array("call_genotype", data=calls, chunks=(1, 2, 2), fill_value=fill)
    if fill == 0:
        with pytest.raises(FileNotFoundError, match="call_genotype is absent"):
            read(dml.open(tmp_path))
    else:
        assert_array_equal(read(dml.open(tmp_path)), [[np.nan, 2]] * 2)


def test_the_unwritten_part_of_an_hdf5_array(tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        for name, fill in (("zeros", 0), ("gaps", np.nan)):
            file.create_dataset(name, X.shape, "f8", chunks=(4, 2), fillvalue=fill)[4:] = X[4:]
        file.create_dataset("blank", X.shape, "f8")
    for name, part in (("zeros", "1 of its 3 chunks"), ("blank", "all of its values")):
        with pytest.raises(OSError, match=f"{part} are absent"):
            dml.open(path, array=name)
    is_written = SORTED[:, None] > 0
    assert_array_equal(read(dml.open(path, array="zeros", absent_chunks="fill")), np.where(is_written, X, 0))
    assert_array_equal(read(dml.open(path, array="gaps")), np.where(is_written, X, np.nan))


def test_a_mistyped_setting(tmp_path):
    with dask.config.set({"dml.absent-chunks": "zero"}), pytest.raises(ValueError, match="not 'zero'"):
        dml.open(to_zarr(tmp_path, X, (6, 2)))


def claim_sparse(path):
    group = zarr.create_group(path, attributes={"encoding-type": "csr_matrix", "shape": [10**13, 10]})
    for name, length in {"data": 10, "indices": 10, "indptr": 10**13 + 1}.items():
        group.create_array(name, shape=(length,), chunks=(10**6,), dtype="i8")
    return path


def claim_hdf5(path):
    with h5py.File(path / "x.h5", "w") as file:
        file.create_dataset("x", (10**15, 10), "f4", chunks=(10**4, 10))
    return path / "x.h5"


def claim(shape, chunks):
    return lambda path: zarr.create_array(path, shape=shape, chunks=chunks, dtype="f4", fill_value=np.nan)


@pytest.mark.parametrize(
    "make",
    [
        claim((10**11, 10), (10**4, 10)),
        claim((10**11, 10), (10, 10)),
        claim((4000, 4000), (1, 1)),
        claim((10, 10**4, 10**4), (10, 1, 1)),
        claim((10**13, 10), (10**13, 10)),
        claim_sparse,
        claim_hdf5,
    ],
)
def test_a_huge_claim_is_refused_in_little_memory(tmp_path, make):
    source = make(tmp_path)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"chunks|indptr"):
            StandardScaler(with_mean=False).fit(source)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_the_limit_in_the_message_admits_many_chunks(tmp_path):
    array = claim((4000, 4000), (1, 1))(tmp_path)
    with pytest.raises(MemoryError, match=r"16,000,000 chunks.* to 5GB or more"):
        dml.open(array)
    with dask.config.set({"dml.memory-limit": "5GB"}):
        assert dml.open(array).shape == (4000, 4000)
