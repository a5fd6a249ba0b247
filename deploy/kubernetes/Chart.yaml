apiVersion: v2
name: dml
description: One dml command, or a standing cluster for dml, on the Dask operator
version: 0.2.0
