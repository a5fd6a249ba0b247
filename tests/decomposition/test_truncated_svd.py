import numpy as np
import pytest
import sklearn.decomposition

from dml.decomposition import TruncatedSVD
from tests.support import as_storage
from tests.support.spectra import low_rank


@pytest.mark.parametrize("algorithm", ["auto", "tsqr", "randomized"])
@pytest.mark.parametrize("shape", [(300, 110), (110, 300)])
@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
def test_equals_scikit_learn(algorithm, shape, kind, tmp_path):
    X = low_rank(*shape) * (np.random.default_rng(0).random(shape) < 0.5) + (np.arange(shape[1]) < 3) * 50
    stored = as_storage(kind, X, (100, 50), tmp_path)
    ours = TruncatedSVD(4, algorithm=algorithm, tol=1e-11).fit(stored)
    theirs = sklearn.decomposition.TruncatedSVD(4, algorithm="arpack", random_state=0).fit(X)
    for name in "components_", "singular_values_", "explained_variance_", "explained_variance_ratio_":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, atol=1e-6)
    restored = ours.inverse_transform(ours.transform(stored))
    np.testing.assert_allclose(restored, theirs.inverse_transform(theirs.transform(X)), atol=1e-4)


def test_a_column_of_nan_is_refused():
    X = low_rank(20, 5)
    X[:, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 0, column 2"):
        TruncatedSVD().fit(X)


@pytest.mark.parametrize("shape", [(300, 12), (12, 300)])
@pytest.mark.parametrize("offset", [0, 1e7, 1e9])
def test_variances_of_the_scores_far_from_the_origin(shape, offset):
    X = low_rank(*shape) + offset
    X[0] = np.nan
    svd = TruncatedSVD(2).fit(X, sample_weight=np.arange(len(X)) > 0)
    truth = ((X[1:] - offset) @ svd.components_.T).var(axis=0)
    np.testing.assert_allclose(svd.explained_variance_, truth, rtol=1e-3)
    if offset == 0:
        assert svd.report_.passes == 1 + (shape[0] < shape[1])
