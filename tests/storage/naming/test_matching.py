from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import LeaveOneGroupOut

import dml
from dml.base.targets import read_vector
from dml.linear_model import LinearRegression
from dml.model_selection import cross_val_predict

X = dml.open(np.array([[3.0], [1.0], [2.0]]), row_names=["3", "1", "2"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(text, member="", rows=X):
    Path("y.csv").write_text(text)
    return read_vector(f"y.csv{member}", "y", rows).tolist()


def test_rows_are_matched_by_name():
    assert column("who,kind\n1,a\n2,b\n3,c\n4,\n") == ["c", "a", "b"]
    assert column("site;id;mg/l\nx;1;0,5\nx;2;1,5\ny;3;2,5\n", "/mg/l") == [2.5, 0.5, 1.5]


def test_spellings():
    assert column("who;kind;dose\n1.0;e\u0301;0,5\n2.0;\u00e9;1,5\n3.0;c;2,5\n", "/kind") == [
        "c",
        "\u00e9",
        "\u00e9",
    ]
    with pytest.warns(UserWarning, match="'AML' and 'aml'"):
        column("y\nAML\naml\nAML\n")


def test_without_names_on_both_sides_the_order_counts():
    assert column("y\n7\n8\n9\n") == [7, 8, 9]
    assert column("id,y\np,7\nq,8\n", rows=dml.open(np.eye(2), row_names=["0", "1"])) == [7, 8]
    assert column("y\ntotal\ntotal\ntotal\n") == ["total"] * 3
    assert column("a\nb\na\n") == ["a", "b", "a"]
    assert column("id,y\n2,7\n1,8\n3,9\n", rows=dml.open(np.eye(3))) == [7, 8, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("who,y\n1,7\n2,8\n5,9\n", "1 of the 3 rows of X are not in the column 'who'.*'3'"),
        ("who,y\np1,7\np2,8\np3,9\n", "3 of the 3 rows"),
        ("id,y\n1,7\n2,8\n3,9\n3,1\n", "repeats '3'"),
        ("id,y\n1,a\n2,\n3,b\n", "missing at row 2 .'2'., and in 1 of the 3"),
        ("id,y\n1,0.5\n2,oops\n3,1.5\n", "'oops' in row 2"),
        ("id,y,z\n1,7,7\n", "Choose one"),
        ("y\n7\n8\n", "X has 3 rows, but y has 2"),
    ],
)
def test_mismatches_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        column(text)


def test_a_zarr_vector_with_names_is_matched_too():
    dml.write(np.array(["a", "b", "c"]), "y.zarr", row_names=["1", "2", "3"])
    assert read_vector("y.zarr", "y", X).tolist() == ["c", "a", "b"]


def test_row_numbers_are_not_taken_for_names():
    numbered, named = (dml.open(np.eye(2), row_names=list(names)) for names in ("01", "pq"))
    assert column(",id,y\n0,3,7\n1,2,8\n2,1,9\n3,4,0\n", "/y") == [7, 9, 8]
    assert column(",y\n0,7\n1,8\n", rows=named) == [7, 8]
    assert column("id,y\n1,7\n0,8\n", rows=numbered) == [8, 7]
    for text in (",y\n1,7\n0,8\n", "rank,y\n1,7\n0,8\n", ",y\n0,7\n1,8\n2,9\n"):
        with pytest.raises(ValueError, match="by name or by position"):
            column(text, "/y", numbered)
    with pytest.raises(ValueError, match="not in the column 'who'"):
        column(",who,y\n0,Q,7\n1,P,8\n", "/y", named)
    dml.write(np.array([7, 8]), "y.zarr", row_names=["p", "q"])
    assert read_vector("y.zarr", "y", numbered).tolist() == [7, 8]


def test_an_index_is_no_feature():
    frame = pd.DataFrame({"id": [12, 11, 17], "year": [2001, 2001, 2002], "a": [0.5, 1.5, 2.5]})
    frame.to_csv("x.csv")
    matrix = dml.open("x.csv")
    assert (list(matrix.row_names), list(matrix.feature_names)) == (["12", "11", "17"], ["year", "a"])
    frame.set_index(["id", "year"]).to_parquet("x.parquet")
    with pytest.raises(ValueError, match=r"several levels\. Make 'year'"):
        dml.open("x.parquet")


def test_repeated_names_with_a_slip_are_refused():
    with pytest.raises(ValueError, match="repeats 'p'"):
        column("who,y\n" + "r,1\n" * 3 + "p,2\n" * 3, "/y", dml.open(np.eye(6), row_names=list("pppqqq")))


@pytest.mark.parametrize("index", [["1", "2", "3"], [1, 2, 3]])
def test_a_series_in_another_order_is_matched(index):
    assert read_vector(pd.Series([7, 8, 9], index), "y", X).tolist() == [9, 7, 8]


def test_an_hdf5_vector_with_names_is_matched():
    with h5py.File("y.h5", "w") as file:
        file["y"], file["id"] = [7, 8, 9], [1, 2, 3]
        file["id"].make_scale()
        file["y"].dims[0].attach_scale(file["id"])
    assert read_vector("y.h5", "y", X).tolist() == [9, 7, 8]


def test_a_column_of_obs_goes_by_its_name():
    obs = pd.DataFrame({"dose": [2.0, 4, 6, 8], "site": list("uuvv")}, list("abcd"))
    anndata.AnnData(np.arange(1.0, 5)[:, None], obs).write_h5ad("cells.h5ad")
    held_out = cross_val_predict(
        LinearRegression(), "cells.h5ad", "dose", groups="site", cv=LeaveOneGroupOut()
    )
    assert np.asarray(held_out) == pytest.approx([2, 4, 6, 8])


def test_labels_in_a_npy_file():
    np.save("y.npy", ["a", "b", "a"])
    assert read_vector("y.npy", "y", X).tolist() == ["a", "b", "a"]


def test_targets_weights_and_groups_are_matched_in_a_fit():
    Path("t.csv").write_text("id,y,w,g\n1,10,1,u\n2,20,1,u\n3,99,0,v\n")
    model = LinearRegression().fit(X, "t.csv/y", sample_weight="t.csv/w")
    assert model.coef_ == pytest.approx([10])
    held_out = cross_val_predict(LinearRegression(), X, "t.csv/y", groups="t.csv/g", cv=LeaveOneGroupOut())
    assert np.asarray(held_out) == pytest.approx([30, 99, 99])


def test_a_target_among_the_features_is_refused():
    Path("t.csv").write_text("a,y\n1,2\n2,4\n5,10\n")
    with pytest.raises(ValueError, match=r"also a feature.*drop='y'"):
        LinearRegression().fit("t.csv", "t.csv/y")
    assert LinearRegression().fit(dml.open("t.csv", drop="y"), "t.csv/y").coef_ == pytest.approx([2])
