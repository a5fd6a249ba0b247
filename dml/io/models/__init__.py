"""Estimators saved as Zarr groups, without pickle."""
