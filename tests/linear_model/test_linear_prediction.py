import numpy as np
import pytest

from dml.linear_model import Lasso, Ridge
from tests.support import counted, to_zarr


@pytest.mark.parametrize(("alpha", "chunks"), [(0.5, {"c/0/1", "c/0/3"}), (99, {"c/0/0"})])
def test_only_chunks_with_coefficients_are_read(alpha, chunks, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 12))
    model = Lasso(alpha).fit(X, 7 + 3 * X[:, 4] - 3 * X[:, 10])
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (200, 3)))
    np.testing.assert_allclose(model.predict(stored).compute(), X @ model.coef_ + model.intercept_)
    assert set(reads) == chunks


def test_float32_far_from_the_origin(tmp_path):
    X = (np.random.default_rng(0).normal(size=(500, 6)) + 1e5).astype(np.float32)
    y = (X - 1e5) @ np.linspace(0.3, 1.7, 6)
    predicted = Ridge(1e-9).fit(X, y).predict(to_zarr(tmp_path / "x.zarr", X, (200, 4)))
    assert predicted.dtype == np.float32
    np.testing.assert_allclose(predicted.compute(), y, atol=3e-6)


def test_a_nan_in_a_used_column_is_named():
    X = np.random.default_rng(0).normal(size=(30, 4))
    model = Ridge().fit(X, X[:, 0])
    X[17, 2] = np.nan
    with pytest.raises(ValueError, match="row 17, column 2"):
        model.predict(X)
