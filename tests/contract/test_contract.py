"""What every estimator promises, whatever the storage, chunking and scheduler."""

import inspect
from functools import cache

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import get_task_stream
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import dml
from tests.contract.registry import CASES
from tests.support import as_storage, counted, to_zarr
from tests.support.faults import one_tile_a_region, slow
from tests.support.merging import counting_merges

NAMES = [type(case.estimator).__name__ for case in CASES]
every_case = pytest.mark.parametrize("index", range(len(CASES)), ids=NAMES)
LAYOUTS = [
    ("zarr3", (50, 8)),
    ("zarr2", (120, 3)),
    ("dask", (37, 5)),
    ("dask-csr", (64, 8)),
    ("csc", (120, 8)),
]


def data(case):
    rng = np.random.default_rng(0)
    X = np.round(rng.gamma(2, size=(120, 8)) * (rng.random((120, 8)) < 0.7) * np.linspace(3, 1, 8), 2)
    y = X[:, 0] - 2 * X[:, 5] + rng.standard_normal(120)
    if is_classifier(case.estimator) or case.estimator.get_params().get("score_func"):
        y = np.digitize(y, np.quantile(y, [0.3, 0.7]))
    return (case.prepare(X) if case.prepare else X), y


def result(estimator, X):
    methods = "predict_proba", "predict", "transform", "kneighbors_graph"
    method = next(name for name in methods if hasattr(estimator, name))
    return getattr(estimator, method)(X)


def values(output):
    (output,) = dask.compute(output)
    return output.toarray() if scipy.sparse.issparse(output) else output


@cache
def in_memory(index):
    X, y = data(CASES[index])
    fitted = clone(CASES[index].estimator).fit(X, y)
    return fitted, values(result(fitted, X))


def assert_agrees(index, fitted, output):
    reference, expected = in_memory(index)
    # A selector may well choose the same columns from wrong figures.
    ours, theirs = (getattr(model, "estimator_", model) for model in (fitted, reference))
    for name in ("scores_", "variances_", "dispersions_norm_", "coef_"):
        if hasattr(reference, "get_support") and hasattr(theirs, name):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), CASES[index].rtol)
    np.testing.assert_allclose(values(output), expected, atol=CASES[index].rtol * np.nanmax(np.abs(expected)))


def test_every_public_estimator_is_registered():
    modules = [getattr(dml, name) for name in dml._MODULES]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    estimators = {
        kind.__name__ for kind in public if inspect.isclass(kind) and issubclass(kind, BaseEstimator)
    }
    assert estimators <= set(NAMES)


@pytest.mark.parametrize(
    "index", [pytest.param(n, id=name, marks=slow if n % 3 else ()) for n, name in enumerate(NAMES)]
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(index):
    case = CASES[index]
    check_estimator(clone(case.estimator), expected_failed_checks=case.expected_failures, on_skip=None)


@every_case
def test_storage_and_chunking_change_nothing(index, tmp_path):
    case = CASES[index]
    (X, y), merged = data(case), {}
    for kind, chunks in LAYOUTS:
        if "cs" in kind and not get_tags(case.estimator).input_tags.sparse:
            continue
        stored = as_storage(kind, X, chunks, tmp_path)
        with counting_merges() as merges:
            fitted = clone(case.estimator).fit(stored, da.from_array(y, chunks=29))
        if kind != "csc" and fitted.report_.passes:
            merged[kind] = bool(merges)
        output = result(fitted, stored)
        assert isinstance(output, da.Array) == (kind != "csc")
        assert_agrees(index, fitted, output)
    if merged:
        # Whole rows make one region of the second store, and whole columns of the first.
        assert merged["zarr3"] or merged["zarr2"]
        assert merged["dask"]


@every_case
def test_a_cluster_changes_nothing(index, tmp_path, client):
    X, y = data(CASES[index])
    stored = to_zarr(tmp_path / "x.zarr", X, (50, 5))
    with one_tile_a_region(), get_task_stream(client) as ran:
        fitted = clone(CASES[index].estimator).fit(stored, y)
    assert any("merge" in str(task["key"]) for task in ran.data) == bool(fitted.report_.passes)
    assert_agrees(index, fitted, result(fitted, stored))


@every_case
def test_reads_are_planned_counted_and_lazy(index, tmp_path):
    X, y = data(CASES[index])
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (50, 8)))
    estimator = clone(CASES[index].estimator)
    plan = dml.plan(estimator, stored, y)
    assert not reads
    estimator.fit(stored, y)
    assert bool(plan.passes) == bool(reads)
    assert max(reads.values(), default=0) <= estimator.report_.passes
    assert (estimator.report_.bytes_read > 0) == bool(reads)
    reads.clear()
    result(estimator, stored)
    assert not reads


@every_case
def test_a_saved_model_gives_the_same_bits(index, tmp_path):
    fitted, expected = in_memory(index)
    dml.save(fitted, tmp_path / "model.zarr")
    loaded = dml.load(tmp_path / "model.zarr")
    assert loaded.report_ == fitted.report_
    np.testing.assert_array_equal(values(result(loaded, data(CASES[index])[0])), expected)


@every_case
def test_new_columns_are_matched_by_name(index):
    X, y = data(CASES[index])
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    fitted = clone(CASES[index].estimator).fit(frame, y)
    assert list(fitted.feature_names_in_) == list("abcdefgh")
    assert_agrees(index, fitted, result(fitted, frame.assign(text="word")[["text", *"hbacdefg"]]))
    for lacking in (frame.drop(columns="c"), dml.open(frame.rename(columns={"c": "z"}))):
        with pytest.raises(ValueError, match=r"lacks 1 of the 8 .*: 'c'"):
            result(fitted, lacking)
