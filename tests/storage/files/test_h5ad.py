from pathlib import Path

import anndata
import dask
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
    ranked = np.rec.fromarrays([np.array(["CD4", "Zoë"], object), [2.5, 1.0]], names=["CD4+/CD25 T", "0"])
    uns = {"log1p": {"base": None}, "ranked": ranked, "none": None, "roots": np.array([1j, 2])}
    obs, var = (pd.DataFrame(index=pd.Index(names, object)) for names in NAMES)
    anndata.AnnData(COUNTS, obs, var, uns).write_h5ad("a.h5ad")
    with pytest.warns(UserWarning, match="CD25 T' is now"):
        dml.convert("a.h5ad", "a.zarr")
    copy = anndata.read_zarr("a.zarr").uns
    assert (copy["none"], copy["roots"].tolist()) == (None, [1j, 2])
    assert copy["log1p"] == {"base": None}
    assert copy["ranked"].to_dict("list") == {"CD4+%2FCD25 T": ["CD4", "Zoë"], "0": [2.5, 1.0]}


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


def write_old(version):
    """Tables were record arrays until anndata 0.7, which marked elements but not the root."""
    stored, codes = scipy.sparse.csr_array(COUNTS), np.int8([0, 1, 0, 1, 1, 0])
    cells, genes = np.array(NAMES[0], "S"), np.array(["CD4", "LTB", "B2M", "FTL"], "S")
    with h5py.File("old.h5ad", "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"X/{name}"] = getattr(stored, name)
        if version == "0.6":
            file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=stored.shape)
            file["obs"] = np.rec.fromarrays([cells, codes], names=["index", "type"])
            file["var"] = np.rec.fromarrays([genes], names=["index"])
            file["uns/type_categories"] = np.array(["B", "T"], "S")
            return
        file["X"].attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": (6, 4)})
        file["obs/_index"], file["var/_index"], file["obs/type"] = cells.tolist(), genes.tolist(), codes
        file["obs/__categories/type"] = ["B", "T"]
        file["obs/__categories/type"].attrs["ordered"] = False
        file["obs/type"].attrs["categories"] = file["obs/__categories/type"].ref
        for table, columns in ("obs", ["type"]), ("var", []):
            marks = {"encoding-type": "dataframe", "encoding-version": "0.1.0", "_index": "_index"}
            file[table].attrs.update(marks | {"column-order": columns})


@pytest.mark.parametrize("version", ["0.6", "0.7"])
def test_files_from_before_anndata_08(version, read):
    write_old(version)
    with dask.config.set({"dml.memory-limit": 2000}), pytest.raises(MemoryError, match=r"0\.8.*needs .*B"):
        dml.open("old.h5ad")
    values, *names = read("old.h5ad")
    assert_array_equal(values, COUNTS)
    assert names == [NAMES[0], ["CD4", "LTB", "B2M", "FTL"]]
    dml.convert("old.h5ad", "new.zarr")
    assert list(anndata.read_zarr("new.zarr").obs["type"]) == list("BTBTTB")


def test_a_copy_of_one_matrix_lists_what_stays_behind():
    data = anndata.AnnData(COUNTS, {"depth": range(6)}, layers={"twice": 2 * COUNTS})
    data.write_h5ad("a.h5ad")
    data.write_zarr("a.zarr")
    for source in ("a.h5ad", "a.zarr"):
        with pytest.warns(UserWarning, match=r"without layers/twice, obs/depth\. "):
            dml.convert(source, "b.zarr", dtype="float64", overwrite=True)
    Path("t.csv").write_text("id,a,b\nu,1,2\nv,3,4\n")
    dml.convert("t.csv", "t.zarr", target="b")
    with pytest.warns(UserWarning, match=r"without y\. "):
        dml.convert("t.zarr", "u.zarr")


def test_an_unwritten_chunk_is_asked_about_as_in_zarr(read):
    obs, var = (pd.DataFrame(index=pd.Index(names, object)) for names in NAMES)
    anndata.AnnData(COUNTS, obs.assign(depth=range(6)), var).write_h5ad("a.h5ad")
    with h5py.File("a.h5ad", "a") as file:
        del file["X"]
        file.create_dataset("X", COUNTS.shape, "f4", chunks=(2, 4))[:4] = COUNTS[:4]
    dml.convert("a.h5ad", "filled.zarr", absent_chunks="fill")
    assert_array_equal(read("filled.zarr")[0], COUNTS * (np.arange(6) < 4)[:, None])
    assert read_vector("filled.zarr/obs/depth", "y").tolist() == list(range(6))
    # The copy that this leaves behind does not answer for later calls.
    dml.open("a.h5ad", absent_chunks="fill")
    for use in dml.open, lambda path: dml.convert(path, "a.zarr"), lambda path: read_vector(f"{path}/X", "y"):
        with pytest.raises(OSError, match=r"a\.h5ad/X, 1 of its 3 chunks are absent"):
            use("a.h5ad")
    assert not Path("a.zarr").exists()
