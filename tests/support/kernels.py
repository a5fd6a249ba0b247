"""Data and references for the kernel methods."""

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels


def curved(rows, columns, dtype=float, offset=0.0):
    """X, and a noisy nonlinear y."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    y = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=rows)
    return (X + offset).astype(dtype), y


def cubic_features(X):
    """Features whose inner products are the default polynomial kernel. No rounded kernel goes into them."""
    lifted = np.column_stack([X.astype(float) / X.shape[1] ** 0.5, np.ones(len(X))])
    return np.einsum("ni,nj,nk->nijk", lifted, lifted, lifted).reshape(len(X), -1)


def landmark_features(X, indices, metric, **options):
    """Nystrom's features in float64, normalised row by row."""
    X = X.astype(float)
    X = X - X[0] if metric == "rbf" else X
    kernel = pairwise_kernels(X, X[indices], metric=metric, **options)
    values, vectors = np.linalg.eigh(kernel[indices])
    live = values > 2e-15 * values[-1]
    return kernel @ (vectors[:, live] / np.sqrt(values[live]))
