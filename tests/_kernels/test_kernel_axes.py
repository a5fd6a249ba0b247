import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import KernelPCA

from dml._kernels.kernel_axes import kernel_axes


@pytest.mark.parametrize("size", [40, 300])
def test_weights_are_repeats_of_an_indefinite_kernel(size):
    rng = np.random.default_rng(0)
    X, repeats = rng.normal(size=(size + 5, 4)) * [4, 3, 2, 1], rng.integers(1, 3, size)
    kernel, rows = -0.5 * cdist(X, X[:size], "cityblock") ** 2, np.repeat(np.arange(size), repeats)
    expected = KernelPCA(3, kernel="precomputed", random_state=0).fit(kernel[np.ix_(rows, rows)])
    axes = kernel_axes(kernel[:size].copy(), 3, repeats)
    np.testing.assert_allclose(axes.values, expected.eigenvalues_)
    placed = expected.transform(kernel[:, rows])
    np.testing.assert_allclose(kernel @ axes.projection + axes.offset, placed, atol=1e-8)
    np.testing.assert_allclose(axes.embedding, placed[:size], atol=1e-8)


@pytest.mark.parametrize("rank", [0, 1])
def test_axes_past_the_rank_are_zero(rank):
    X = np.random.default_rng(0).normal(size=(250, rank))
    axes = kernel_axes(X @ X.T + 1, 3)
    assert np.count_nonzero(axes.values) == rank
    assert not axes.projection[:, rank:].any()
