"""Maths on in-memory arrays. No I/O and no Dask."""
