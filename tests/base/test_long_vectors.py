"""Targets and weights that stay lazy give what their loaded values give."""

import pickle
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics

import dml
from dml.base.inputs import with_sample
from dml.base.targets import as_labels, as_numbers
from dml.engine.checkpoint.digest import Digests
from dml.linear_model import Ridge
from dml.metrics import roc_auc_score
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.row_vectors import HeldVector, RowVector, StoredVector
from dml.storage.scratch.vectors import ScratchVector
from tests.support.awkward import forcing
from tests.support.faults import slow, threaded_cluster
from tests.support.storage import as_storage, to_zarr

ROWS = 230
rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=ROWS)
WORDS = rng.choice(["b", "a", "longer"], ROWS)


@pytest.fixture
def X(tmp_path):
    with forcing(vectors="lazy"), dask.config.set({"dml.scratch": tmp_path / "scratch"}):
        yield dml.open(to_zarr(tmp_path / "X.zarr", np.ones((ROWS, 2)), (50, 2)))


def holding(values, kind, folder):
    match kind:
        case "numpy":
            return values
        case "npy":
            np.save(folder / "y.npy", values)
            return folder / "y.npy"
        case "frame":
            return dd.from_dask_array(da.from_array(values, chunks=70))
        case "column":
            return dml.open(to_zarr(folder / "wide.zarr", np.c_[-values, values], (40, 2)))[:, 1]
    return as_storage(kind, values, (37, 1)[: values.ndim], folder)


@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("zarr2", StoredVector),
        ("sharded", StoredVector),
        ("numpy", HeldVector),
        ("npy", HeldVector),
        ("dask", ScratchVector),
        ("dask-unknown-lengths", ScratchVector),
        ("frame", ScratchVector),
        ("column", ScratchVector),
    ],
)
def test_any_rows_can_be_read(X, kind, place, tmp_path):
    y = as_numbers(holding(NUMBERS, kind, tmp_path), X, several=True, lazy=True)
    assert isinstance(y.arguments[0], place)
    assert as_numbers(y, X, several=True, lazy=True) is y
    for rows in slice(0, 1), slice(30, 160), slice(5, 5), slice(222, None), np.array([200, 3, 3, 77]):
        assert_array_equal(y[rows].ravel(), NUMBERS[rows])
    assert_array_equal(np.ravel(y), NUMBERS)
    assert as_numbers(y, X, several=True) is as_numbers(y, X, several=True)


def test_a_pickle_holds_no_values(X, tmp_path):
    y = as_numbers(holding(NUMBERS, "zarr3", tmp_path), X, lazy=True)
    before = len(pickle.dumps(y))
    y[:100], np.asarray(y)
    assert len(pickle.dumps(y)) == before
    assert_array_equal(pickle.loads(pickle.dumps(y))[9:99], NUMBERS[9:99])


@pytest.mark.parametrize("values", [WORDS, WORDS.astype(object), np.sign(NUMBERS), NUMBERS > 0])
@pytest.mark.parametrize("kind", ["numpy", "dask"])
def test_classes_and_their_totals(X, values, kind, tmp_path):
    weights = np.arange(ROWS) % 3 / 2
    y, sample = with_sample(holding(values, kind, tmp_path), da.from_array(weights, 99), X)
    labels, (classes, codes) = as_labels(y, X, lazy=True), np.unique(values, return_inverse=True)
    assert isinstance(labels.codes, RowVector)
    assert_array_equal(labels.classes, classes, strict=True)
    assert_array_equal(labels.codes[:], codes)
    assert_array_equal(
        labels.totals(X, sample), [np.bincount(codes, weights > 0), np.bincount(codes, weights)]
    )


def test_stored_text(X, tmp_path):
    zarr.create_array(tmp_path / "y.zarr", shape=ROWS, chunks=(64,), dtype=str)[:] = WORDS
    labels = as_labels(tmp_path / "y.zarr", X, lazy=True)
    assert isinstance(labels.codes, RowVector)
    assert_array_equal(labels, WORDS)


def test_names_still_decide_the_order(X):
    names = [f"row {row}" for row in range(ROWS)]
    y = dml.open(da.from_array(NUMBERS[::-1], 60), row_names=names[::-1])
    for given in y, pd.Series(NUMBERS, names)[::-1]:
        assert_array_equal(as_numbers(given, X.with_names(names), lazy=True)[:], NUMBERS)


@pytest.mark.parametrize("kind", ["zarr3", "dask", "numpy"])
def test_bad_values_are_found_and_placed(X, kind, tmp_path):
    def spoilt(value):
        return holding(np.where(np.isin(np.arange(ROWS), [100, 222]), value, NUMBERS**2), kind, tmp_path)

    with pytest.raises(ValueError, match="NaN at row 100, and in 2 of the 230"):
        as_numbers(spoilt(np.nan), X, lazy=True)
    with pytest.raises(ValueError, match="infinity at row 100"):
        as_numbers(spoilt(np.inf), X, lazy=True)
    with pytest.raises(ValueError, match=r"sample_weight is -1\.0 at row 100"):
        with_sample(None, spoilt(-1), X)
    with pytest.raises(ValueError, match="continuous"):
        as_labels(spoilt(0), X, lazy=True)
    with pytest.raises(ValueError, match="230 rows, but y has 229"):
        as_numbers(holding(NUMBERS[1:], kind, tmp_path), X, lazy=True)
    y, _ = with_sample(spoilt(np.nan), spoilt(0), X)
    assert np.isfinite(as_numbers(y, X, lazy=True)[:]).all()


@pytest.mark.parametrize("dtype", ["category", "string", "Int64"])
def test_columns_of_dask_frames(X, dtype):
    column = pd.Series(np.arange(ROWS) % 3).astype(dtype)
    assert_array_equal(as_labels(dd.from_pandas(column, 3), X, lazy=True).codes[:], np.arange(ROWS) % 3)
    with pytest.raises(ValueError, match="at row 7"):
        as_labels(dd.from_pandas(column.mask(column.index == 7), 3), X, lazy=True)


def test_a_masked_value_is_refused(X):
    y = da.ma.masked_equal(da.arange(ROWS, chunks=50), 120)
    with pytest.raises(ValueError, match="missing at row 120"):
        as_numbers(y, X, lazy=True)


def test_a_checkpoint_knows_a_vector_by_its_values(X, tmp_path):
    def digest(y):
        return Digests().of_job(X.view, as_numbers(y, X, lazy=True))

    first, again, other = (digest(da.from_array(values, 50)) for values in (NUMBERS, NUMBERS, -NUMBERS))
    assert first == again != other
    path = to_zarr(tmp_path / "y.zarr", NUMBERS, (50,))
    before = digest(path)
    assert digest(path) == before
    zarr.open_array(path)[:] = np.round(NUMBERS)
    assert digest(path) != before


@pytest.mark.parametrize("new", [-NUMBERS, NUMBERS[:3]], ids=["other values", "shorter"])
def test_a_file_that_is_saved_again_is_refused(X, new, tmp_path):
    path = holding(NUMBERS, "npy", tmp_path)
    y, again = (as_numbers(path, X, lazy=True) for _ in range(2))
    assert Digests().of(y) == Digests().of(again)
    np.save(path, new)
    with pytest.raises(OSError, match=r"y\.npy was changed or replaced"):
        y[:50]


def assert_fits_and_scores(tmp_path):
    values, weights = np.c_[np.cos(NUMBERS), np.arange(ROWS) % 7], np.arange(ROWS) % 3
    X, labels = to_zarr(tmp_path / "values.zarr", values, (120, 2)), NUMBERS > 0.5
    expected = linear_model.Ridge().fit(values, NUMBERS, weights).coef_
    for kind in "numpy", "npy", "dask":
        assert_allclose(Ridge().fit(X, holding(NUMBERS, kind, tmp_path), weights).coef_, expected)
    area = roc_auc_score(labels, da.from_array(values[:, 0], 120))
    assert_allclose(area, metrics.roc_auc_score(labels, values[:, 0]))


def test_scratch_space_that_cannot_be_made_is_done_without(X, tmp_path):
    (tmp_path / "scratch").touch()
    assert_fits_and_scores(tmp_path)


@slow
@pytest.mark.parametrize("lack", ["unseen", "no credentials", "read-only"])
def test_so_is_scratch_space_that_the_workers_cannot_use(X, lack, tmp_path):
    refusing = {"side_effect": PermissionError}
    name, effect = {
        "unseen": ("is_visible", {"return_value": False}),
        "no credentials": ("is_visible", refusing),
        "read-only": ("_prepare", refusing),
    }[lack]
    with threaded_cluster() as cluster, Client(cluster), mock.patch.object(SharedFolder, name, **effect):
        assert_fits_and_scores(tmp_path)
    assert not list((tmp_path / "scratch").iterdir())


def test_scratch_space_goes_with_the_vector(X, tmp_path):
    y = as_numbers(da.from_array(NUMBERS, 50), X, lazy=True)
    assert list((tmp_path / "scratch").iterdir())
    del y
    assert not list((tmp_path / "scratch").iterdir())
