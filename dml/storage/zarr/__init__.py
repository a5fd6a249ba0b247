"""Zarr arrays as sources, from a store's bytes to tiles."""
