"""Data and references for the kernel methods."""

import decimal
import itertools
import math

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


def cubic_ridge(X, y, weights, alpha):
    """The predictions of ridge regression under the default polynomial kernel, in 200 digits."""
    precise = np.vectorize(lambda value: decimal.Decimal(float(value)), otypes=[object])
    terms = list(itertools.combinations_with_replacement(range(X.shape[1] + 1), 3))
    with decimal.localcontext(prec=200):
        lifted = precise(np.column_stack([X, np.ones(len(X))]))
        features = lifted[:, terms].prod(axis=2)
        system = (features.T * precise(weights)) @ np.column_stack([features, precise(y)])
        for at, term in enumerate(terms):
            orders = 6 // math.prod(math.factorial(term.count(each)) for each in set(term))
            system[at, at] += decimal.Decimal(alpha) * X.shape[1] ** (3 - term.count(X.shape[1])) / orders
        for at in range(len(terms)):
            row = system[at] / system[at, at]
            system -= np.outer(system[:, at], row)
            system[at] = row
        return (features @ system[:, -1]).astype(float)


def landmark_features(X, indices, metric, **options):
    """Nystrom's features in float64, normalised row by row."""
    X = X.astype(float)
    X = X - X[0] if metric == "rbf" else X
    kernel = pairwise_kernels(X, X[indices], metric=metric, **options)
    values, vectors = np.linalg.eigh(kernel[indices])
    live = values > 2e-15 * values[-1]
    return kernel @ (vectors[:, live] / np.sqrt(values[live]))
