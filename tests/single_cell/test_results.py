import itertools
import os
import shutil

import anndata
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.decomposition import PCA
from dml.pipeline import make_pipeline
from dml.preprocessing import PolynomialFeatures
from dml.single_cell import LogNormalizer, SelectGenes, add_pca
from tests.support.cells import annotated, counts, write_cells

VALUES = counts()
CHOSEN = np.arange(40) % 2 == 0


def files(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def others(folder):
    results = ("obsm/X_pca", "varm/PCs", "uns/pca", ".zmetadata", "zarr.json")
    return {name: content for name, content in files(folder).items() if not name.startswith(results)}


def small_store(folder, version=3):
    data = anndata.AnnData(sp.csr_matrix(VALUES), obsm={"other": VALUES[:, :2]})
    return write_cells(folder / "x.zarr", data, version, consolidated=True)


@pytest.mark.parametrize(("version", "layout"), [(2, "csc"), (3, "dense")])
def test_anndata_reads_the_results(tmp_path, version, layout):
    path = write_cells(tmp_path / "x.zarr", annotated(VALUES, layout), version, consolidated=True)
    before = others(path)
    model = make_pipeline(LogNormalizer(), SelectGenes(path / "var/chosen"), PCA(3)).fit(path)
    add_pca(path, model)
    logged = np.log1p(1e4 * VALUES / np.maximum(VALUES.sum(axis=1, keepdims=True), 1))
    data = anndata.read_zarr(path)
    assert_allclose(data.obsm["X_pca"], (logged - logged.mean(axis=0)) @ data.varm["PCs"], atol=1e-4)
    assert_allclose(
        data.uns["pca"]["variance"], np.linalg.eigvalsh(np.cov(logged[:, CHOSEN].T))[:-4:-1], 1e-5
    )
    assert not data.varm["PCs"][~CHOSEN].any()
    assert zarr.open_consolidated(path)["obsm/X_pca"].shape == (90, 3)
    assert others(path) == before
    assert os.listdir(tmp_path) == ["x.zarr"]


def test_workers_write_under_another_key_into_a_store_without_the_groups(tmp_path, client):
    path = small_store(tmp_path)
    shutil.rmtree(path / "varm")
    pca = PCA(2).fit(path)
    add_pca(path, pca, key="mine")
    data = anndata.read_zarr(path)
    assert_allclose(data.obsm["mine"], pca.transform(VALUES), atol=1e-4)
    assert_array_equal(data.varm["mine"], pca.components_.T)


@pytest.mark.parametrize("version", [2, 3])
def test_the_store_is_sound_wherever_the_write_stops(tmp_path, monkeypatch, version):
    """A copy made before each rename is what a kill at that moment would leave."""
    path = small_store(tmp_path, version)
    add_pca(path, PCA(2).fit(path))
    before, copies, rename = others(path), [], os.rename

    def copy_and_rename(old, new):
        copies.append(shutil.copytree(path, tmp_path / f"killed{len(copies)}"))
        rename(old, new)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", copy_and_rename)
        add_pca(path, PCA(4).fit(path), overwrite=True)
    widths = []
    for copy in copies:
        data = anndata.read_zarr(copy)
        found = data.obsm.get("X_pca"), data.varm.get("PCs"), data.uns.get("pca", {}).get("variance")
        widths.append([part.shape[-1] for part in found if part is not None])
        assert others(copy) == before
    assert widths == [[2, 2, 2], [2, 2], [2], [], [4], [4, 4], [4, 4, 4]]


@pytest.mark.parametrize("step", ["fsync", "rename"])
def test_ctrl_c_leaves_no_draft(tmp_path, monkeypatch, step):
    path, pca = small_store(tmp_path), PCA(2).fit(VALUES)
    before, call, calls = others(path), getattr(os, step), itertools.count()

    def interrupt(*arguments):
        call(*arguments)
        if next(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        add_pca(path, pca)
    assert os.listdir(tmp_path) == ["x.zarr"]
    assert others(path) == before
    assert list(anndata.read_zarr(path).obsm) == ["other"]


def test_refusals_and_failures_change_nothing(tmp_path):
    path = small_store(tmp_path)
    pca = PCA(2).fit(VALUES)
    add_pca(path, pca)
    before, holed = files(path), np.where(np.arange(90)[:, None] == 80, np.nan, VALUES)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        add_pca(path, pca)
    with pytest.raises(ValueError, match=r"90 entries of .*obs, in their order"):
        add_pca(path, pca, dml.open(path, row_names=range(90, 0, -1)), overwrite=True)
    with pytest.raises(ValueError, match="NaN at row 80"):
        add_pca(path, pca, holed, overwrite=True)
    with pytest.raises(ValueError, match="plain name"):
        add_pca(path, pca, key="../X")
    with pytest.raises(ValueError, match="makes new columns"):
        add_pca(path, make_pipeline(PolynomialFeatures(1), PCA(2)).fit(VALUES), overwrite=True)
    assert files(path) == before
    assert os.listdir(tmp_path) == ["x.zarr"]
    with pytest.raises(ValueError, match="not a zip file"):
        add_pca(shutil.make_archive(tmp_path / "x", "zip", path), pca)
