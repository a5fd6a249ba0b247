import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dml
from dml.decomposition import PCA
from dml.feature_selection import VarianceThreshold
from dml.pipeline import make_pipeline
from dml.preprocessing import FunctionTransformer, Normalizer
from dml.storage.block import SparseBlock
from tests.support import as_storage
from tests.support.parity import dense

X = np.random.default_rng(0).poisson(np.linspace(0.1, 2, 12), (80, 12)).astype(np.uint8)


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
@pytest.mark.parametrize("function", [np.log1p, np.exp])
def test_a_ufunc_keeps_sparsity_where_it_can_and_never_gives_float16(kind, function, tmp_path):
    found = FunctionTransformer(function).transform(as_storage(kind, X, (30, 5), tmp_path)).compute()
    assert sp.issparse(found) == (kind == "dask-csr" and function is np.log1p)
    np.testing.assert_allclose(dense(found), function(X.astype(float)), rtol=1e-6)


def test_other_functions_see_whole_rows_and_may_change_them(tmp_path):
    def totals(rows, factor):
        rows *= factor
        return rows.sum(axis=1)

    values = X.astype(float)
    model = FunctionTransformer(totals, kw_args={"factor": 2}, feature_names_out=lambda _, names: ["total"])
    for source in (values, as_storage("zarr3", values, (30, 5), tmp_path)):
        np.testing.assert_array_equal(dense(model.fit_transform(source))[:, 0], 2 * X.sum(axis=1))
    np.testing.assert_array_equal(values, X)
    assert list(model.get_feature_names_out()) == ["total"]


@pytest.mark.parametrize("function", [lambda rows: rows - rows.mean(axis=0), np.transpose, np.cumsum])
def test_a_function_of_other_rows_is_refused(function):
    with pytest.raises(ValueError, match="depends on the other rows"):
        FunctionTransformer(function).fit(X)


def test_inverse_is_checked_and_applied():
    model = FunctionTransformer(np.log1p, np.expm1).fit(pd.DataFrame(X).add_prefix("g"))
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, rtol=1e-6)
    assert model.get_feature_names_out()[3] == "g3"
    with pytest.warns(UserWarning, match="not strictly inverse"):
        FunctionTransformer(np.log1p, np.exp).fit(X)


def test_validate_refuses_nan():
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        FunctionTransformer(np.sqrt, validate=True).transform([[1.0, np.nan]])


def test_the_single_cell_pipeline_stays_sparse(tmp_path, monkeypatch):
    logs = np.log1p(X / X.sum(axis=1, keepdims=True))
    threshold = np.median(logs.var(axis=0))
    expected = np.linalg.eigvalsh(np.corrcoef(logs[:, logs.var(axis=0) > threshold].T))[::-1][:3]
    monkeypatch.setattr(SparseBlock, "dense", lambda *_: pytest.fail("a block was made dense"))
    steps = Normalizer("l1"), FunctionTransformer(np.log1p), VarianceThreshold(threshold), PCA(3, scale=True)
    model = make_pipeline(*steps).fit(as_storage("dask-csr", X, (30, 12), tmp_path))
    np.testing.assert_allclose(model[-1].explained_variance_, expected)
    assert model.report_.passes == 2
    dml.save(model, tmp_path / "model.zarr")
    assert dml.load(tmp_path / "model.zarr").transform(sp.csr_array(X)).shape == (80, 3)
