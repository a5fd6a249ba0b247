"""Data for trees, and a comparison of two trees."""

from dataclasses import fields

import numpy as np


def mixed_data(rows, width=8, missing=0.0, seed=0):
    """Columns of 200 whole values, the last continuous; a noisy target; and three classes cut from it."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 200, (rows, width)).astype(float)
    X[:, -1] = rng.standard_normal(rows)
    y = np.sin(X[:, 0] / 20) + X[:, 1] / 100 * (X[:, 2] > 70) + 0.3 * rng.standard_normal(rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y, np.digitize(y, [0.3, 1.2])


def assert_same_trees(first, second):
    """Two fitted trees or ensembles, bit for bit."""
    pairs = zip(getattr(first, "estimators_", [first]), getattr(second, "estimators_", [second]), strict=True)
    for ours, theirs in pairs:
        for field in fields(ours.tree_):
            np.testing.assert_array_equal(getattr(ours.tree_, field.name), getattr(theirs.tree_, field.name))
