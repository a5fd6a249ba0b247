import os
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import dml


def test_the_output_holds_the_model_the_scores_and_the_table(run, values):
    printed = run("pca in.zarr -k 3 -o out")
    reference = PCA(3).fit(values)
    assert sorted(os.listdir("out")) == ["dml.json", "model.zarr", "scores.zarr", "variance.csv"]
    scores = xr.open_zarr("out/scores.zarr").X.to_pandas()
    assert (list(scores.columns), list(scores.index[:2])) == (["PC1", "PC2", "PC3"], ["r0", "r1"])
    assert_allclose(scores, reference.transform(values), atol=1e-8)
    table = pd.read_csv("out/variance.csv", index_col="component")
    assert_allclose(table.variance, reference.explained_variance_)
    assert_allclose(table.cumulative, reference.explained_variance_ratio_.cumsum())
    assert f"{reference.explained_variance_[2]:.6g}" in printed
    assert list(dml.load("out").feature_names_in_) == list("abcdef")


def test_options_reach_the_estimator(run, values):
    result = run.json("pca in.zarr -k 0.6 -o out --scale --whiten --solver tsqr --tol 1e-6 --seed 0")
    assert dml.load("out/model.zarr").get_params().items() >= {
        ("n_components", 0.6), ("scale", True), ("whiten", True), ("svd_solver", "tsqr"), ("tol", 1e-6),
    }  # fmt: skip
    truth = np.linalg.eigvalsh(np.corrcoef(values.T))[::-1]
    kept = truth[: np.searchsorted(truth.cumsum() / 6, 0.6) + 1]
    assert_allclose([row["variance"] for row in result["components"]], kept)
    assert result["report"]["solver"] == "tsqr"


@pytest.mark.parametrize("option", ["--transpose", "--rows 1", "--rows cell"])
def test_options_reach_the_reader(run, values, option):
    group = zarr.open_group("group.zarr", mode="w")
    group.create_array("other", data=values)
    stored = np.vstack([values.T, np.full(60, -9)])
    group.create_array("X", data=stored, chunks=(3, 25), dimension_names=["gene", "cell"])
    result = run.json(f"pca group.zarr --array X {option} --missing-value -9 -k 2 -o out")
    assert result["shape"] == [60, 7]
    assert_allclose([row["variance"] for row in result["components"]], PCA(2).fit(values).explained_variance_)


def test_absent_chunks_fill_only_on_request(run, values):
    values[:20] = 0
    zarr.create_array("holes.zarr", data=values, chunks=(20, 6))
    assert "c/0/0" in run.error("pca holes.zarr -k 2 -o out")
    assert run.json("pca holes.zarr -k 2 -o out --absent-chunks fill")["report"]["absent_chunks"] == 1


def test_absent_chunks_of_a_target(run, values):
    np.save("x.npy", values)
    y = np.where(np.arange(len(values)) < 20, 0, values[:, 0])
    zarr.create_array("y.zarr", data=y, chunks=(20,), overwrite=True)
    assert "--absent-chunks fill" in run.error("fit Ridge x.npy y.zarr -o model")
    run("fit Ridge x.npy y.zarr -o model --absent-chunks fill")
    np.testing.assert_allclose(dml.load("model").coef_, dml.linear_model.Ridge().fit(values, y).coef_)


def test_a_dry_run_reads_and_writes_nothing(run, values):
    Path("in.zarr/X/c/0/0").write_bytes(b"unreadable")
    plan = run.json("pca in.zarr -k 2 --dry-run --memory-limit 200MB")
    assert plan["passes"] == plan["tasks"] == 1
    assert 0 < plan["memory"] < 200e6
    assert plan["solver"] in run("pca in.zarr -k 2 -o out --dry-run")
    assert "the input" in run.error("pca in.zarr -k 2 -o in.zarr --dry-run")
    assert os.listdir() == ["in.zarr"]


def test_an_unusable_output_is_refused_before_the_fit(run, values, monkeypatch):
    run("pca in.zarr -k 2 -o out")
    run("pca in.zarr -k 3 -o out --overwrite")
    Path("notes").write_text("mine")
    monkeypatch.setattr(dml.decomposition.PCA, "fit", lambda *_: pytest.fail("the fit began"))
    assert "--overwrite" in run.error("pca in.zarr -k 2 -o out")
    assert "the input" in run.error("pca in.zarr -k 2 -o in.zarr/out")
    assert "the input" in run.error("pca out/scores.zarr -k 2 -o out --overwrite")
    assert "is a file" in run.error("pca in.zarr -k 2 -o notes --overwrite")
    assert "not a folder" in run.error("pca in.zarr -k 2 -o notes/out")
    Path("out/plot.png").touch()
    assert "plot.png" in run.error("pca in.zarr -k 2 -o out --overwrite")
    assert dml.load("out").n_components_ == 3


def test_bad_input_is_one_line_and_loses_nothing(run, values):
    run("pca in.zarr -k 2 -o out")
    values[41, 3] = np.nan
    dml.write(values, "nan.zarr")
    assert "row 41, column 3" in run.error("pca nan.zarr -k 2 -o out --overwrite --json")
    assert "nowhere.zarr" in run.error("pca nowhere.zarr -k 2 -o out --overwrite")
    assert "7" in run.error("pca in.zarr -k 7 -o out --overwrite")
    assert "limit" in run.error("pca in.zarr -k 2 -o out --overwrite --memory-limit 1kB")
    assert sorted(os.listdir()) == ["in.zarr", "nan.zarr", "out"]
    assert dml.load("out").n_components_ == 2
    assert dask.config.get("dml.memory-limit", None) != 1000


def test_every_scheduler_gives_the_same_scores(run, values, cluster):
    Path("scheduler.json").write_text(f'{{"address": "{cluster.scheduler_address}"}}')
    expected = PCA(2).fit_transform(values)
    for scheduler in ["synchronous", "threads", cluster.scheduler_address, "scheduler.json"]:
        tasks_before = cluster.scheduler.n_tasks
        run(f"pca in.zarr -k 2 -o out --overwrite --scheduler {scheduler}")
        assert_allclose(zarr.open_array("out/scores.zarr/X", mode="r")[:], expected, atol=1e-8)
        assert (cluster.scheduler.n_tasks > tasks_before) == (scheduler not in ["synchronous", "threads"])
