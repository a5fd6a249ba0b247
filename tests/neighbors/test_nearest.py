import numpy as np
import pytest
import scipy.sparse
from scipy.spatial.distance import cdist

from dml.neighbors._search import nearest, screening
from dml.neighbors._search.nearest import RowSearch


def assert_exact(X, Q, k, search=None, queries=None):
    distances, numbers = (search or RowSearch(X)).nearest(Q if queries is None else queries, k)
    truth = cdist(Q, X)
    expected = np.argsort(truth, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(numbers, expected)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, expected, 1), rtol=1e-12)


@pytest.mark.parametrize("width", [1, 3, 12, 40])
@pytest.mark.parametrize("k", [1, 9, 150])
def test_ties_go_to_the_first_row_by_tree_and_by_product(width, k):
    X = np.random.default_rng(0).integers(0, 3, (2500, width)).astype("f4")
    search = RowSearch(X)
    assert (search.tree is not None) == (width <= 3)
    assert_exact(X, X[:150], k, search)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_long_lists_that_were_capped_too_tightly_start_again(form, monkeypatch):
    monkeypatch.setattr(nearest, "_likely_rank", lambda expected: int(expected + 3))
    X = np.random.default_rng(0).integers(0, 9, (600, 40)).astype(float)
    assert_exact(X, X[:130], 50, RowSearch(form(X)), form(X[:130]))


@pytest.mark.parametrize(("scale", "apart"), [(1, 0), (1, 1e5), (1e-24, 0), (1e19, 0)])
def test_float32_far_from_the_origin_in_clusters_and_at_any_scale(scale, apart, monkeypatch):
    monkeypatch.setattr(screening, "_PAIRS_FOR_AXES", 0)
    rng = np.random.default_rng(1)
    X = rng.normal(size=(3200, 48)) * 0.8 ** np.arange(48) @ rng.normal(size=(48, 48))
    X = (scale * (X + 1e4 + apart * rng.normal(size=(4, 48))[rng.integers(0, 4, 3200)])).astype("f4")
    assert_exact(X[200:], X[:200], 5)


@pytest.mark.parametrize(("sparse_rows", "sparse_queries"), [(True, True), (True, False), (False, True)])
def test_sparse_rows_and_queries(sparse_rows, sparse_queries):
    X = np.random.default_rng(2).poisson(0.2, (300, 30)).astype(float)
    search = RowSearch(scipy.sparse.csc_array(X) if sparse_rows else X)
    assert_exact(X, X[:50], 4, search, scipy.sparse.csr_array(X[:50]) if sparse_queries else None)


@pytest.mark.parametrize("shape", [(700, 2), (10, 40)])
def test_what_cannot_be_found_is_refused(shape):
    X = np.random.default_rng(3).normal(size=shape)
    with pytest.raises(ValueError, match="too large to square"):
        RowSearch(1e200 * X).nearest(X, 1)
    with pytest.raises(ValueError, match="Cannot find 701 neighbours"):
        RowSearch(X).nearest(X, 701)
