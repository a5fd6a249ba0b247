import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.linear_model import orthogonal_mp

import dml
from dml.cli import main


@pytest.fixture
def table(run):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "=b", "<i>c"])
    frame.assign(price=2 * frame["=b"] + 1).rename(index="r{}".format).to_csv("t.csv", sep=";", decimal=",")


def test_convert_keeps_the_target_apart(run, table):
    result = run.json("convert t.csv -o t.zarr --target price --dtype float32")
    assert (result["shape"], result["dtype"], result["first_rows"][0]) == ([30, 3], "float32", "r0")
    (chosen,) = run.json("select t.zarr t.zarr/y -k 1")["selected"]
    assert (chosen["name"], chosen["coefficient"]) == ("=b", pytest.approx(2))
    assert "--overwrite" in run.error("convert t.csv -o t.zarr")
    assert run.json("convert t.zarr -o u.zarr --transpose --chunks 2,-1")["chunks"] == [2, 30]


def test_a_target_column_is_no_feature(run, table):
    run("fit LinearRegression t.csv --target price -o model")
    assert dml.load("model").coef_ == pytest.approx([0, 2, 0], abs=1e-9)
    assert run.json("predict model t.csv --drop price -o p.zarr")["output_shape"] == [30]
    assert run.json("cv Ridge t.csv t.csv/price")["shape"] == [30, 3]


def test_reports(run, table):
    for _ in range(2):
        run("pca t.csv -k 2 -o out --report out/r.html --color t.csv/price --overwrite")
    page = Path("out/r.html").read_text("utf-8")
    assert page.count("<img") == 4
    assert "30 x 3" in page
    Path("mine.html").write_text("<p>Mine")
    assert "not a report" in run.error("select t.csv --target price --report mine.html --overwrite -o new")
    assert not Path("new").exists()


def test_golub_from_its_files_to_gene_names(test_data):
    genes, labels = test_data / "golub/data_set_ALL_AML_train.csv.gz", test_data / "golub/actual.csv"
    options = ["--name-column", "Gene Accession Number", "--drop", "call", "--drop", "Gene Description"]
    line = ["select", str(genes), str(labels), "--transpose", "-k", "5", "--json", *options]
    selected = json.loads(CliRunner().invoke(main, line, catch_exceptions=False).stdout)["selected"]

    X = pd.read_csv(genes, index_col=1).select_dtypes("number").T
    y = pd.read_csv(labels, index_col=0).cancer[X.index.astype(int)].eq("AML").to_numpy(float)
    centred = X - X.mean()
    coef = orthogonal_mp(centred / np.linalg.norm(centred, axis=0), y - y.mean(), n_nonzero_coefs=5)
    assert {row["name"] for row in selected} == set(X.columns[coef != 0])


def test_a_table_of_another_suffix_gives_its_own_target(run):
    Path("t.data").write_text("5 5 5\na,y\n1,2\n; note\n2,4\n,\n5,10\n")
    options = "--format csv --skip-lines 1 --comment ; --empty-rows skip"
    run(f"fit LinearRegression t.data --target y -o m {options}")
    assert dml.load("m").coef_ == pytest.approx([2])
