"""Vectors meet the rows of their own names, however they are held."""

import gc
import os
import weakref

import anndata
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.metrics
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.base.alignment import align, read_vector
from dml.decomposition import PCA
from dml.engine.passes import results
from dml.linear_model import LinearRegression, LogisticRegression
from dml.model_selection import cross_val_score, cross_validate, train_test_split
from dml.neighbors import KNeighborsClassifier

rng = np.random.default_rng(0)
VALUES, IDS = rng.normal(size=(60, 3)), np.array([f"u{row}" for row in range(60)], object)
NUMBERS = VALUES @ [1, 2, 3]
LABELS = np.where(VALUES[:, 0] + rng.normal(size=60) > 0, "yes", "no").astype(object)
WEIGHTS = rng.uniform(0.5, 2, 60)


@pytest.fixture(autouse=True)
def X(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dml.write(VALUES, "X.zarr", row_names=IDS, feature_names=list("abc"))
    return dml.open("X.zarr")


def shuffled(values, seed=1, ids=IDS):
    return pd.Series(values, pd.Index(ids, name="id"), name="y").sample(frac=1, random_state=seed)


def held_as(kind, series):
    match kind:
        case "csv" | "parquet":
            getattr(series.to_frame(), f"to_{kind}")(f"y.{kind}")
            return f"y.{kind}/y"
        case "zarr" | "zarr object":
            dml.write(series, "y.zarr")
            return "y.zarr" if kind == "zarr" else zarr.open_group("y.zarr")
        case "obs":
            anndata.AnnData(np.zeros((len(series), 1)), obs=series.to_frame()).write_zarr("cells.zarr")
            return "cells.zarr/obs/y"
        case "dask":
            return dd.from_pandas(series, npartitions=3, sort=False)
        case "arrow":
            return pa.Table.from_pandas(series.reset_index())
        case "polars":
            return pl.from_pandas(series.reset_index())
        case "xarray":
            return xr.DataArray(series.to_numpy(), {"id": series.index.to_numpy()})
    return series


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("values", [NUMBERS, LABELS], ids=["numbers", "text"])
@pytest.mark.parametrize(
    "kind", ["series", "csv", "parquet", "zarr", "zarr object", "obs", "dask", "arrow", "polars", "xarray"]
)
def test_each_holder_is_matched_by_name_and_may_have_more_rows(kind, values, X):
    aligned = align(held_as(kind, shuffled([*values, values[0]], ids=[*IDS, "other"])), "y", X)
    assert aligned.by_name
    assert aligned.complete("y").ravel().tolist() == pytest.approx(values.tolist())


@pytest.mark.parametrize("ids", [1000 + 7 * np.arange(60), np.arange(60), pd.date_range("2001", periods=60)])
def test_an_index_of_numbers_or_dates_names_rows(ids):
    frame = pd.DataFrame(VALUES, pd.Index(ids, name="id"))
    assert_allclose(LinearRegression().fit(frame, shuffled(NUMBERS, ids=ids)).coef_, [1, 2, 3])


@pytest.mark.parametrize("index", [None, 5 + 2 * np.arange(60)])
def test_an_index_that_only_numbers_the_rows_goes_by_position(index, X):
    aligned = align(pd.Series(NUMBERS, index), "y", X)
    assert not aligned.by_name
    assert_array_equal(aligned.values, NUMBERS)


def test_equal_indexes_are_not_turned_into_text():
    frame = pd.DataFrame(VALUES, rng.integers(9, size=60))
    X = dml.open(frame)
    assert align(frame[0], "y", X).by_name
    assert not X.lazy_row_names.are_loaded


@pytest.mark.parametrize("gap", ["absent", "blank"])
@pytest.mark.parametrize("values", [NUMBERS, LABELS], ids=["numbers", "text"])
def test_missing_targets_are_counted_unless_their_weight_is_zero(gap, values, X):
    y, lacking = shuffled(values), IDS[[3, 40, 41]]
    y = y.drop(lacking) if gap == "absent" else y.mask(y.index.isin(lacking))
    model = LinearRegression() if values is NUMBERS else LogisticRegression()
    with pytest.raises(ValueError, match=r"3 of the 60 rows.*X\[names\] \(--drop-unlabelled\)"):
        model.fit(X, y)
    kept = ~np.isin(IDS, lacking)
    weights = shuffled(WEIGHTS * kept, seed=2)
    found, score = model.fit(X, y, weights).coef_, model.score(X, y, weights)
    assert_allclose(found, model.fit(VALUES[kept], values[kept], WEIGHTS[kept]).coef_, rtol=1e-4)
    assert score == pytest.approx(model.score(VALUES[kept], values[kept], WEIGHTS[kept]))


def test_a_repeated_name_is_refused(X):
    with pytest.raises(ValueError, match="repeats 'u7'"):
        read_vector(shuffled([*NUMBERS, 0], ids=[*IDS, "u7"]), "y", X)


@pytest.mark.parametrize("source", ["result", "persisted", "store"])
def test_names_that_dask_operations_lost_are_not_replaced_by_position(source, X):
    array = da.from_zarr("X.zarr/X") if source == "store" else PCA(3).fit(X).transform(X)
    array = (array.persist() if source == "persisted" else array)[::-1]
    with pytest.raises(ValueError, match="X was made by Dask operations"):
        LinearRegression().fit(array, shuffled(NUMBERS))
    named = dml.open(array, row_names=IDS[::-1])
    for given in ((named, shuffled(NUMBERS)), (array, NUMBERS[::-1])):
        assert LinearRegression().fit(*given).score(*given) == pytest.approx(1)


def test_a_target_that_lost_its_names_must_come_from_the_same_rows(X):
    assert_allclose(read_vector(2 * X.to_dask()[:, 0], "y", X), 2 * VALUES[:, 0])
    with pytest.raises(ValueError, match="y was made by Dask operations"):
        read_vector(2 * dml.open(X, row_names=IDS[::-1]).to_dask()[:, 0], "y", X)


def test_a_persisted_result_keeps_its_row_names_and_a_forgotten_one_is_refused(X):
    model = PCA(3).fit(X)
    kept = model.transform(X).persist()
    gc.collect()
    assert_array_equal(dml.open(kept).row_names, IDS)
    for _ in range(results._MOST_OUTLIVING):
        X.to_dask()
    gc.collect()
    with pytest.raises(ValueError, match="lost"):
        LinearRegression().fit(kept, shuffled(NUMBERS))


def test_a_dropped_result_does_not_keep_its_source_alive():
    X = dml.open("X.zarr")
    source = weakref.ref(X.source)
    PCA(1).fit(X).transform(X)
    del X
    gc.collect()
    assert source() is None


def test_a_result_of_nameless_data_is_written_as_a_plain_array():
    dml.write(PCA(2).fit_transform(da.from_array(VALUES)), "scores.zarr")
    assert zarr.open_array("scores.zarr").shape == (60, 2)


def test_a_store_that_lost_its_names_says_so():
    os.remove("X.zarr/row/zarr.json")
    with pytest.raises(OSError, match=r"X\.zarr/row are gone"):
        LinearRegression().fit("X.zarr", shuffled(NUMBERS))


@pytest.mark.parametrize("name", [name for name in dml.metrics.__all__ if name != "get_scorer"])
def test_each_metric_matches_truth_and_weights_to_the_predictions(name, X):
    truth = NUMBERS + VALUES[:, 0] ** 2 if name.endswith(("error", "r2_score")) else LABELS
    model = (LogisticRegression() if truth is LABELS else LinearRegression()).fit(VALUES, truth)
    predict = model.predict_proba if name in ("log_loss", "roc_auc_score") else model.predict
    options = {"pos_label": "yes"} if name == "f1_score" else {}
    plain = predict(VALUES)[:, 1] if name == "roc_auc_score" else predict(VALUES)
    expected = getattr(sklearn.metrics, name)(truth, plain, sample_weight=WEIGHTS, **options)
    metric, weights = getattr(dml.metrics, name), shuffled(WEIGHTS, seed=2)
    assert_allclose(metric(shuffled(truth), predict(X), sample_weight=weights, **options), expected)
    assert_allclose(metric(pd.Series(truth, IDS), plain, sample_weight=weights, **options), expected)


def test_a_result_in_memory_is_matched_by_name_where_that_is_plain():
    frame, y = pd.DataFrame(VALUES, IDS), shuffled(VALUES[:, 0])
    scores = dml.preprocessing.StandardScaler().fit_transform(frame)
    predicted = LinearRegression().fit(scores, y).predict(scores)
    assert type(predicted) is np.ndarray
    assert dml.open(predicted).row_names is None
    assert_allclose(predicted, VALUES[:, 0], atol=1e-12)
    assert dml.metrics.r2_score(y, predicted) == pytest.approx(1)
    for index in (None, IDS[::-1][:1].repeat(len(IDS)), [f"other {name}" for name in IDS]):
        assert dml.metrics.r2_score(pd.Series(VALUES[:, 0], index), predicted) == pytest.approx(1)
    assert dml.metrics.r2_score(y, predicted.copy()) < 0


def test_log_loss_takes_the_order_of_classes_from_column_names_and_never_guesses_it():
    truth, chances = (
        ["oak", "elm", "oak"],
        pd.DataFrame([[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]], columns=["oak", "elm"]),
    )
    assert dml.metrics.log_loss(truth, chances) == pytest.approx(-np.log([0.9, 0.8, 0.7]).mean())
    with pytest.raises(ValueError, match="not sorted"):
        dml.metrics.log_loss(truth, chances.to_numpy(), labels=["oak", "elm"])


@pytest.mark.parametrize("kind", ["csv", "series"])
def test_a_split_matches_by_name_and_lines_up_with_another_of_the_same_seed(kind, X):
    y = held_as(kind, shuffled(LABELS))
    train, _, y_train, _ = train_test_split(X, y, stratify=y, random_state=0)
    rows = train_test_split(np.arange(60), stratify=LABELS, random_state=0)[0]
    assert_array_equal(train.row_names, IDS[rows])
    assert_array_equal(y_train, LABELS[rows])


def test_groups_are_matched_by_name_and_kept_apart_by_a_number_of_folds(X):
    donors = np.arange(60) % 12
    for model, y in ((KNeighborsClassifier(), LABELS), (LinearRegression(), NUMBERS)):
        folds = cross_validate(model, X, y, groups=shuffled(donors), cv=3, return_indices=True)["indices"]
        for train, test in zip(folds["train"], folds["test"], strict=True):
            assert set(donors[train]).isdisjoint(donors[test])
    assert_allclose(cross_val_score(LinearRegression(), X, shuffled(NUMBERS), cv=3), 1)
