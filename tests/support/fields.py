"""A small gridded field."""

import numpy as np
import xarray as xr


def ocean():
    """Over (time, lat, lon), with land in one corner."""
    values = 15 + np.random.default_rng(0).normal(size=(30, 5, 7)) * np.linspace(1, 3, 7)
    values[:, :2, :3] = np.nan
    coords = {
        "time": xr.date_range("2000-01-01", periods=30, freq="MS"),
        "lat": ("lat", np.linspace(-70, 50, 5), {"units": "degrees_north"}),
        "lon": np.arange(7) * 40.0,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="sst")
