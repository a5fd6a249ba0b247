import zipfile

import anndata
import dask
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import LeaveOneGroupOut

import dml
from dml.base.targets import read_vector
from dml.linear_model import LogisticRegression, Ridge
from dml.model_selection import cross_val_score
from tests.support.cells import annotated, counts, write_cells

VALUES = counts()


def assert_holds(matrix, values, row_names, feature_names):
    found = matrix.to_dask().compute()
    assert_array_equal(*(part.toarray() if sp.issparse(part) else part for part in (found, values)))
    assert_array_equal(matrix.row_names, row_names)
    assert_array_equal(matrix.feature_names, feature_names)


@pytest.fixture(scope="module", params=[2, 3])
def cells(request, tmp_path_factory):
    data = annotated(VALUES)
    data.raw = annotated(counts(90, 45))
    data.layers["dense"], data.layers["csc"] = 2 * VALUES, sp.csc_matrix(3 * VALUES)
    data.obsm["pair"] = VALUES[:, :2]
    return write_cells(tmp_path_factory.mktemp("cells") / "x.zarr", data, request.param, True), data


def test_matrices_come_with_their_names(cells):
    path, data = cells
    names = data.obs_names, data.var_names
    assert dml.open(path).form.density is not None
    assert_holds(dml.open(path), VALUES, *names)
    assert_holds(dml.open(path / "X", transpose=True), VALUES.T, *names[::-1])
    assert_holds(dml.open(path, array="dense"), 2 * VALUES, *names)
    assert_holds(dml.open(path / "layers/dense", rows=1), 2 * VALUES.T, *names[::-1])
    assert_holds(dml.open(path, array="layers/csc"), 3 * VALUES, *names)
    assert_holds(dml.open(path, array="raw/X"), data.raw.X, data.obs_names, data.raw.var_names)
    assert_holds(dml.open(path / "obsm/pair"), VALUES[:, :2], data.obs_names, None)
    with pytest.raises(FileNotFoundError, match=r"no member 'count'.*layers/csc"):
        dml.open(path, array="count")


def test_an_anndata_in_memory(cells):
    _, data = cells
    assert_holds(dml.open(data), VALUES, data.obs_names, data.var_names)
    assert_holds(dml.open(data[3:], array="dense"), 2 * VALUES[3:], data.obs_names[3:], data.var_names)


def test_columns_of_obs_are_vectors(cells):
    path, data = cells
    for column in ("kind", "donor", "depth"):
        assert read_vector(path / "obs" / column, "y").tolist() == data.obs[column].tolist()
    # With no age missing, anndata stored no chunk of the mask.
    with pytest.raises(FileNotFoundError, match="age/mask is absent"):
        read_vector(path / "obs/age", "y")
    with dask.config.set({"dml.absent-chunks": "fill"}):
        assert read_vector(path / "obs/age", "y").tolist() == data.obs.age.tolist()
    assert_holds(dml.open(path / "obs/donor"), np.array(data.obs[["donor"]]), data.obs_names, None)
    with pytest.raises(ValueError, match="y is missing at row 2"):
        read_vector(path / "obs/patchy", "y")
    with pytest.raises(FileNotFoundError, match=r"no column at .*The table has.*'kind'"):
        read_vector(path / "obs/sort", "y")


def test_a_column_follows_the_row_names_of_the_matrix(cells):
    path, data = cells
    assert read_vector(path / "obs/kind", "y", dml.open(data[::-2])).tolist() == data.obs.kind[::-2].tolist()


def test_targets_and_groups_from_obs(cells):
    path, data = cells
    assert LogisticRegression().fit(path, f"{path}/obs/kind").classes_.tolist() == ["B", "NK", "T"]
    stored = cross_val_score(
        Ridge(), path, path / "obs/depth", groups=path / "obs/donor", cv=LeaveOneGroupOut()
    )
    held = cross_val_score(Ridge(), VALUES, data.obs.depth, groups=data.obs.donor, cv=LeaveOneGroupOut())
    assert_allclose(stored, held, rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_zipped_store_of_anndata_0_7(test_data, tmp_path):
    path = test_data / "zarr/anndata/v0.7.8-adata.zarr.zip"
    zipfile.ZipFile(path).extractall(tmp_path)
    data = anndata.read_zarr(tmp_path)
    assert_holds(dml.open(path), data.X, data.obs_names, data.var_names)
    assert read_vector(path / "obs/obs_cat", "y").tolist() == data.obs.obs_cat.tolist()


def test_names_in_a_record_array(test_data):
    X = dml.open(test_data / "zarr/scanpy/10x-10k-subset.zarr")
    assert (len(X.row_names), len(X.feature_names)) == X.shape
    assert set(X.row_names[0]) <= set("ACGT-1")
