import numpy as np
import pandas as pd
import pytest

from dml.feature_selection import correlation_scan
from tests.support import as_storage


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.poisson(1, (50, 120)).astype(float)
    X[:, 100], X[:, 9] = X[:, 4], 3.0
    return X, X[:, [4, 60, 61]] * [1, -1, 2] + rng.normal(size=(50, 3)) + 1e6


def pearson(X, Y):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.corrcoef(X.T, Y.T)[: X.shape[1], X.shape[1] :])


@pytest.mark.parametrize("kind", ["numpy", "csr", "zarr3", "dask-csc"])
@pytest.mark.parametrize("chunks", [(50, 32), (16, 120), (30, 50)])
def test_all_values_or_the_best_few_in_one_pass(data, kind, chunks, tmp_path):
    (X, Y), counts = data, np.random.default_rng(1).poisson(2, 50)
    stored, truth = as_storage(kind, X, chunks, tmp_path), pearson(X.repeat(counts, 0), Y.repeat(counts, 0))
    everything, best = (correlation_scan(stored, Y, top, sample_weight=counts) for top in (None, 4))
    np.testing.assert_allclose(everything.correlations, truth, atol=1e-9)
    np.testing.assert_array_equal(best.columns, np.argsort(-np.abs(truth).round(9), 0, kind="stable")[:4])
    np.testing.assert_allclose(best.correlations, np.take_along_axis(truth, best.columns, 0))
    assert everything.report.passes == best.report.passes == 1


def test_one_target_gives_vectors_with_names(data):
    frame, y = pd.DataFrame(data[0]).add_prefix("g"), data[1][:, 0]
    assert correlation_scan(frame, y, top=2).names.tolist() == ["g4", "g100"]
    assert correlation_scan(frame, y, top=999).correlations.shape == (120,)
    assert correlation_scan(frame, y).names.tolist() == frame.columns.tolist()
    frame.iloc[3, 7] = np.nan
    with pytest.raises(ValueError, match=r"NaN at row 3, column 7 \(g7\)"):
        correlation_scan(frame, y, top=2)
    with pytest.raises(ValueError, match="top must be"):
        correlation_scan(frame, y, top=0)
