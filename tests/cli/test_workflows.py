import os

import anndata
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dml
from dml.climate import components, latitude_weights
from dml.decomposition import PCA
from tests.support.cells import annotated, counts, write_cells
from tests.support.fields import ocean


def test_single_cell(run):
    write_cells("cells.zarr", annotated(counts()))
    line = "pca cells.zarr -k 2 --log-normalize --genes cells.zarr/var/chosen --top-genes 9"
    line += " --scale --add-to-input"
    assert run.json(f"{line} -o out")["report"]["passes"] == 2
    data, model = anndata.read_zarr("cells.zarr"), dml.load("out")
    assert_allclose(data.obsm["X_pca"], model.transform(counts()), atol=1e-4)
    used = data.var[data.varm["PCs"].any(axis=1)]
    assert used.chosen.all()
    assert used.index.tolist() == model[-1].feature_names_in_.tolist()
    assert dml.open("out/scores.zarr").row_names.tolist() == data.obs_names.tolist()
    assert "--overwrite" in run.error(f"{line} -o again")
    assert not os.path.exists("again")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("source", ["sst.zarr", "sst.nc"])
def test_climate(run, source):
    field = ocean()
    field.to_zarr(source) if source.endswith("zarr") else field.to_netcdf(source, engine="scipy")
    run(f"pca {source} -k 2 --latitude-weights -o out")
    expected = components(PCA(2).fit(field, feature_weight=latitude_weights(field)), field)
    xr.testing.assert_allclose(xr.open_zarr("out/maps.zarr").components, expected)
    assert dml.open("out/scores.zarr").row_names[1] == "2000-02-01"
    run(f"pca {source} -k 1 --latitude-weights -o out --overwrite")
    assert "--impute" in run.error(f"pca {source} -k 2 --latitude-weights --impute -o other", status=2)


@pytest.mark.parametrize("option", ["--impute", "--genotypes"])
def test_genotypes(run, option):
    calls = np.random.default_rng(0).choice([0, 1, 2, -1], (30, 50), p=[0.4, 0.3, 0.2, 0.1]).astype("i1")
    zarr.create_array("calls.zarr", data=calls)
    result = run.json(f"pca calls.zarr --missing-value -1 -k 2 {option} -o out")
    dosages = np.where(calls < 0, np.nan, calls)
    mean = np.nanmean(dosages, axis=0)
    values = np.nan_to_num(dosages - mean) / (
        np.sqrt(mean * (1 - mean / 2)) if option == "--genotypes" else 1
    )
    variances = [row["variance"] for row in result["components"]]
    assert_allclose(variances, np.linalg.eigvalsh(np.cov(values.T))[:-3:-1], rtol=1e-5)
