"""Start a private Dask cluster, or connect to one that runs."""
