import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.preprocessing as reference

from dml.preprocessing import Normalizer, StandardScaler
from tests.support import as_storage
from tests.support.parity import assert_same_output, dense, like

X = np.random.default_rng(0).poisson(0.8, (60, 9)) * np.linspace(-3, 5, 9)


@pytest.mark.parametrize("kind", ["fortran", "zarr3", "dask-csr", "dask-csc"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scaler_equals_scikit_learn_with_missing_values(kind, weighted, tmp_path):
    values = X.copy()
    values[:30, 1] = values[5::7, 4] = np.nan
    values[:, 6] = 0.1
    weights = np.random.default_rng(1).integers(0, 3, 60) * 0.7 if weighted else None
    stored, centre = as_storage(kind, values, (25, 4), tmp_path), "cs" not in kind
    ours = StandardScaler(with_mean=centre).fit(stored, sample_weight=weights)
    theirs = reference.StandardScaler(with_mean=centre).fit(values, sample_weight=weights)
    for name in ("mean_", "var_", "scale_", "n_samples_seen_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    assert_same_output(ours, theirs, stored, like(kind, values))
    np.testing.assert_allclose(dense(ours.inverse_transform(ours.transform(stored))), values, atol=1e-12)


def test_a_large_mean_costs_no_digits(tmp_path):
    values = (np.random.default_rng(0).normal(size=(500, 3)) + 1e6).astype(np.float32)
    scaled = dense(StandardScaler().fit_transform(as_storage("dask", values, (64, 2), tmp_path)))
    exact = values.astype(float)
    assert scaled.dtype == np.float32
    np.testing.assert_allclose(scaled, (exact - exact.mean(0)) / exact.std(0), atol=1e-6)


def test_rows_of_weight_zero_may_hold_anything():
    values = np.vstack([np.full(9, np.inf), X])
    fitted = StandardScaler().fit(values, sample_weight=np.arange(61) > 0)
    np.testing.assert_allclose(fitted.var_, X.var(axis=0))


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
def test_bad_values_are_refused_with_their_place(kind, tmp_path):
    values = X.copy()
    values[40, 7] = np.inf
    stored = as_storage(kind, values, (25, 4), tmp_path)
    for action in (
        lambda: StandardScaler(with_mean=False).fit(stored),
        lambda: StandardScaler(with_mean=False).fit(X).transform(stored).compute(),
        lambda: Normalizer("max").transform(stored).compute(),
    ):
        with pytest.raises(ValueError, match="at row 40, column 7"):
            action()


def test_sparse_input_is_never_centred():
    with pytest.raises(ValueError, match="with_mean=False"):
        StandardScaler().fit(X).transform(sp.csr_array(X))


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
@pytest.mark.parametrize("kind", ["zarr2", "csc", "dask-csr"])
def test_normalizer_equals_scikit_learn(norm, kind, tmp_path):
    values = np.vstack([X, np.zeros(9)]).astype(np.int8)
    stored = as_storage(kind, values, (25, 4), tmp_path)
    ours, theirs = Normalizer(norm).fit(stored), reference.Normalizer(norm).fit(values)
    assert_same_output(ours, theirs, stored, like(kind, values))
