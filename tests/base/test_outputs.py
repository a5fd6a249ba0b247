import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn

import dml
from dml.decomposition import PCA
from dml.linear_model import Ridge
from dml.pipeline import make_pipeline
from dml.preprocessing import FunctionTransformer, Normalizer
from dml.single_cell import SelectGenes
from dml.tree import DecisionTreeRegressor
from tests.support import counted, to_zarr

X = np.random.default_rng(0).random((40, 6))
NAMES = list("abcdef")


def test_a_frame_is_made_from_lazy_input_only_if_it_fits(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (10, 6)))
    pca = PCA(2).fit(X)
    expected = pca.transform(X)
    with dask.config.set({"dml.memory-limit": 1000}):
        with sklearn.config_context(transform_output="pandas"), pytest.raises(MemoryError, match="frame"):
            pca.transform(stored)
        with pytest.raises(MemoryError, match="pandas frame of 40 x 2 needs"):
            pca.set_output(transform="pandas").transform(stored)
    assert not reads
    pd.testing.assert_frame_equal(pca.transform(stored), pd.DataFrame(expected, columns=["pca0", "pca1"]))


def spoiled(kind, tmp_path, value=np.nan):
    values = X.copy()
    values[23, 4] = value
    if kind == "zarr":
        values = to_zarr(tmp_path / "x.zarr", values, (10, 3))
    return dml.open(scipy.sparse.csr_array(values) if kind == "sparse" else values, feature_names=NAMES)


@pytest.mark.parametrize("kind", ["numpy", "sparse", "zarr"])
@pytest.mark.parametrize(
    "model", [PCA(2), Ridge(), DecisionTreeRegressor(), make_pipeline(Normalizer(), Ridge())], ids=str
)
def test_a_bad_value_in_new_data_is_named(model, kind, tmp_path):
    model.fit(dml.open(X, feature_names=NAMES), X[:, 0])
    apply = getattr(model, "predict", None) or model.transform
    with pytest.raises(ValueError, match=r"at row 23, column 4 \(e\)"):
        dask.compute(apply(spoiled(kind, tmp_path, np.inf)))


@pytest.mark.parametrize("kind", ["numpy", "zarr"])
def test_a_step_after_a_selector_names_the_stored_column(kind, tmp_path):
    model = make_pipeline(SelectGenes([3, 4]), Normalizer()).fit(dml.open(X, feature_names=NAMES))
    with pytest.raises(ValueError, match=r"NaN at row 23, column 4 \(e\)"):
        dask.compute(model.transform(spoiled(kind, tmp_path)))


def test_a_bad_value_that_a_step_made_is_not_blamed_on_a_stored_column():
    steps = SelectGenes([3, 4]), FunctionTransformer(np.reciprocal), Normalizer()
    model = make_pipeline(*steps).fit(dml.open(X, feature_names=NAMES))
    with np.errstate(divide="ignore"), pytest.raises(ValueError, match="at row 23, column 1;"):
        model.transform(spoiled("numpy", None, 0))
