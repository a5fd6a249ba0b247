"""Readers of files that are not Zarr. Each imports its library, so import one only to read such a file."""
