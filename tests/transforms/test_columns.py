import numpy as np
import pytest
import scipy.sparse as sp

import dml
from dml.base.inputs import in_memory
from dml.decomposition import PCA
from dml.random_projection._seeded_product import GaussianProduct, SignProduct
from dml.storage.block import Block
from dml.storage.workspace import Workspace
from dml.transforms.columns import SelectColumns, select_columns
from dml.transforms.product import Product
from dml.transforms.rescale import ScaleColumns
from tests.support import as_storage, counted, to_zarr

VALUES = np.random.default_rng(0).poisson(0.7, (30, 40)).astype(float)
CHOICES = [[1, 2, 25, 39], [39, 1, 25, 1]]


@pytest.mark.parametrize("kind", ["fortran", "csr", "zarr3", "dask-csc"])
@pytest.mark.parametrize("columns", CHOICES)
def test_equals_indexing(kind, columns, tmp_path):
    view = select_columns(dml.open(as_storage(kind, VALUES, (16, 7), tmp_path)), columns)
    for found in (in_memory(view), view.to_dask().compute()):
        assert sp.issparse(found) == ("cs" in kind)
        np.testing.assert_array_equal(sp.csr_array(found).toarray(), VALUES[:, columns])
    product = in_memory(view.then(Product(np.ones((4, 1)))))
    np.testing.assert_allclose(product[:, 0], VALUES[:, columns].sum(axis=1))
    np.testing.assert_allclose(PCA(2).fit(view).components_, PCA(2).fit(VALUES[:, columns]).components_)


@pytest.mark.parametrize("columns", CHOICES)
def test_keeps_names_and_reads_only_its_chunks(columns, tmp_path):
    array, reads = counted(to_zarr(tmp_path / "x.zarr", VALUES, (30, 5)))
    view = select_columns(dml.open(array, feature_names=[f"g{j}" for j in range(40)]), columns)
    assert list(view.feature_names) == [f"g{j}" for j in columns]
    reads.clear()
    view.to_dask().compute()
    assert reads == {"c/0/0": 1, "c/0/5": 1, "c/0/7": 1}


def test_refuses_a_column_outside():
    with pytest.raises(IndexError, match="Column 40 is outside"):
        select_columns(dml.open(VALUES), [40])


@pytest.mark.parametrize("sparse", [False, True])
def test_later_steps_take_a_tile_with_no_selected_column(sparse):
    """Such a tile is read when another view in the same pass needs it."""
    block = Block.of(sp.csr_array(VALUES[:, :5]) if sparse else VALUES[:, :5], 0, 0, Workspace())
    empty, dtype = SelectColumns(np.array([7, 9])).apply(block), np.dtype(float)
    for step in (
        Product(np.ones((2, 3)), np.ones(2)),
        GaussianProduct(0, 3, dtype),
        SignProduct(0, 3, dtype, 2),
    ):
        scaled = ScaleColumns(None, np.ones(2)).apply(empty)
        np.testing.assert_array_equal(step.apply(scaled).dense(), np.zeros((30, 3)))
