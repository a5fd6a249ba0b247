"""AnnData stores, written by anndata."""

import warnings

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr

LAYOUTS = {"dense": np.array, "csr": sp.csr_matrix, "csc": sp.csc_matrix}


def counts(cells=90, genes=40):
    """Poisson counts from three profiles, with an empty cell and an empty gene."""
    rng = np.random.default_rng(0)
    values = rng.poisson(rng.gamma(0.4, 3, (3, genes))[np.arange(cells) % 3]).astype("f4")
    values[5], values[:, 7] = 0, 0
    return values


def annotated(values, layout="csr"):
    n, p = values.shape
    columns = {
        "kind": pd.Categorical(np.array(["T", "B", "NK"])[np.arange(n) % 3]),
        "donor": pd.Categorical(np.arange(n) // 30 * 10),
        "depth": np.asarray(values.sum(axis=1), "f8").ravel(),
        "age": pd.array(np.arange(n), "Int64"),
        "patchy": pd.Categorical(["a", "b", None] + ["a"] * (n - 3)),
    }
    obs = pd.DataFrame(columns, index=[f"cell{i}" for i in range(n)])
    var = pd.DataFrame(
        {"chosen": np.arange(p) % 2 == 0}, index=pd.Index([f"gene{j}" for j in range(p)], name="symbol")
    )
    return anndata.AnnData(LAYOUTS[layout](values), obs=obs, var=var)


def write_cells(path, data, version=3, consolidated=False, **array_options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        group = zarr.create_group(path, zarr_format=version)
        with anndata.settings.override(allow_write_nullable_strings=True):
            anndata.io.write_elem(group, "/", data)
        if array_options:
            anndata.io.write_elem(group, "X", data.X, dataset_kwargs=array_options)
        if consolidated:
            zarr.consolidate_metadata(path)
    return path
