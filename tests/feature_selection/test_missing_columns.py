from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_selection import chi2

from dml.feature_selection import (
    SelectKBest,
    VarianceThreshold,
    correlation_scan,
    f_classif,
    f_regression,
    mutual_info_classif,
)
from tests.support import as_storage
from tests.support.parity import dense

FULL = np.random.default_rng(0).integers(0, 4, (60, 7)).astype(float)
LABELS = (FULL[:, 1] + FULL[:, 5] > 3).astype(int)
PRESENT = np.array([0, 1, 1, 0, 0, 1, 1], bool)
GAPPY = np.where(PRESENT, FULL, np.nan)
SCORES = [f_classif, f_regression, partial(mutual_info_classif, discrete_features=True), chi2]


@pytest.mark.parametrize("kind", ["numpy", "csr", "zarr3"])
def test_scans_skip_columns_that_are_missing_throughout(kind, tmp_path):
    X = as_storage(kind, GAPPY, (25, 3), tmp_path)
    whole = correlation_scan(FULL, LABELS).correlations
    assert_allclose(correlation_scan(X, LABELS).correlations, np.where(PRESENT, whole, np.nan))
    assert list(correlation_scan(X, LABELS, top=6).columns) == [
        n for n in np.argsort(-abs(whole)) if PRESENT[n]
    ]
    assert_array_equal(VarianceThreshold().fit(X).get_support(), PRESENT)
    for function in SCORES:
        selector = SelectKBest(function, k=6).fit(X, LABELS)
        assert_allclose(
            selector.scores_[PRESENT], SelectKBest(function, k=6).fit(FULL, LABELS).scores_[PRESENT]
        )
        assert_array_equal(dense(selector.transform(X)), FULL[:, PRESENT])


@pytest.mark.parametrize("rows", [[0], [41], np.flatnonzero(LABELS), np.flatnonzero(LABELS == 0), range(25)])
def test_a_column_that_is_missing_in_part_is_refused(rows, tmp_path):
    values = GAPPY.copy()
    values[rows, 5] = np.nan
    X = as_storage("zarr3", values, (25, 3), tmp_path)
    for scan in (
        correlation_scan,
        partial(correlation_scan, top=2),
        *(SelectKBest(f, k=2).fit for f in SCORES),
    ):
        with pytest.raises(ValueError, match=r"NaN at row \d+, column 5") as caught:
            scan(X, LABELS)
        assert caught.value.row in rows
