import dataclasses
import json
import os
import sys
import types

import numpy as np
import pytest
import scipy.sparse
import sklearn.pipeline
import sklearn.preprocessing
import zarr
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

import dml
from dml.base.estimator import Fitted
from dml.io.models import catalog


class Holder(BaseEstimator):
    """Stands for any estimator that dml may gain."""

    def __init__(self, parameter=None):
        self.parameter = parameter


Holder.__module__ = "dml.future.private"


@pytest.fixture(autouse=True)
def future_module(monkeypatch):
    module = types.ModuleType("dml.future")
    module.Holder, module.__all__ = Holder, ["Holder"]
    monkeypatch.setitem(sys.modules, "dml.future", module)
    monkeypatch.setattr(dml, "_MODULES", (*dml._MODULES, "future"))


def holding(value):
    holder = Holder(value)
    holder.fitted_, holder._private = value, [value]
    return holder


def round_trip(estimator, tmp_path):
    dml.save(estimator, tmp_path / "model")
    return dml.load(tmp_path / "model")


def assert_same(found, expected):
    assert type(found) is type(expected)
    if scipy.sparse.issparse(expected):
        assert_same(found.toarray(), expected.toarray())
    elif isinstance(expected, np.ndarray):
        assert (found.dtype, found.shape, found.flags.fnc) == (
            expected.dtype,
            expected.shape,
            expected.flags.fnc,
        )
        assert found.flags.writeable
        if expected.dtype.kind in "biuf" and type(expected) is np.ndarray:
            assert found.tobytes() == expected.tobytes()
        else:
            assert repr(found.tolist()) == repr(expected.tolist())
    elif isinstance(expected, BaseEstimator):
        assert vars(found).keys() == vars(expected).keys()
        for name, value in vars(expected).items():
            assert_same(getattr(found, name), value)
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.dtype):
        assert found == expected
    else:
        assert repr(found) == repr(expected)


GRID = np.arange(6.0).reshape(2, 3)
VALUES = {
    "plain": [None, True, 10**30, -0.0, 0.1, np.nan, -np.inf, 1j, "naïve \udc80", b"\0\xff"],
    "scalars": [np.float32("nan"), np.int8(-3), np.True_, np.float64(1), np.str_("a"), np.datetime64("2020")],
    "containers": [(1, [2, ()]), {1}, slice(1, None, 2), range(3), Bunch(a=1), {"type": "array"}],
    "keys": {0: 1.0, np.int64(1): 2, (1, "a"): None, None: 3, "0": 4},
    "dtypes": [np.dtype(">f4"), np.dtype([("a", "i1"), ("b", "f8", 2)], align=True), np.float32, float],
    "matrix": GRID,
    "fortran": GRID.T,
    "strided": GRID[:, ::2],
    "big-endian": GRID.astype(">i2"),
    "half": GRID.astype("f2"),
    "bool": GRID > 2,
    "complex": GRID * 1j,
    "empty": np.empty((0, 3)),
    "0-d": np.array(2.5),
    "large": np.arange(1_100_000.0).reshape(1100, 1000)[:, :999].astype("i8"),
    "text": [np.array(["a", "é"]), np.array([b"x"]), np.array(["a", ""], "T"), np.array([], object)],
    "objects": np.array([["a", None], [1, np.nan]], object),
    "ragged": np.array([np.arange(2), np.arange(3)], object),
    "records": np.array([(1, 2.5)], np.dtype([("left", "i1"), ("threshold", "f8")], align=True)),
    "masked": [np.ma.masked_less(GRID, 2), np.ma.array(["a", None], object, mask=[0, 1]), np.ma.array([1])],
    "sparse": [scipy.sparse.csr_array(GRID).asformat(name) for name in ("csr", "csc", "coo", "dia", "lil")],
    "sparse matrix": scipy.sparse.csc_matrix(GRID.astype("f4")),
    "functions": [np.log1p, np.add],
    "nested": Holder(holding(GRID)),
    "splitters": [
        model_selection.KFold(3, shuffle=True, random_state=1),
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.GroupShuffleSplit(2, test_size=0.3),
        model_selection.PredefinedSplit([0, 1, -1]),
        model_selection.LeaveOneOut(),
        model_selection.TimeSeriesSplit(gap=2),
    ],
}


@pytest.mark.parametrize("name", VALUES)
def test_values_round_trip_as_parameters_and_as_state(tmp_path, name):
    assert_same(round_trip(holding(VALUES[name]), tmp_path), holding(VALUES[name]))


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_random_generator_carries_on_where_it_was(tmp_path, make):
    generator = make(3)
    generator.normal()
    loaded = round_trip(Holder(generator), tmp_path).parameter
    assert loaded.normal(size=3).tolist() == generator.normal(size=3).tolist()


def test_a_forest_takes_few_files(tmp_path):
    forest = Holder([holding(np.arange(size % 50)) for size in range(1000)])
    assert_same(round_trip(forest, tmp_path), forest)
    assert len(list(tmp_path.rglob("*"))) < 15


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (lambda x: x, "<lambda>"),
        (os.system, "system"),
        (np.mean, "numpy.mean"),
        (np.frompyfunc(abs, 1, 1), "abs"),
        (sklearn.preprocessing.StandardScaler(), "StandardScaler"),
        (type("Holder", (Holder,), {"__module__": "theirs"})(), "theirs.Holder"),
        (dataclasses.make_dataclass("Theirs", [])(), "Theirs"),
        (dml.save, "save"),
    ],
)
def test_anything_else_is_refused_by_name_and_place(tmp_path, value, name):
    with pytest.raises(TypeError, match=rf"Holder.parameter\['key'\]\[0\], which is .*{name}"):
        dml.save(Holder({"key": [value]}), tmp_path / "model")
    assert not os.listdir(tmp_path)


def test_cycles_and_non_estimators_are_refused(tmp_path):
    holder = Holder()
    holder.parameter = holder
    with pytest.raises(TypeError, match="contains itself"):
        dml.save(holder, tmp_path / "model")
    with pytest.raises(TypeError, match=r"dml\.write"):
        dml.save(GRID, tmp_path / "model")


def edit_header(folder, **changes):
    metadata = json.loads((folder / "zarr.json").read_text())
    metadata["attributes"]["dml"].update(changes)
    (folder / "zarr.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    "name",
    [
        "os.system",
        "builtins.eval",
        "numpy.load",
        "dml.write",
        "dml.io.models.save_load.save",
        "record.Fitted",
    ],
)
def test_loading_builds_only_listed_classes(tmp_path, monkeypatch, name):
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "name_of", lambda _: name)
        dml.save(Holder(), tmp_path / "model")
    with pytest.raises(ValueError, match=f"names {name}, which"):
        dml.load(tmp_path / "model")


def test_loading_never_calls_a_listed_function(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "name_of", lambda _: "numpy.add")
        dml.save(Holder(), tmp_path / "model")
    with pytest.raises(ValueError, match="not a class"):
        dml.load(tmp_path / "model")


@pytest.mark.parametrize("member", ["fitted_/c/0/0", "structure/c/0", "packed/c/0"])
def test_damage_is_named(tmp_path, member):
    dml.save(holding(GRID), tmp_path / "model")
    chunk = tmp_path / "model" / member
    whole = chunk.read_bytes()
    for damaged in [whole[:-1], b"", whole[:20] + bytes([whole[20] ^ 1]) + whole[21:]]:
        chunk.write_bytes(damaged)
        with pytest.raises(OSError, match=f"{member} is damaged"):
            dml.load(tmp_path / "model")
    chunk.unlink()
    with pytest.raises(OSError, match=f"{member} is missing"):
        dml.load(tmp_path / "model")


def test_what_is_not_a_readable_model_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        dml.load(tmp_path / "model")
    zarr.create_array(tmp_path / "array", data=GRID)
    with pytest.raises(ValueError, match="not a model"):
        dml.load(tmp_path / "array")
    dml.save(Holder(), tmp_path / "model")
    edit_header(tmp_path / "model", format=2)
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        dml.load(tmp_path / "model")
    (tmp_path / "model/zarr.json").write_text("{")
    with pytest.raises(OSError, match="damaged"):
        dml.load(tmp_path / "model")
    dml.save(Holder(1), tmp_path / "model", overwrite=True)
    assert dml.load(tmp_path / "model").parameter == 1


def test_a_model_on_an_object_store(tmp_path):
    url = f"memory://{tmp_path.name}/model"
    dml.save(holding(GRID), url)
    with pytest.raises(FileExistsError):
        dml.save(Holder(), url)
    assert_same(dml.load(url), holding(GRID))


def test_a_verified_projection_keeps_its_distortion(tmp_path):
    X = np.random.default_rng(0).random((10, 300))
    model = dml.random_projection.GaussianRandomProjection(200, eps=0.9, verify=True, random_state=0).fit(X)
    assert round_trip(model, tmp_path).distortion_ == model.distortion_
    assert catalog.name_of(type(model.distortion_)) == "record.Distortion"


def test_only_listed_records_are_saved(tmp_path):
    with pytest.raises(TypeError, match="Fitted"):
        dml.save(holding(Fitted("tsqr")), tmp_path / "model")


def test_records_and_public_functions_round_trip(tmp_path):
    value = [dml.plan(dml.decomposition.PCA(1), GRID), dml.linalg.svd]
    assert round_trip(Holder(value), tmp_path).parameter == value


def test_a_fitted_pca_gives_the_same_bits_and_opens_as_plain_zarr(tmp_path):
    data = np.random.default_rng(0).normal(size=(40, 6)).astype("f4")
    pca = dml.decomposition.PCA(3, scale=True, whiten=True).fit(dml.open(data, feature_names=list("abcdef")))
    loaded = round_trip(pca, tmp_path)
    assert_same(loaded, pca)
    named = dml.open(data, feature_names=list("abcdef"))
    np.testing.assert_array_equal(loaded.transform(named), pca.transform(named))
    group = zarr.open_group(tmp_path / "model", mode="r")
    assert group.attrs["dml"]["class"] == "dml.decomposition.PCA"
    np.testing.assert_array_equal(group["components_"][:], pca.components_)


def test_a_pipeline_round_trips_unfitted_and_fitted(tmp_path):
    data = np.random.default_rng(0).normal(size=(40, 6))
    pipeline = sklearn.pipeline.make_pipeline(
        dml.decomposition.PCA(4), "passthrough", dml.decomposition.PCA(2)
    )
    assert_same(round_trip(pipeline, tmp_path / "unfitted"), pipeline)
    loaded = round_trip(pipeline.fit(data), tmp_path / "fitted")
    np.testing.assert_array_equal(loaded.transform(data), pipeline.transform(data))


def test_a_model_is_not_taken_for_a_matrix(tmp_path):
    pca = dml.decomposition.PCA(2).fit(np.random.default_rng(0).random((9, 4)))
    dml.save(pca, tmp_path / "model")
    with pytest.raises(ValueError, match="is a saved model"):
        dml.open(tmp_path / "model")
    assert dml.open(tmp_path / "model", array="components_").shape == (2, 4)
