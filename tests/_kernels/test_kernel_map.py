from fractions import Fraction

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml.base.inputs import as_matrix, in_memory
from tests.support.kernels import cubic_features, curved


def polynomial(degree=3, gamma=1 / 3, coef0=1.0):
    return KernelFunction("poly", (("gamma", gamma), ("degree", float(degree)), ("coef0", coef0)))


def mapped(kernel, landmarks, right, X):
    X = as_matrix(X)
    return in_memory(X.then(KernelMap(kernel, landmarks, right).suited_to(X.form)))


def test_small_eigenvalues_of_a_polynomial_kernel_survive_a_large_mean():
    landmarks = curved(60, 3, offset=20)[0]
    expected = np.linalg.svd(cubic_features(landmarks), compute_uv=False)[:20] ** 2
    assert expected[-1] < 1e-15 * expected[0]
    # The error is at the rounding of the second eigenvalue, which is 450 times smaller than the first.
    found, rounding = LandmarkBasis(polynomial(), landmarks).spectrum[0], np.finfo(float).eps * expected[1]
    np.testing.assert_allclose(found[::-1], expected, rtol=1e-10, atol=4 * rounding)


@pytest.mark.parametrize("degree", [2, 3, 8])
def test_the_split_polynomial_equals_rational_arithmetic_on_any_row(degree):
    landmarks, kernel = curved(10, 2, offset=100)[0], polynomial(degree, 0.25, 0.0)
    assert kernel.split(landmarks) is not None
    right, exactly = np.arange(1.0, 11)[:, None], np.vectorize(Fraction)
    for rows in (landmarks + 1, -landmarks, np.array([[3.0, -7.0]]), np.zeros((1, 2))):
        expected = (exactly(rows) @ exactly(landmarks.T) / 4) ** degree @ exactly(right)
        np.testing.assert_allclose(mapped(kernel, landmarks, right, rows), expected.astype(float), rtol=1e-12)


def test_a_polynomial_that_overflows_is_refused():
    landmarks = curved(10, 2, offset=100)[0]
    with pytest.raises(ValueError, match="NaN or infinity"):
        mapped(polynomial(), landmarks, np.ones((10, 1)), 1e150 * landmarks)


def test_float32_is_refused_where_only_the_last_landmarks_cancel():
    random = np.random.default_rng(0)
    scattered, clump = 2 * random.normal(size=(100, 2)), 12 + 0.3 * random.normal(size=(20, 2))
    landmarks = np.vstack([scattered, clump]).astype(np.float32)
    clump = landmarks[100:].astype(float)
    right = np.vstack([random.normal(size=(100, 1)), np.zeros((20, 1))])
    right[100:, 0] = np.linalg.solve(rbf_kernel(clump, gamma=1) + 1e-7 * np.eye(20), random.normal(size=20))
    X = np.tile(landmarks[100:], (500, 1))
    expected = rbf_kernel(X.astype(float), landmarks.astype(float), gamma=1) @ right
    found = mapped(KernelFunction("rbf", (("gamma", 1.0),)), landmarks, right, X)
    np.testing.assert_allclose(found, expected, atol=1e-5)
