"""Libraries that only some users need."""

from importlib import import_module
from typing import Any

_EXTRAS = {
    "pandas": "tables",
    "pyarrow": "tables",
    "h5py": "hdf5",
    "matplotlib": "plots",
    "anndata": "single-cell",
    "netCDF4": "climate",
    "xarray": "climate",
    "s3fs": "s3",
    "gcsfs": "gcs",
    "aiohttp": "http",
    "dask_jobqueue": "slurm",
}


def require(module: str, purpose: str) -> Any:
    """Import `module`, or say what to install."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        # xarray alone reads only NetCDF 3.
        advice = "xarray netCDF4" if package == "xarray" else package
        raise ImportError(
            f"{purpose} needs {package}: pip install {advice} (it is in dml's extra '{_EXTRAS[package]}')."
        ) from None
