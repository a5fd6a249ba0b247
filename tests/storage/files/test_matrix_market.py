import gzip
from pathlib import Path

import dask
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import dml

BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize("transpose", [False, True])
def test_entries_in_any_order_are_sorted_within_the_limit(transpose, read):
    rng = np.random.default_rng(0)
    cells = rng.integers(5, 290, 9000), rng.integers(0, 70, 9000)
    matrix = scipy.sparse.coo_array((rng.integers(1, 9, 9000), cells), shape=(300, 70))
    scipy.io.mmwrite("m.mtx", matrix)
    with dask.config.set({"dml.memory-limit": "600kB"}):
        dml.convert("m.mtx", "m.zarr", transpose=transpose)
    assert dml.open("m.zarr").form.density is not None
    assert_array_equal(read("m.zarr", transpose=transpose)[0], matrix.toarray())


@pytest.mark.parametrize(
    "text",
    [
        "coordinate real symmetric\n% note\n\n3 3 2\n2 1 1.5\n  3   3  -2e0\n",
        "coordinate integer skew-symmetric\n3 3 1\n3 1 16777217\n",
        "coordinate pattern general\r\n2 3 2\r\n1\t3\r\n2 1",
        "coordinate real general\n2 2 0\n",
        "array real general\n2 3\n1\n2\n3\n4\n5\n6\n",
        "array real symmetric\n% note\n3 3\n1\n2.5\n3\n4\n5\n6\n",
        "array integer skew-symmetric\r\n3 3\r\n1\r\n2\r\n3\r\n",
        "coordinate real hermitian\n2 2 2\n1 1 3\n2 1 1.5\n",
        "coordinate unsigned-integer general\n2 2 1\n2 1 7\n",
    ],
)
def test_kinds_match_scipy(text, read):
    Path("m.mtx").write_bytes(f"%%MatrixMarket matrix {text}".encode())
    expected = scipy.sparse.coo_array(scipy.io.mmread("m.mtx", spmatrix=False)).toarray()
    assert_array_equal(read("m.mtx")[0], expected)


def test_a_large_triangle_is_refused_before_it_is_read():
    Path("m.mtx").write_text("%%MatrixMarket matrix array real symmetric\n1000000 1000000\n")
    with pytest.raises(MemoryError, match="array of 1,000,000 x 1,000,000, needs"):
        dml.open("m.mtx")


def test_names_come_from_the_files_of_10x_genomics(read):
    files = {
        "matrix.mtx": BANNER + "2 3 1\n2 3 4\n",
        "features.tsv": "E1\tCD4\tGene Expression\nE2\tLTB\tGene Expression\n",
        "barcodes.tsv": "AA\nCC\nGG\n",
    }
    for name, text in files.items():
        Path(f"run_{name}.gz").write_bytes(gzip.compress(text.encode()))
    values, *names = read("run_matrix.mtx.gz", transpose=True)
    assert values.tolist() == [[0, 0], [0, 0], [0, 4]]
    assert names == [["AA", "CC", "GG"], ["CD4", "LTB"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "2 2 2\n1 1 1\n", "has 1 entries, but line 2 announces 2"),
        (BANNER + "2 2 1\n0 1 1\n", "entry 1 has row 0"),
        (BANNER + "2 2 2\n1 1 1\n1 2 1,5\n", "line 4, column 'value'"),
        (BANNER.replace("real", "complex") + "1 1 1\n1 1 1 0\n", "line 1: expected"),
        (BANNER.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1\n", "both triangles"),
        (BANNER, "expected the size"),
        (BANNER + "2 2 2\n1 1 1\n1 2\n", "line 4: expected row, column, value"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2,5\n3\n", "line 4, column 'value'"),
    ],
)
def test_faults_are_named(text, message):
    Path("m.mtx").write_text(text)
    with pytest.raises(ValueError, match=message):
        dml.convert("m.mtx", "m.zarr")
