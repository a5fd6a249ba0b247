import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.climate import components, latitude_weights, scores
from dml.decomposition import PCA
from dml.impute import SimpleImputer
from dml.pipeline import make_pipeline
from tests.support.fields import ocean

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def eofs(X, count=3, **options):
    pca = PCA(count).fit(X, feature_weight=latitude_weights(X, **options))
    return components(pca, X), scores(pca, X)


def assert_are_eofs(maps, series, field):
    """Against NumPy, for a field over (time, lat, lon)."""
    weighted = (field - field.mean("time")) * np.sqrt(np.cos(np.deg2rad(field.lat)))
    sea = field.notnull().all("time").values
    left, values, right = np.linalg.svd(weighted.values[:, sea], full_matrices=False)
    assert (maps.dims, series.dims) == (("mode", "lat", "lon"), ("time", "mode"))
    assert_array_equal(maps.notnull().all("mode"), sea)
    signs = np.sign((maps.values[:, sea] * right[:3]).sum(axis=1))
    assert_allclose(maps.values[:, sea] * signs[:, None], right[:3], atol=1e-7)
    assert_allclose(series * signs, (left * values)[:, :3], atol=1e-7)
    assert_allclose(maps.explained_variance_ratio, (values**2 / (values**2).sum())[:3])
    assert maps.lat.variable.identical(field.lat.variable)
    assert_array_equal(series.time, field.time)


@pytest.mark.parametrize("version", [2, 3])
def test_a_packed_store_with_land(tmp_path, version):
    packing = {
        "dtype": "i2",
        "scale_factor": 0.01,
        "add_offset": 15.0,
        "_FillValue": -32768,
        "chunks": (2, 16, 3),
    }
    ocean().transpose("lat", "time", "lon").to_zarr(tmp_path, zarr_format=version, encoding={"sst": packing})
    maps, series = eofs(dml.open(tmp_path, rows="time"))
    assert isinstance(series.data, da.Array)
    assert_are_eofs(maps, series, xr.open_zarr(tmp_path).sst.transpose("time", ...).load())
    maps.to_zarr(tmp_path / "maps", zarr_format=5 - version)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_data_array(lazy):
    maps, series = eofs(ocean().chunk(time=16, lon=3) if lazy else ocean())
    assert isinstance(series.data, da.Array) == lazy
    assert_are_eofs(maps, series, ocean())


def test_a_mask_is_matched_by_its_labels():
    field = ocean()
    mask = field.notnull().all("time").T.sortby("lat", ascending=False)
    assert_are_eofs(*eofs(field.fillna(field.time.dt.month), mask=mask), field)
    with pytest.raises(ValueError, match="mask lacks lon=0"):
        latitude_weights(field, mask=mask[1:])


def test_a_curvilinear_grid_with_levels():
    north = ("y", "x"), [[0, 60], [60, 90]], {"units": "degrees_north"}
    field = xr.DataArray(np.ones((3, 2, 2, 2)), dims=("t", "x", "depth", "y"), coords={"nav": north})
    assert_allclose(latitude_weights(field) ** 2, [1, 0.5, 1, 0.5, 0.5, 0, 0.5, 0], atol=1e-12)


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_cells_that_a_pipeline_drops_are_blank():
    field = ocean()
    field[3, 4, 4] = np.nan
    maps = components(make_pipeline(SimpleImputer(), PCA(2)).fit(field), field)
    assert_allclose(maps, components(PCA(2).fit(field.fillna(field.mean("time"))), field), atol=1e-9)


def test_maps_follow_the_grid_that_is_given():
    pca = PCA(2).fit(ocean())
    assert_allclose(components(pca, ocean()[:, ::-1]), components(pca, ocean())[:, ::-1])


def test_refusals(monkeypatch):
    with pytest.raises(ValueError, match="no named dimensions"):
        latitude_weights(np.ones((3, 3)))
    with pytest.raises(ValueError, match="Found 0 latitudes"):
        latitude_weights(dml.open(ocean(), rows="lat"))
    with pytest.raises(ValueError, match="must be in degrees"):
        latitude_weights(ocean(), latitude="lon")
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match="pip install xarray"):
        latitude_weights("anything")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("file", "percent"), [("sst_ndjfm_anom.nc", [48.99, 12.92, 7.13]), ("hgt_djf.nc", [40.69, 18.02, 10.47])]
)
def test_published_fields(test_data, file, percent):
    maps, _ = eofs(dml.open(test_data / "sst" / file))
    assert_allclose(100 * maps.explained_variance_ratio, percent, atol=0.005)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", [2, 3])
def test_sst_matches_xeofs(test_data, tmp_path, version):
    import xeofs

    dataset = xr.load_dataset(test_data / "sst/sst_ndjfm_anom.nc")
    dataset.to_zarr(tmp_path, zarr_format=version)
    maps, series = eofs(dml.open(tmp_path))
    peer = xeofs.single.EOF(3, use_coslat=True, solver="full").fit(dataset.sst, "time")
    signs = np.sign((maps * peer.components()).sum(["latitude", "longitude"]))
    assert_allclose(maps * signs, peer.components().transpose(*maps.dims), atol=1e-6)
    assert_allclose(series * signs, peer.scores().transpose(*series.dims), atol=1e-5)
    assert_allclose(maps.explained_variance, peer.explained_variance(), rtol=1e-6)
