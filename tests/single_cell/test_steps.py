import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.decomposition import PCA
from dml.pipeline import make_pipeline
from dml.single_cell import HighlyVariableGenes, LogNormalizer, SelectGenes, add_pca
from dml.storage.block import SparseBlock
from tests.support.cells import counts, write_cells

VALUES = counts()


@pytest.mark.filterwarnings("ignore")
def test_pbmc3k_matches_scanpy_and_is_never_dense(test_data, tmp_path, monkeypatch):
    import scanpy

    file = test_data / "pbmc3k/derived_pbmc3k.npz"
    names = np.load(file)
    data = anndata.AnnData(sp.csr_matrix(sp.load_npz(file), dtype="f4"))
    data.obs_names, data.var_names = names["cells"].astype(object), names["genes"].astype(object)
    path = write_cells(tmp_path / "pbmc.zarr", data, consolidated=True)
    with monkeypatch.context() as patch:
        patch.setattr(SparseBlock, "dense", lambda *_: pytest.fail("A sparse block was made dense"))
        # With so few cells "auto" iterates, and its default tol bounds variances more tightly than scores.
        pca = PCA(10, scale=True, svd_solver="covariance_eigh")
        model = make_pipeline(LogNormalizer(), HighlyVariableGenes(2000), pca).fit(path)
        add_pca(path, model)
    assert model.report_.passes == 2

    # Dense input spares the compiling of scanpy's sparse kernels.
    data.X = data.X.toarray()
    scanpy.pp.normalize_total(data, target_sum=1e4)
    scanpy.pp.log1p(data)
    scanpy.pp.highly_variable_genes(data, n_top_genes=2000, flavor="seurat")
    chosen = data.var.highly_variable.to_numpy()
    assert_array_equal(model[1].get_support(), chosen)
    dense = data.X[:, chosen].astype("f8")
    truth = anndata.AnnData((dense - dense.mean(axis=0)) / dense.std(axis=0, ddof=1))
    scanpy.pp.pca(truth, n_comps=10, dtype="float64")

    read = anndata.read_zarr(path)
    signs = np.sign((read.varm["PCs"][chosen] * truth.varm["PCs"]).sum(axis=0))
    assert_allclose(read.obsm["X_pca"] * signs, truth.obsm["X_pca"], atol=1e-3)
    assert_allclose(read.varm["PCs"][chosen] * signs, truth.varm["PCs"], atol=1e-5)
    for name in ("variance", "variance_ratio"):
        assert_allclose(read.uns["pca"][name], truth.uns["pca"][name], rtol=1e-5)
    assert scanpy.get.obs_df(read, obsm_keys=[("X_pca", 0)]).index.equals(data.obs_names)
    first = scanpy.get.var_df(read, varm_keys=[("PCs", 0)]).iloc[:, 0]
    assert {"CST3", "TYROBP", "LST1", "AIF1"} <= set(first.abs().nlargest(10).index)


@pytest.mark.parametrize("layout", [np.array, sp.csr_array, sp.csc_array])
def test_log_normalizing(layout):
    totals = np.maximum(VALUES.sum(axis=1, keepdims=True), 1)
    found = LogNormalizer(50).fit_transform(layout(VALUES.astype("i2")))
    assert sp.issparse(found) == (layout is not np.array)
    assert_allclose(sp.csr_array(found).toarray(), np.log1p(50 * VALUES / totals), rtol=1e-5)
    with pytest.raises(ValueError, match=r"row 1, column 0 is -2\. Pass the raw counts"):
        LogNormalizer().transform(layout(np.array([[1.0, 0], [-2, 1]])))


def test_genes_by_name_position_or_mask():
    frame = pd.DataFrame(VALUES[:, :4], columns=list("abcd"))
    for genes in (["d", "b"], [3, 1], [False, True, False, True]):
        assert SelectGenes(genes).fit(frame).get_feature_names_out().tolist() == ["b", "d"]
    with pytest.raises(ValueError, match="lacks 1 of the genes: 'e'"):
        SelectGenes(["a", "e"]).fit(frame)
    with pytest.raises(ValueError, match="no column names"):
        SelectGenes(["a"]).fit(VALUES)


def test_variable_genes_need_logarithms_and_must_vary():
    assert np.flatnonzero(~HighlyVariableGenes(40).fit(np.log1p(VALUES)).get_support()).tolist() == list(
        np.flatnonzero(~VALUES.any(axis=0))
    )
    with pytest.raises(ValueError, match="Put LogNormalizer"):
        HighlyVariableGenes(5).fit(100 * VALUES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [sp.csr_matrix, np.asarray])
def test_logarithms_are_not_logged_again(tmp_path, kind):
    import scanpy

    raw = kind(np.random.default_rng(0).poisson(2, (20, 6)).astype("f4"))
    data = anndata.AnnData(raw.copy(), layers={"counts": raw})
    scanpy.pp.normalize_total(data, target_sum=1e4)
    scanpy.pp.log1p(data)
    data.write_h5ad(tmp_path / "cells.h5ad")
    data.write_zarr(tmp_path / "cells.zarr")
    model = LogNormalizer().fit(raw)
    dml.write(model.transform(dml.open(tmp_path / "cells.zarr", array="counts")), tmp_path / "logs.zarr")
    with pytest.raises(ValueError, match="already holds logarithms"):
        LogNormalizer().fit(tmp_path / "logs.zarr")
    if sp.issparse(raw):
        assert anndata.read_zarr(tmp_path / "logs.zarr").uns == data.uns
    for source in (data, tmp_path / "cells.h5ad", tmp_path / "cells.zarr"):
        for use in (
            LogNormalizer().fit,
            model.transform,
            make_pipeline(SelectGenes([0, 2]), LogNormalizer()).fit,
        ):
            with pytest.raises(ValueError, match="already holds logarithms"):
                use(source)
        logs = dml.open(model.transform(dml.open(source, array="counts"))).to_dask().compute()
        assert abs(logs - data.X).max() < 1e-5
