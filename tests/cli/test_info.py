import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import dml


def test_a_matrix(run):
    zarr.create_array("big.zarr", shape=(10**6, 3000), chunks=(5000, 1000), dtype="int8")
    found = run.json("info big.zarr --transpose")
    assert (found["shape"], found["chunks"], found["dtype"]) == ([3000, 10**6], [1000, 5000], "int8")
    assert "1,000,000 x 3,000" in run("info big.zarr")
    assert "3 GB" in run("info big.zarr")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_large_table_is_not_converted(run, kind, monkeypatch):
    table = pd.DataFrame({"id": ["p", "q"], "a": [1.5, 2], "b": [3.5, 4], "c": [5.5, 6]})
    getattr(table, f"to_{kind}")(f"in.{kind}", index=False)
    line = f"info in.{kind} --drop c"
    read = [run.json(line), run.json(f"{line} --transpose")]
    assert read[0]["shape"] == [2, 2]

    monkeypatch.setattr(importlib.import_module("dml.cli.info"), "_LARGEST_TABLE_READ", 10)
    monkeypatch.setattr(dml, "open", None, raising=False)
    seen = [run.json(line), run.json(f"{line} --transpose")]
    assert [(found["rows"], found["features"]) for found in seen] == [("not counted", 2), (2, "not counted")]
    for key in ("dtype", "first_rows", "first_features"):
        assert [found[key] for found in seen] == [found[key] for found in read]


def test_names_cannot_steer_the_terminal(run):
    dml.write(np.eye(2), "in.zarr", feature_names=["\x1b[2Jé", "a\nb"])
    assert r"\x1b[2Jé, a\nb" in run("info in.zarr")
    assert run.json("info in.zarr")["first_features"] == ["\x1b[2Jé", "a\nb"]


def test_a_model_and_an_output_folder(run, values):
    run("pca in.zarr -k 2 -o out")
    folder = run.json("info out")
    assert folder["model.zarr"] == run.json("info out/model.zarr")
    assert folder["model.zarr"]["parameters"]["n_components"] == 2
    assert folder["model.zarr"]["report"]["passes"] == 1
    assert folder["scores.zarr"]["first_features"] == ["PC1", "PC2"]
    assert "float64 array, 2 x 6" in run("info out")


def test_an_unfitted_model(run):
    dml.save(dml.decomposition.PCA(tol=np.nan), "model.zarr")
    assert run.json("info model.zarr")["fitted"] is None


@pytest.mark.parametrize(
    ("text", "holds", "question"),
    [
        ("id,sex,a\np,f,1\nq,f,2\nr,m,3\n", ["text", "text", "numbers"], "the column 'sex'"),
        ("key,a\n7001,1\n7005,2\n7003,3\n", ["numbers", "numbers"], "identifiers or data"),
        ("2001,2002\n0.5,1.5\n0.5,2.5\n0.5,3.5\n", ["numbers", "numbers"], "assumes header=True"),
        ("kind\nu\nu\nu\n", ["text"], "the column 'kind'"),
    ],
)
def test_a_table_that_is_no_matrix_yet(run, text, holds, question):
    Path("t.csv").write_text(text)
    found = run.json("info t.csv")
    assert (found["rows"], found["columns"]) == (3, len(holds))
    assert question in found["to_settle"]
    assert [column["holds"] for column in found["first_columns"]] == holds
