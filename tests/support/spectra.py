"""Matrices with chosen spectra, and PCA by plain NumPy."""

import numpy as np


def with_singular_values(rows, columns, values, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((size, len(values))))[0] for size in (rows, columns))
    return (left * values) @ right.T


def low_rank(rows, columns, rank=30, decay=0.7, noise=0.5, seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((rank, columns)) * np.arange(1.0, rank + 1)[:, None] ** -decay
    X = rng.standard_normal((rows, rank), dtype) @ loadings.astype(dtype)
    return X + noise * rng.standard_normal((rows, columns), dtype) + rng.standard_normal(columns, dtype)


def standardised(X, scale=False):
    centred = np.asarray(X, float) - np.mean(X, axis=0, dtype=float)
    return centred / centred.std(axis=0, ddof=1) if scale else centred


def true_variances(X, scale=False):
    return np.linalg.svd(standardised(X, scale), compute_uv=False) ** 2 / (len(X) - 1)


def assert_right(pca, X, truth=None):
    """Variances, orthonormality and residuals are all as the fit promises."""
    centred, estimate = standardised(X, pca.scale), pca.report_.error_estimate
    truth = (true_variances(X, pca.scale) if truth is None else truth)[: pca.n_components_]
    rounding = 1e-13 * truth[0]
    assert estimate <= pca.tol + 2e-7
    assert np.all(np.abs(pca.explained_variance_ - truth) <= estimate * truth + rounding)
    axes = pca.components_.astype(float)
    slack = 100 * np.finfo(pca.components_.dtype).eps
    np.testing.assert_allclose(axes @ axes.T, np.eye(len(axes)), atol=slack)
    residuals = (centred @ axes.T).T @ centred / (len(X) - 1) - truth[:, None] * axes
    assert np.all(
        np.linalg.norm(residuals, axis=1) <= np.sqrt(estimate) * truth + slack * truth[0] + rounding
    )
