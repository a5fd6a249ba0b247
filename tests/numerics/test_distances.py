import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from dml.numerics.distances import squared_distances

FORMS = {"dense": np.asarray, "csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array}


@pytest.mark.parametrize("forms", ["dense dense", "csr dense", "dense csr", "csc csr"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])
def test_clusters_far_from_the_origin_and_from_each_other(forms, dtype, tolerance):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(90, 20)) + 1e5 * rng.integers(1, 4, (90, 1))).astype(dtype)
    X[:, :4] *= rng.random((90, 4)) < 0.5
    first, second = (FORMS[name] for name in forms.split())
    found = squared_distances(first(X), second(X[:40]), dtype)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, cdist(X, X[:40], "sqeuclidean"), rtol=tolerance)
