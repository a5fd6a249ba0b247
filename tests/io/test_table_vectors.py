from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dml
from dml.base.alignment import align, read_vector


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def column(text, names, path="y.csv/y"):
    Path(path.partition("/")[0]).write_text(text, "utf-8")
    return read_vector(path, "y", dml.open(np.eye(len(names)), row_names=list(names))).tolist()


def test_the_key_may_stand_anywhere():
    assert column("age,eid,y\n0.5,7002,1\n0.5,7001,2\n", ["7001", "7002"]) == [2, 1]
    notes = "".join(f"n{number}," for number in range(12))
    assert column(f"{notes}who,y\n{'u,' * 12}q,1\n{'v,' * 12}p,2\n", "pq") == [2, 1]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        ("who,y\nP,1\nQ,2\n", "pq", "not in the column 'who'"),
        ("patient,y\n7,1\n7,2\n", "pq", "not in the column 'patient'"),
        ("a,y,id\n0.5,1,71\n0.5,2,72\n", "pq", "not in the column 'id'"),
        ("who,y\n71,1\n72,2\n72b,3\n", "pqr", "not in the column 'who'"),
        (",id,y\n1,2,7\n2,9,8\n", "12", "1 of the 2 rows of X are not in the column 'id'"),
        ("a,rank,y\n0.5,2,7\n0.5,1,8\n", "12", "'rank' .* may be chance"),
        ("a,left,right,y\n0.5,p,q,7\n0.5,q,p,8\n", "pq", "both in the column 'left' .* 'right'"),
    ],
)
def test_a_doubtful_key_never_means_position(text, names, message):
    with pytest.raises(ValueError, match=message):
        column(text, names)


def test_of_two_columns_of_numbers_neither_is_guessed_to_be_the_target():
    with pytest.raises(ValueError, match="Choose one"):
        column("price,area\n310,70\n250,55\n", "pq", "y.csv")


@pytest.mark.parametrize("path", ["y.csv", "y.txt"])
def test_labels_with_spaces_are_one_column(path):
    assert column("tumour grade\nGrade 1\nGrade 2\nGrade 1\n", "pqr", path) == [
        "Grade 1",
        "Grade 2",
        "Grade 1",
    ]


def test_na_is_a_label_where_the_file_marks_it_as_text():
    Path("y.csv").write_text('"id","y"\n"p","NA"\n"q",NA\n"r","EU"\n')
    pd.DataFrame({"y": ["NA", None, "EU"]}).to_parquet("y.parquet")
    for path in ("y.csv/y", "y.parquet/y"):
        assert align(path, "y").values.tolist() == ["NA", None, "EU"]


@pytest.mark.parametrize("cell", ['"1,065.2"', "1\xa0065", "12.5%", "$4.20", "(4.65)", "4.65-", '"($1,200)"'])
def test_formatted_numbers_are_not_labels(cell):
    with pytest.raises(ValueError, match=r"holds numbers, but .* in row 2.*thousands"):
        column(f"id,y\np,419.9\nq,{cell}\nr,3\n", "pqr")


def test_a_title_in_another_case():
    assert column("ID,Y\nq,1\np,2\n", "pq") == [2, 1]
    Path("t.csv").write_text("a,Y\n0.5,2\n")
    with pytest.raises(ValueError, match="also a feature"):
        read_vector("t.csv/y", "y", dml.open("t.csv"))


@pytest.mark.parametrize("step", ["D", "6h", "90s", "250ms"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_times_match_however_they_are_written(tmp_path, step, suffix):
    X = pd.DataFrame({"a": np.arange(9.0) ** 2}, pd.date_range("2001", periods=9, freq=step))
    getattr(3 * X[::-1].rename(columns={"a": "y"}), f"to_{suffix}")(path := tmp_path / f"y.{suffix}")
    assert np.allclose(dml.linear_model.LinearRegression().fit(X, path).coef_, 3)


def test_a_few_numbers_with_leading_zeros_may_be_identifiers(tmp_path):
    (path := tmp_path / "few.csv").write_text("code,a\n001,2.5\n002,4.5\n003,1\n")
    with pytest.raises(ValueError, match="may hold identifiers or data"):
        dml.open(path)
