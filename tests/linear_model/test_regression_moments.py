import numpy as np
import pytest
import zarr
from sklearn import linear_model

import dml
from dml.base.folds import make_folds
from dml.base.targets import as_numbers
from dml.engine.drive import drive
from dml.engine.report import Meter
from dml.engine.sample import ALL_ROWS, Weights
from dml.engine.solver import together
from dml.linear_model import Ridge
from dml.linear_model._shared.far_targets import has_far_target
from dml.linear_model._shared.regression_moments import RegressionSide, from_moments
from dml.solvers.precision import Precision
from tests.support import as_storage
from tests.support.awkward import forcing


def asking(X, y, sample=ALL_ROWS, centre=True, precision=Precision.FLOAT64):
    side = RegressionSide.of(X, y, sample, centre)
    return (yield from from_moments(side, lambda moments: (moments, True), [precision]))[0]


def moments_of(X, y, **options):
    X = dml.open(X)
    return drive(asking(X, y, **options), X)


@pytest.mark.parametrize("precision", Precision)
@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("kind", ["zarr3", "csr"])
def test_moments_and_squared_errors_match_numpy(kind, centre, precision, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.poisson(1, (90, 5)).astype(np.int8), 1e9 + rng.normal(size=(90, 2))
    weights = rng.poisson(1, 90).astype(float)
    stored = as_storage(kind, X, (32, 3), tmp_path)
    moments = moments_of(stored, y, sample=Weights(weights), centre=centre, precision=precision)
    both = np.column_stack([X, y - 1e9 * centre])
    both = both - centre * np.average(both, axis=0, weights=weights)
    expected = (both.T * weights) @ both
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(moments.whole / scale, expected / scale, atol=moments.rounding)
    if centre:
        coef = rng.normal(size=(5, 3))
        errors, bounds = moments.squared_errors(coef, np.full(3, 1e9), target=1)
        assert (np.abs(errors - weights @ (X @ coef - (y[:, 1:] - 1e9)) ** 2) <= bounds + 1e-6 * errors).all()


@pytest.mark.parametrize("noise", [1.0, 0.1, 0.01])
def test_the_bound_covers_what_float32_does_to_coefficients(noise):
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(4000, 1)) + noise * rng.normal(size=(4000, 20)) + 50).astype(np.float32)
    y = X @ rng.normal(size=20) + rng.normal(size=4000)
    rough, exact = (
        moments_of(X, y, precision=precision) for precision in (Precision.FLOAT32, Precision.TSQR)
    )
    found, truth = (np.linalg.solve(each.gram, each.cross[:, 0]) for each in (rough, exact))
    units = np.sqrt(np.diag(exact.whole))
    error = np.linalg.norm(units[:-1] * (found - truth)) / np.linalg.norm(units * np.append(truth, 1))
    assert error <= rough.coefficient_error() <= 3000 * error
    assert exact.coefficient_error() < 1e-10


def test_folds_and_candidates_share_one_pass_and_one_object():
    rng = np.random.default_rng(2)
    X, y, meter = dml.open(rng.normal(size=(900, 3))), rng.normal(size=900), Meter()
    folds = make_folds(3, 900)
    samples = [folds.everything, folds.everything, *(sample for split in folds for sample in split)]
    found = drive(together(asking(X, y, sample) for sample in samples), X, meter)
    assert meter.passes == 1
    assert found[0] is found[1]
    assert [moments.rows for moments in found[1:4]] == [900, 600, 300]


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("far", [False, True])
def test_a_lazy_target_decides_the_precision_like_one_in_memory(shape, far):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4000, 3)).astype("f4"), rng.normal(size=(4000, *shape))
    y.flat[2001] *= 1e7**far
    stored = dml.open(zarr.create_array({}, data=X, chunks=(1000, 3)))
    for route in ("memory", "lazy"):
        with forcing(vectors=route):
            assert has_far_target(stored, as_numbers(y, stored, several=True, lazy=True)) == far
    with forcing(vectors="lazy", products="float32"):
        found = Ridge().fit(stored, y).coef_
    expected = linear_model.Ridge().fit(X.astype("f8"), y).coef_
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
