import os

import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import dml


def test_new_rows_get_scores_and_keep_their_names(run, values):
    run("pca in.zarr -k 2 -o out")
    dml.write(values[:2] * 2, "new.zarr", row_names=["x", "y"], feature_names=list("abcdef"))
    assert run.json("transform out new.zarr --dry-run")["output_shape"] == [2, 2]
    for model in ["out", "out/model.zarr"]:
        run(f"transform {model} new.zarr -o scores.zarr --overwrite")
        scores = xr.open_zarr("scores.zarr").X.to_pandas()
        assert (list(scores.index), list(scores.columns)) == (["x", "y"], ["PC1", "PC2"])
        assert_allclose(scores, PCA(2).fit(values).transform(values[:2] * 2), atol=1e-8)


def test_new_scores_may_go_beside_the_model_and_are_then_kept(run, values):
    run("pca in.zarr -k 2 -o out")
    run("transform out in.zarr -o out/more.zarr")
    assert "more.zarr" in run.error("pca in.zarr -k 2 -o out --overwrite")


def test_any_saved_transformer(run, values):
    model = dml.decomposition.TruncatedSVD(2).fit("in.zarr")
    dml.save(model, "svd.zarr")
    run("transform svd.zarr in.zarr -o scores.zarr")
    assert_allclose(xr.open_zarr("scores.zarr").X, values @ model.components_.T)


def test_a_model_that_gives_frames_keeps_the_row_names(run, values):
    dml.save(dml.preprocessing.StandardScaler().set_output(transform="pandas").fit("in.zarr"), "model.zarr")
    run("transform model.zarr in.zarr -o scaled.zarr")
    assert list(dml.open("scaled.zarr").row_names) == list(dml.open("in.zarr").row_names)


def test_a_sparse_result_stays_sparse(run, values):
    run("fit OneHotEncoder in.zarr --set sparse_output=true -o model")
    run("transform model in.zarr -o coded.zarr")
    assert dml.open("coded.zarr").to_dask().compute().nnz == values.size


def test_refusals(run, values):
    run("pca in.zarr -k 2 -o out")
    dml.save(dml.decomposition.PCA(2), "unfitted.zarr")
    dml.write(values, "other.zarr", feature_names=list("zbcdef"))
    assert "not a model" in run.error("transform in.zarr out -o scores.zarr")
    assert "not fitted" in run.error("transform unfitted.zarr in.zarr -o scores.zarr")
    assert "takes: 'a'" in run.error("transform out other.zarr -o scores.zarr")
    assert "the input" in run.error("transform out in.zarr -o out --overwrite")
    assert sorted(os.listdir()) == ["in.zarr", "other.zarr", "out", "unfitted.zarr"]
