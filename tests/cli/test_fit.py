import csv

import numpy as np
import pytest
import sklearn.linear_model
import sklearn.model_selection
import zarr

import dml
from dml.cli.estimators import build_grid, build_model, find_estimator
from tests.contract.registry import CASES
from tests.support.long_vectors import never_loaded


@pytest.fixture
def y(values, tmp_path):
    targets = values[:, 0] - values[:, 2] + np.random.default_rng(1).normal(size=60)
    dml.write(targets, tmp_path / "y.zarr")
    dml.write(np.where(targets > 0, "up", "down"), tmp_path / "labels.zarr")
    return targets


def test_long_targets_and_weights_stay_in_their_stores(run, values, y):
    weights = np.arange(60) % 3
    dml.write(values, "plain.zarr")
    dml.write(weights, "w.zarr")
    dml.write(np.where(weights, y, np.nan), "gaps.zarr")
    with never_loaded():
        run("fit Ridge plain.zarr gaps.zarr --weights w.zarr -o out")
        run("cv LogisticRegression plain.zarr labels.zarr --folds 2")
    expected = sklearn.linear_model.Ridge().fit(values, y, weights)
    np.testing.assert_allclose(dml.load("out").coef_, expected.coef_)


def test_the_table_holds_every_estimator():
    for case in CASES:
        assert find_estimator(type(case.estimator).__name__.lower()) is type(case.estimator)


def test_parameters_are_read_from_text():
    model = build_model(
        "SelectKBest(k=2),Ridge", ["selectkbest__score_func=f_regression", "ridge__fit-intercept=false"]
    )
    assert (model[0].k, model[0].score_func, model[1].fit_intercept) == (
        2,
        dml.feature_selection.f_regression,
        False,
    )
    search = build_model(
        "GridSearchCV", ["estimator=PCA", "param_grid={'tol': [1e-3]}", "estimator__svd_solver=tsqr"]
    )
    assert (search.estimator.svd_solver, search.param_grid) == ("tsqr", {"tol": [0.001]})
    grid = build_grid(model, ["ridge__alpha=1,0.5,[1,2],none,auto,a-b", "selectkbest=PCA(3),passthrough"])
    assert grid["ridge__alpha"] == [1, 0.5, [1, 2], None, "auto", "a-b"]
    assert (grid["selectkbest"][0].n_components, grid["selectkbest"][1]) == (3, "passthrough")


def test_fit_then_predict(run, values, y):
    assert run.json("fit ridge in.zarr y.zarr --dry-run")["passes"] == 1
    assert run.json("fit Ridge in.zarr y.zarr --set alpha=30 -o model")["report"]["passes"] == 1
    run("predict model in.zarr -o out.zarr")
    written = dml.open("out.zarr")
    expected = sklearn.linear_model.Ridge(30).fit(values, y).predict(values)
    np.testing.assert_allclose(written.to_dask()[:, 0], expected)
    assert written.row_names[59] == "r59"
    assert "no predict_proba" in run.error("predict model in.zarr --probabilities -o other.zarr")


def test_a_pipeline_predicts_text_labels(run, values, y):
    run("cv StandardScaler,LogisticRegression in.zarr labels.zarr --grid logisticregression__C=1,99 -o model")
    run("predict model in.zarr -o out.zarr")
    assert np.mean(zarr.open_array("out.zarr/X", mode="r")[:] == np.where(y > 0, "up", "down")) > 0.9
    run("predict model in.zarr --probabilities -o shares.zarr")
    assert list(dml.open("shares.zarr").feature_names) == ["down", "up"]


def test_cv_gives_scikit_learns_scores_in_one_pass(run, values, y, tmp_path):
    result = run.json("cv Ridge in.zarr y.zarr --grid alpha=1,100,1e4 --folds 3 --shuffle -o best")
    folds = sklearn.model_selection.KFold(3, shuffle=True, random_state=0)
    peer = sklearn.model_selection.GridSearchCV(
        sklearn.linear_model.Ridge(), {"alpha": [1, 100, 1e4]}, cv=folds
    )
    expected = peer.fit(values, y).cv_results_
    assert [row["mean_test_score"] for row in result["candidates"]] == pytest.approx(
        expected["mean_test_score"]
    )
    assert (result["best_params"], result["report"]["passes"]) == (peer.best_params_, 1)
    rows = csv.DictReader((tmp_path / "best/cv.csv").read_text().splitlines())
    assert [float(row["split2_test_score"]) for row in rows] == pytest.approx(expected["split2_test_score"])


def test_cv_without_targets_and_with_groups_or_several_scores(run, values, y):
    assert run.json("cv PCA in.zarr --grid n_components=1,5 --time-series --folds 2")["best_params"] == {
        "n_components": 5
    }
    printed = run(
        "cv Ridge in.zarr y.zarr --groups labels.zarr --folds 2 --scoring r2 --scoring neg_max_error"
    )
    assert "mean_test_neg_max_error" in printed


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit Rigde in.zarr y.zarr -o m", 2, "Did you mean Ridge"),
        ("fit Ridge in.zarr -o m", 2, "Missing argument 'Y'"),
        ("fit Ridge in.zarr y.zarr --set alfa=1 -o m", 2, "'alfa'. It has alpha"),
        ("fit Ridge in.zarr y.zarr --set alpha -o m", 2, "not NAME=VALUE"),
        ("fit Ridge in.zarr y.zarr -o y.zarr --overwrite", 1, "y.zarr"),
        ("cv Ridge in.zarr y.zarr --grid alfa=1,2", 2, "no parameter 'alfa'"),
        ("cv Ridge in.zarr y.zarr --grid alpha=-1", 1, "Fold 0 of Ridge with alpha=-1"),
        ("cv LogisticRegression in.zarr labels.zarr --folds 40", 1, "too few for 40"),
    ],
)
def test_mistakes_are_named(run, y, line, status, message):
    assert message in run.error(line, status)
