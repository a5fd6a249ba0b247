import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_array_equal

import dml
from tests.storage.reading import read
from tests.support import to_zarr
from tests.support.faults import slow

VALUES = np.arange(60.0).reshape(10, 6) % 7


def lazy(values=VALUES):
    return da.from_array(values, chunks=4)


def lying(function, dtype="f8", meta=None):
    return lazy().map_blocks(function, dtype=dtype, meta=np.empty((0, 0), dtype) if meta is None else meta)


def test_dense_blocks():
    assert_array_equal(read(dml.open((lazy() + 1)[2:].T)), (VALUES + 1)[2:].T)
    assert_array_equal(read(dml.open((lazy() * 2).persist())), VALUES * 2)
    assert_array_equal(read(dml.open(lazy(VALUES.astype(">i2")))), VALUES)
    assert_array_equal(read(dml.open(lazy()[:, 1])), VALUES[:, 1:2])


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_other_dimensions_are_flattened(rows):
    values = np.arange(210).reshape(5, 6, 7)
    expected = np.moveaxis(values, rows, 0).reshape(values.shape[rows], -1)
    assert_array_equal(read(dml.open(lazy(values), rows=rows)), expected)


@pytest.mark.parametrize("kind", [sp.csr_matrix, sp.csc_matrix, sp.csr_array, sp.coo_array])
def test_sparse_blocks(kind):
    source = dml.open(lying(kind, meta=kind((0, 0)))).source
    assert source.density == 0.1
    assert_array_equal(read(source), VALUES)


def test_pydata_sparse_blocks():
    sparse = pytest.importorskip("sparse")
    source = dml.open(lying(sparse.COO, meta=sparse.zeros((0, 0)))).source
    assert source.density == 0.1
    assert_array_equal(read(source), VALUES)
    with pytest.raises(ValueError, match="fill value must be 0"):
        dml.open(sparse.COO(VALUES, fill_value=1.0))


def test_a_huge_sparse_block_counts_as_128_megabytes():
    array = da.zeros((10**6, 10**6), chunks=-1).map_blocks(sp.csr_array, meta=sp.csr_array((0, 0)))
    assert dml.open(array).source.density * 10**12 * 12 == pytest.approx(128 * 2**20)


def test_masked_cells_are_nan():
    masked = np.ma.masked_equal(VALUES.astype("i1"), 3)
    matrix = dml.open(da.from_array(masked, chunks=4, asarray=False))
    assert matrix.dtype == "f4"
    assert_array_equal(read(matrix), np.where(VALUES == 3, np.nan, VALUES))


def test_unknown_lengths_and_empty_blocks():
    def filtered(keep):
        array = da.from_array(VALUES, chunks=(4, 6))
        return array.map_blocks(
            lambda block: block[keep(block)], chunks=((np.nan,) * 3, (6,)), meta=VALUES[:0, :0]
        )

    array = filtered(lambda block: block[:, 0] < 3 * (block[0, 0] > 0))
    assert_array_equal(read(dml.open(array)), VALUES[[5, 6, 7]])
    assert np.isnan(array.shape[0])
    assert_array_equal(read(dml.open(array.T)), VALUES[[5, 6, 7]].T)
    assert_array_equal(read(dml.open(da.from_array(VALUES, chunks=((0, 7, 0, 3), (6, 0))))), VALUES)
    with pytest.raises(ValueError, match="no rows"):
        dml.open(filtered(lambda block: block[:, 0] < 0))


def test_blocks_of_another_type_than_declared():
    assert_array_equal(read(dml.open(lying(sp.csr_matrix))), VALUES)
    assert_array_equal(read(dml.open(lazy().map_blocks(sp.coo_matrix))), VALUES)
    assert_array_equal(read(dml.open(lying(np.asarray, meta=sp.csr_array((0, 0))))), VALUES)
    assert_array_equal(read(dml.open(lying(np.int8))), VALUES)
    assert_array_equal(read(dml.open(lying(np.float64, "i2"))), VALUES)
    assert np.isnan(read(dml.open(lying(lambda block: np.ma.masked_equal(block, 0))))[0, 0])


@pytest.mark.parametrize(
    ("function", "dtype", "message"),
    [
        (lambda block: block / 2, "i8", "declares dtype int64, which cannot hold"),
        (lambda block: block * 1j, "f8", "Complex data not supported"),
        (lambda block: block[1:], "f8", r"shape \(4, 4\) for the Dask block at row 0, column 0.*\(3, 4\)"),
        (np.ravel, "f8", r"has shape \(16,\)"),
    ],
)
def test_blocks_that_cannot_be_what_was_declared(function, dtype, message):
    with pytest.raises(ValueError, match=message):
        read(dml.open(lying(function, dtype)))


def test_data_frames(tmp_path):
    frame = pd.DataFrame(VALUES, columns=list("abcdef")).astype({"a": "Int64", "b": "f4"})
    frame.loc[9, "a"] = None
    frame.to_parquet(tmp_path / "frame.parquet", row_group_size=2)
    expected = frame.to_numpy(float, na_value=np.nan)
    for data in (dd.from_pandas(frame, 3), dd.read_parquet(tmp_path, split_row_groups=True)):
        matrix = dml.open(data[data.c != 2][["a", "b"]])
        assert matrix.feature_names.tolist() == ["a", "b"]
        assert_array_equal(read(matrix), expected[VALUES[:, 2] != 2, :2])
        assert_array_equal(read(dml.open(data.b)), VALUES[:, 1:2])
    with pytest.raises(ValueError, match="'note'"):
        dml.open(dd.from_pandas(frame.assign(note="text"), 2))


def test_arrays_persisted_on_a_cluster(client):
    persisted = (lazy() + 1).persist()
    for array, expected in ((persisted, VALUES + 1), (persisted[3:] - 1, VALUES[3:])):
        assert_array_equal(dml.open(array).to_dask().compute(), expected)


def test_opening_computes_nothing_and_a_pickle_holds_no_data():
    array = da.from_array(np.random.default_rng(0).random((500, 100)), chunks=250)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        assert len(pickle.dumps(dml.open(array).source)) < 2000


def test_locations_of_the_stores_in_a_graph(tmp_path):
    first, second, third = (zarr.open_array(to_zarr(tmp_path / name, VALUES, (4, 4))) for name in "abc")
    source = dml.open(third).source
    array = da.from_array(first, chunks=4, lock=not da.array_expr_enabled() and threading.Lock()) + 1
    array = array.map_blocks(lambda block: block + second[0, 0] + source.shape[0], dtype="f8")
    assert dml.open(array).source.locations() == {str(tmp_path / name) for name in "abc"}
    assert dml.open(lazy()).source.locations() == set()


def test_lazy_results_compute_combine_and_are_written(tmp_path):
    X = np.random.default_rng(0).random((40, 6))
    pca = dml.decomposition.PCA(6).fit(X)
    first, second = (pca.transform(da.from_array(values, chunks=(15, 4))) for values in (X, 2 * X))
    np.testing.assert_allclose((second - first).compute(), X @ pca.components_.T, atol=1e-12)
    dml.write(pca.inverse_transform(first), tmp_path / "back")
    np.testing.assert_allclose(zarr.open_array(tmp_path / "back")[...], X, atol=1e-12)


@slow
def test_with_array_expressions():
    """Dask reads this setting at import, so the other tests of this file run again in a new process."""
    script = "import pytest, dask.array; assert dask.array.array_expr_enabled(); exit(pytest.main())"
    chosen = [__file__, "-k", "not (expressions or pydata or frames or cluster)"]
    run = subprocess.run(
        [sys.executable, "-c", script, *chosen, "-p", "no:cacheprovider"],
        env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
