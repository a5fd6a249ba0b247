import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.climate import components, latitude_weights, scores
from dml.decomposition import PCA
from dml.engine.drive import in_memory
from dml.impute import SimpleImputer
from dml.pipeline import make_pipeline
from tests.support.fields import ocean

SST = ocean()
# On another grid, and with its samples last.
WIND = (SST.isel(lon=[4, 5]) ** 2).mean("lon").rename("wind").transpose()
BOTH = np.c_[SST.values.reshape(30, -1), WIND.values.T]


@pytest.mark.parametrize("kind", ["dataset", "store", "concat"])
def test_fields_side_by_side(kind, tmp_path):
    data = xr.merge([SST, WIND], join="exact", compat="equals")
    if kind == "store":
        data.to_zarr(data := tmp_path / "both.zarr", zarr_format=2)
    X = dml.concat([SST, WIND.T[::-1]], axis=1) if kind == "concat" else dml.open(data, array=["sst", "wind"])
    assert_array_equal(in_memory(X), BOTH)
    assert list(X.feature_names[[1, 35]]) == ["sst:lat=-70.0, lon=40.0", "wind:-70.0"]
    weights = np.sqrt(np.cos(np.deg2rad(SST.lat.values)))
    assert_allclose(latitude_weights(X), np.r_[weights.repeat(7), weights])
    pca = PCA(2).fit(X, feature_weight={"sst": np.cos(np.deg2rad(SST.lat)) ** 0.5, "wind": 0.5})
    assert_allclose(pca.feature_weight_, np.r_[weights.repeat(7), [0.5] * 5])
    maps = components(pca, X)
    assert_array_equal(maps["wind"], pca.components_[:, 35:])
    assert_array_equal(maps["sst"].sel(lat=50), pca.components_[:, 28:35])
    assert_array_equal(scores(pca, X).time, SST.time)


def test_some_or_stacked_times_are_still_a_field():
    X = dml.concat([SST[:12], SST[12:].sortby("lat", ascending=False)])[::-2]
    pca = PCA(2).fit(X)
    expected = PCA(2).fit(SST[::-2])
    xr.testing.assert_allclose(components(pca, X), components(expected, SST[::-2]))
    xr.testing.assert_allclose(scores(pca, X), scores(expected, SST[::-2]))


def test_weights_meet_their_cells_by_label():
    grid = SST[0].drop_vars("time").copy(data=np.arange(1.0, 36).reshape(5, 7))
    keyed = pd.Series(grid.values.ravel(), dml.open(SST).feature_names)
    wider = grid.reindex(lon=[*grid.lon.values, 999.0])
    for weights in (grid.T, wider[::-1, ::-1], keyed[::-1], xr.DataArray(keyed.to_numpy())):
        assert_array_equal(PCA(1).fit(SST, feature_weight=weights).feature_weight_, keyed)
    model = make_pipeline(SimpleImputer(keep_empty_features=True), PCA(1))
    assert_array_equal(
        model.fit(SST, pca__feature_weight=grid[0, ::-1])[-1].feature_weight_, [*range(1, 8)] * 5
    )
    for X, weights, message in [
        (SST, grid[1:], "lacks lat=-70"),
        (SST, grid[[0, 0, 1, 2, 3, 4]], "repeats lat=-70"),
        (SST, grid.drop_vars("lon")[:, 1:], "6 cells along lon"),
        (SST, SST, "dimensions are among"),
        (SST, keyed[1:], "1 of the 35 columns of X are not in"),
        (SST, {"wind": 1}, r"no entry for the fields \['sst'\]"),
        (dml.open(SST)[:, ::-1], grid, "not the cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            PCA(1).fit(X, feature_weight=weights)
