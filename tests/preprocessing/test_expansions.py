import dask
import numpy as np
import pytest
import sklearn.preprocessing as reference

from dml.preprocessing import PolynomialFeatures, SplineTransformer
from tests.support import as_storage
from tests.support.parity import assert_same_output, dense, like

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50, 5))
HOLED = X * (RANDOM.random(X.shape) < 0.5)


@pytest.mark.parametrize("kind", ["dask", "csc"])
@pytest.mark.parametrize(
    ("degree", "distinct", "bias"),
    [
        (0, False, True),
        (1, False, False),
        (3, False, True),
        (4, True, False),
        ((2, 3), True, True),
        ((3, 3), False, False),
        (7, True, True),
    ],
)
def test_polynomials_equal_scikit_learn(kind, degree, distinct, bias, tmp_path):
    options = {"interaction_only": distinct, "include_bias": bias}
    stored = as_storage(kind, HOLED, (20, 2), tmp_path)
    ours, theirs = PolynomialFeatures(degree, **options), reference.PolynomialFeatures(degree, **options)
    assert_same_output(ours.fit(stored), theirs.fit(HOLED), stored, like(kind, HOLED))
    np.testing.assert_array_equal(ours.powers_, theirs.powers_)


def test_too_many_terms_are_refused_at_once():
    with dask.config.set({"dml.memory-limit": "1GB"}), pytest.raises(MemoryError, match="polynomial terms"):
        PolynomialFeatures(4).fit(np.ones((2, 1000)))


@pytest.mark.parametrize("extrapolation", ["constant", "linear", "continue", "periodic"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 2, "knots": "quantile", "include_bias": False},
        {"degree": 4, "n_knots": 7, "sparse_output": True},
        {"degree": 2, "knots": np.array([[-1.0], [0], [0.5], [2]]) + np.zeros(5)},
    ],
)
def test_splines_equal_scikit_learn(extrapolation, options, tmp_path):
    values = X.copy()
    if "sparse_output" not in options:
        # With sparse output, scikit-learn 1.9 does not always give zeros for NaN.
        values[3::9, 1] = np.nan
    options = options | {"extrapolation": extrapolation, "handle_missing": "zeros"}
    ours = SplineTransformer(**options).fit(as_storage("dask", values, (20, 2), tmp_path))
    theirs = reference.SplineTransformer(**options).fit(values)
    both = np.vstack([values, 2 * values])
    assert_same_output(ours, theirs, both, both)
    inside = np.linspace(-0.9, 0.9)
    np.testing.assert_allclose(ours.bsplines_[2](inside), theirs.bsplines_[2](inside), atol=1e-12)


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_splines_sum_to_one_when_quantile_knots_coincide(degree):
    values = np.c_[np.maximum(X[:, 0], 0), np.minimum(X[:, 1], 0), X[:, 2] > 0]
    basis = SplineTransformer(degree=degree, knots="quantile").fit(values).transform(np.r_[values, X[:, :3]])
    np.testing.assert_allclose(basis.reshape(100, 3, -1).sum(axis=2), 1)


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
def test_weighted_quantile_knots_are_those_of_repeated_rows(kind, tmp_path):
    weights = RANDOM.integers(0, 4, 50)
    model = SplineTransformer(knots="quantile").fit(as_storage(kind, HOLED, (20, 2), tmp_path), None, weights)
    expected = np.quantile(HOLED.repeat(weights, axis=0), np.linspace(0, 1, 5), axis=0)
    np.testing.assert_allclose(model.knots_[:, 3:-3], expected.T, atol=1e-14)


def test_more_knots_than_memory_holds_are_refused_at_once():
    with dask.config.set({"dml.memory-limit": "1GB"}), pytest.raises(MemoryError, match="100,000,006 knots"):
        SplineTransformer(n_knots=10**8).fit(X)


def test_spline_refusals_name_the_place(tmp_path):
    values = X.copy()
    values[33, 4] = 9
    stored = as_storage("dask", values, (20, 2), tmp_path)
    with pytest.raises(ValueError, match="9 at row 33, column 4"):
        dense(SplineTransformer(extrapolation="error").fit(X).transform(stored))
    values[33, 4] = np.nan
    for knots in ("uniform", "quantile"):
        with pytest.raises(ValueError, match="NaN at row 33, column 4"):
            SplineTransformer(knots=knots).fit(as_storage("dask", values, (20, 2), tmp_path))
