import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import dml
from dml.base.targets import read_vector

COUNTS = np.random.default_rng(0).poisson(0.5, (6, 4)).astype(np.float32)
NAMES = [list("abcdef"), ["CD4", "LTB", "=1", "Zoë"]]


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.asarray])
def test_anndata_reads_back_all_of_it(kind, read):
    obs = pd.DataFrame(
        {"type": pd.Categorical(list("BTBTTB")), "depth": range(6)}, pd.Index(NAMES[0], object)
    )
    obs["type"] = obs["type"].cat.set_categories(pd.Index(["B", "T"], object))
    var = pd.DataFrame(index=pd.Index(NAMES[1], object))
    more = {"layers": {"twice": kind(2 * COUNTS)}, "uns": {"note": "hi", "k": 3}, "obsm": {"u": np.eye(6)}}
    anndata.AnnData(kind(COUNTS), obs, var, **more).write_h5ad("a.h5ad")
    dml.convert("a.h5ad", "a.zarr")
    copy = anndata.read_zarr("a.zarr")
    assert getattr(copy.X, "format", None) == getattr(kind(COUNTS), "format", None)
    assert (copy.uns, copy.obs.to_dict()) == (more["uns"], obs.to_dict())
    assert_array_equal(copy.obsm["u"], np.eye(6))
    values, *names = read("a.zarr")
    assert_array_equal(values, COUNTS)
    assert names == NAMES

    assert read_vector("a.h5ad/obs/type", "y", dml.open("a.h5ad")).tolist() == list("BTBTTB")
    dml.convert("a.h5ad", "t.zarr", array="twice", transpose=True)
    values, *names = read("t.zarr")
    assert_array_equal(values, 2 * COUNTS.T)
    assert names == NAMES[::-1]
    assert (dml.open("t.zarr").form.density is None) == (kind is np.asarray)


def test_none_and_record_arrays_in_uns_are_kept():
    # As scanpy's log1p and rank_genes_groups leave them.
    ranked = np.rec.fromarrays([np.array(["CD4", "Zoë"], object), [2.5, 1.0]], names=["T cells", "0"])
    uns = {"log1p": {"base": None}, "ranked": ranked}
    obs, var = (pd.DataFrame(index=pd.Index(names, object)) for names in NAMES)
    anndata.AnnData(COUNTS, obs, var, uns).write_h5ad("a.h5ad")
    dml.convert("a.h5ad", "a.zarr")
    copy = anndata.read_zarr("a.zarr").uns
    assert copy["log1p"] == {"base": None}
    assert copy["ranked"].to_dict("list") == {"T cells": ["CD4", "Zoë"], "0": [2.5, 1.0]}


def test_counts_from_10x_genomics_have_cells_as_rows():
    stored = scipy.sparse.csc_array(COUNTS.T)
    with h5py.File("a.h5", "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(stored, name)
        file["matrix/barcodes"], file["matrix/features/name"] = NAMES
    dml.convert("a.h5", "a.zarr")
    copy = anndata.read_zarr("a.zarr")
    assert_array_equal(copy.X.toarray(), COUNTS)
    assert [list(copy.obs_names), list(copy.var_names)] == NAMES
