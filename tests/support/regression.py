"""Regression problems."""

import numpy as np


def regression(rows, columns, seed=0, targets=None):
    """Correlated columns with many zeros, in mixed units and off the origin; five of them matter."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1)) + 1) * rng.uniform(0.5, 2, columns)
    X *= rng.random(X.shape) < 0.7
    y = X[:, rng.choice(columns, 5, replace=False)] @ rng.normal(0, 2, (5, targets or 1))
    y += 3 + rng.normal(size=y.shape)
    return X, y if targets else y[:, 0]


def counts(rows):
    """Weights with zeros and repeats."""
    return np.random.default_rng(7).poisson(1.5, rows).astype(float)
