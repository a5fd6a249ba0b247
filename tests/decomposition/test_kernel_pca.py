import numpy as np
import pytest
import scipy.sparse
from sklearn import decomposition as reference
from sklearn.metrics.pairwise import rbf_kernel

from dml.decomposition import KernelPCA
from tests.support import to_zarr
from tests.support.awkward import forcing
from tests.support.kernels import curved, landmark_features


def assert_same_axes(found, expected, tolerance):
    signs = np.sign(np.sum(found * expected, axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("kernel", "count"), [("linear", None), ("rbf", 3), ("poly", None), ("cosine", 9)])
def test_small_data_equals_scikit_learn_and_weights_are_repeats(kernel, count, kind):
    X, repeats = kind(np.maximum(curved(70, 4)[0], -0.5) + 0.5), np.arange(70) % 3
    ours = KernelPCA(count, kernel=kernel).fit(X, sample_weight=repeats)
    theirs = reference.KernelPCA(count, kernel=kernel).fit(X[np.repeat(np.arange(70), repeats)])
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, atol=1e-9)
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-6)
    np.testing.assert_allclose(
        np.repeat(ours.eigenvectors_, repeats[repeats > 0], axis=0)[:, :3],
        theirs.eigenvectors_[:, :3],
        atol=1e-9,
    )
    assert ours.report_.solver == "exact"


@pytest.mark.parametrize(
    ("kernel", "gamma", "n_landmarks"),
    [("rbf", 0.1, None), ("rbf", 1e-7, None), ("linear", None, None), ("linear", None, 2)],
)
def test_float32_far_from_the_origin(kernel, gamma, n_landmarks):
    X = (curved(520, 4)[0] * [4, 3, 2, 1] + 1e6).astype(np.float32)
    expected = reference.KernelPCA(3, kernel=kernel, gamma=gamma, random_state=0).fit_transform(
        X - np.float64(1e6)
    )
    found = KernelPCA(3, kernel=kernel, gamma=gamma, n_landmarks=n_landmarks).fit_transform(X)
    assert_same_axes(found, expected, 2e-5)


@pytest.mark.parametrize(("kernel", "columns", "offset"), [("rbf", 30, 1e5), ("rbf", 3, 0), ("poly", 3, 30)])
def test_landmarks_give_the_axes_of_all_the_rows(kernel, columns, offset, tmp_path):
    X, repeats = curved(1500, columns, np.float32, offset)[0], np.arange(1500) % 3
    stored = to_zarr(tmp_path / "x", np.where(repeats[:, None] > 0, X, np.nan), (700, 20))
    with forcing(products="float32"):
        model = KernelPCA(4, kernel=kernel, n_landmarks=60).fit(stored, sample_weight=repeats)
    features = landmark_features(X, model.landmark_indices_, kernel)
    expected = reference.PCA(4, svd_solver="full").fit(np.repeat(features, repeats, axis=0))
    np.testing.assert_allclose(model.eigenvalues_, expected.singular_values_**2, rtol=1e-5)
    assert_same_axes(model.transform(X), expected.transform(features), 1e-4)
    assert (model.report_.solver, model.report_.passes) == ("landmarks", 2)


def test_landmarks_keep_the_signs_of_an_indefinite_kernel():
    X, settings = curved(300, 3)[0] * [3, 2, 1], {"kernel": "poly", "degree": 2, "coef0": -4}
    expected = reference.KernelPCA(3, random_state=0, **settings).fit_transform(X)
    assert_same_axes(KernelPCA(3, n_landmarks=30, **settings).fit_transform(X), expected, 1e-8)


@pytest.mark.parametrize("n_landmarks", [None, 20])
def test_axes_past_the_rank_are_zero_or_removed(n_landmarks):
    X, model = curved(50, 2)[0], KernelPCA(9, kernel="poly", degree=2, n_landmarks=n_landmarks)
    assert model.fit_transform(X).any(axis=0).tolist() == [True] * 5 + [False] * 4
    assert not model.fit_transform(np.ones((50, 2))).any()
    assert model.set_params(remove_zero_eig=True).fit_transform(X).shape == (50, 5)
    linear = KernelPCA(3, n_landmarks=n_landmarks).fit_transform(X)
    assert linear.any(axis=0).tolist() == [True, True, False]
    assert not KernelPCA(2, kernel="rbf", n_landmarks=n_landmarks).fit(np.zeros((700, 1))).eigenvalues_.any()


@pytest.mark.parametrize("n_landmarks", [None, 15])
def test_a_precomputed_kernel_equals_the_named_one(n_landmarks):
    X = curved(60, 4)[0]
    table = rbf_kernel(X, X[:50])
    given, named = (KernelPCA(3, kernel=kernel, n_landmarks=n_landmarks) for kernel in ("precomputed", "rbf"))
    assert_same_axes(given.fit(table[:50]).transform(table), named.fit(X[:50]).transform(X), 1e-8)
