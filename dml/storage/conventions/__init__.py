"""Where AnnData, xarray and VCF Zarr keep a matrix and its names."""
