"""What dml asks of a Dask cluster before it sends work there."""
