"""Models and arrays that an earlier release wrote still give what they gave then."""

import zipfile

import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.base.targets import read_vector
from tests.contract.test_contract import result, values
from tests.formats.stored import ARCHIVE, ARRAYS, FEATURES, WRITERS, kinds_in

with zipfile.ZipFile(ARCHIVE) as opened:
    KINDS = kinds_in(opened)


def unpacked(kind, folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if name.startswith(f"{kind}/")])
    return folder / kind


def test_every_kind_is_stored():
    """`WRITERS` follows the registry, which has every public estimator."""
    assert WRITERS.keys() - KINDS == set(), "Run: python -m tests.formats.stored"


@pytest.mark.parametrize("kind", sorted(KINDS - ARRAYS.keys()))
def test_a_stored_model_gives_its_old_answers(kind, tmp_path):
    place = unpacked(kind, tmp_path)
    model, expected = dml.load(place / "stored"), np.load(place / "output.npy")
    assert list(model.feature_names_in_) == FEATURES
    found = values(result(model, np.load(place / "input.npy")))
    assert_allclose(found, expected, rtol=1e-6, atol=1e-9, strict=True)


@pytest.mark.parametrize("kind", ARRAYS)
def test_a_stored_array_reads_back(kind, tmp_path):
    store, (array, names) = unpacked(kind, tmp_path) / "stored", ARRAYS[kind]
    assert_array_equal(zarr.open_array(store / "X" if names else store)[:].tolist(), array)
    if array.ndim == 1:
        assert read_vector(store, "y", dml.open(np.zeros((len(array), 1)))).tolist() == array.tolist()
        return
    matrix = dml.open(store)
    assert_array_equal(matrix.to_dask().compute(), array, strict=True)
    assert {which: list(getattr(matrix, which)) for which in names} == names
