import numpy as np
import pytest


@pytest.fixture(scope="session")
def regression():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 8)) * np.linspace(3, 1, 8) + 5
    return X, X[:, 0] - 2 * X[:, 5] + rng.normal(size=150)


@pytest.fixture(scope="session")
def classes(regression):
    """Three classes with text labels, and rows sorted by class."""
    X, y = regression
    order = np.argsort(y)
    noisy = X[order] + np.random.default_rng(1).normal(size=X.shape)
    return noisy, np.repeat(["low", "mid", "top"], 50)
