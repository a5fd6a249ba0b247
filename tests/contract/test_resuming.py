"""Every estimator resumes inside a pass, with the bits of a fit that was never stopped."""

import dask
import numpy as np
import pytest
from sklearn.base import clone

from tests.contract.registry import CASES
from tests.contract.test_contract import NAMES, data, result, values
from tests.support import to_zarr
from tests.support.faults import resume, slow

QUICK = {"PCA", "OrthogonalMatchingPursuitCV", "RandomForestRegressor", "SelectKBest", "SimpleImputer"}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=() if name in QUICK else slow)
        for case, name in zip(CASES, NAMES, strict=True)
    ],
)
def test_a_resume_at_four_fifths_redoes_little(case, tmp_path):
    X, y = data(case)
    path = to_zarr(tmp_path / "x.zarr", X, (4, 8))
    with dask.config.set(scheduler="sync", num_workers=1):
        *fits, redone = resume(lambda: clone(case.estimator).fit(path, y), tmp_path / "checkpoint")
    assert redone < 0.3
    np.testing.assert_array_equal(*(values(result(fitted, X)) for fitted in fits))
