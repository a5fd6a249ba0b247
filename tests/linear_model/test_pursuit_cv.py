import tracemalloc

import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from dml.linear_model import OrthogonalMatchingPursuit, OrthogonalMatchingPursuitCV
from tests.support import counted, to_zarr
from tests.support.selection import greedy_order, least_squares, sparse_problem


def curve(X, y, train, test, count):
    order = greedy_order(X[train], y[train], count)
    for size in range(1, count + 1):
        residual = y - X[:, order[:size]] @ least_squares(X[train], y[train], order[:size])[0]
        yield np.mean((residual[test] - residual[train].mean()) ** 2)


@pytest.mark.parametrize("shape", [(150, 20), (90, 400)])
@pytest.mark.parametrize("cv", [KFold(5, shuffle=True, random_state=0), TimeSeriesSplit(3), GroupKFold(3)])
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_the_curve_and_the_refit_take_one_read(shape, cv, tmp_path):
    X, y, _ = sparse_problem(*shape, 3)
    groups = np.arange(len(y)) % 7
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (64, 100)))
    model = OrthogonalMatchingPursuitCV(max_iter=7, cv=cv).fit(stored, y, groups=groups)
    expected = np.column_stack([list(curve(X, y, *split, 7)) for split in cv.split(X, y, groups)])
    np.testing.assert_allclose(model.mse_path_, expected)
    assert model.n_nonzero_coefs_ == np.argmin(expected.mean(axis=1)) + 1
    refit = OrthogonalMatchingPursuit(n_nonzero_coefs=model.n_nonzero_coefs_).fit(X, y)
    np.testing.assert_allclose(model.predict(X), refit.predict(X))
    assert set(reads.values()) == {1}


def test_an_exact_fit_chooses_its_support():
    X, y, true = sparse_problem(100, 30, 3, noise=0)
    model = OrthogonalMatchingPursuitCV().fit(X, y)
    assert sorted(model.selected_) == sorted(true)
    assert model.mse_path_[-1].max() < 1e-20


def test_fifty_thousand_columns_need_no_square_array_and_noise_does_not_leak():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((50, 50_000), "f4"), rng.normal(size=50)
    tracemalloc.start()
    try:
        model = OrthogonalMatchingPursuitCV().fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * X.nbytes
    assert model.mse_path_.mean(axis=1).min() > 0.9 * y.var()
