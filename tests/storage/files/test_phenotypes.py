from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dml
from dml.base.alignment import read_vector

X = dml.open(np.eye(4), row_names=["4", "3", "2", "1"])
ROWS = ["1 1 2 1.5", "2 2 1 -9", "3 3 -9 NA", "4 4 0 2.5"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.txt", "\n".join(["FID IID PHENO1 PHENO2", *ROWS])),
        ("p.tsv", "\n".join(["#FID IID PHENO1 PHENO2", *ROWS]).replace(" ", "\t")),
        ("p.phen", "FID IID PHENO1 PHENO2\n" + "\n".join(ROWS).replace(" ", "\t")),
        ("p.psam", "\n".join(["#IID PHENO1 PHENO2", *(row[2:] for row in ROWS)])),
        ("p.pheno", "\n".join(ROWS)),
    ],
)
def test_plinks_forms(name, text, read):
    Path(name).write_text(text)
    assert_array_equal(read_vector(f"{name}/PHENO1", "y", X), [np.nan, np.nan, 0, 1])
    assert_array_equal(read_vector(f"{name}/PHENO2", "y", X), [2.5, np.nan, np.nan, 1.5])
    values, *names = read(name)
    assert_array_equal(values, [[2, 1.5], [1, np.nan], [np.nan, np.nan], [0, 2.5]])
    assert names == [["1", "2", "3", "4"], ["PHENO1", "PHENO2"]]


@pytest.mark.parametrize(
    ("header", "cells", "role"),
    [
        ("#IID y", "0110", "y"),
        ("#IID y", "1232", "y"),
        ("#IID y", "1221", "sample_weight"),
        ("IID y", "1221", "y"),
    ],
)
def test_other_numbers_are_no_case_status(header, cells, role):
    Path("p.txt").write_text("\n".join([header, *map(" ".join, zip("4321", cells, strict=True))]))
    assert read_vector("p.txt", role, X).tolist() == list(map(int, cells))
