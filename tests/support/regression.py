"""Regression problems, and a way to reach each solver with a small one."""

import numpy as np

from dml.linear_model import penalised
from dml.linear_model._lasso.wide import WideLasso
from dml.linear_model._ridge.iterative import IterativeRidge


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


def iterate_only(monkeypatch):
    """Leave only the solvers for data whose cross-products do not fit."""

    def choose(routes, *arguments, original=penalised.choose):
        assert isinstance(routes[-1], IterativeRidge | WideLasso)
        return original(routes[-1:], *arguments)

    monkeypatch.setattr(penalised, "choose", choose)
