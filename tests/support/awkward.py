"""Seeded data with what real tables hold, and a way to send it down each route."""

from contextlib import contextmanager
from typing import NamedTuple

import dask
import numpy as np

KINDS = (
    "huge cell",
    "huge column",
    "rare class",
    "heavy tails",
    "sorted batches",
    "collinear float32",
    "extreme weights",
)


class Awkward(NamedTuple):
    X: np.ndarray
    # Both follow the first four columns as they were before they were made awkward.
    y: np.ndarray
    labels: np.ndarray
    weights: np.ndarray | None


def awkward(kind, rows, width, seed=0, dtype=np.float64):
    """A reference must be computed from `X.astype(np.float64)`: the stored values are the data."""
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(rows, width)), None
    signal = X[:, :4] @ [2, 1, -1, 0.5]
    y, labels = signal + 0.3 * rng.normal(size=rows), (signal + rng.logistic(size=rows) > 0).astype(int)
    match kind:
        case "huge cell":
            X[np.flatnonzero(labels)[rows // 9], 0] = 9_999_999
        case "huge column":
            X[:, 0] = 1.7e12 + 1e10 * X[:, 0]
        case "rare class":
            rare = rng.choice(rows, max(rows // 1000, 8), replace=False)
            X[rare, 0], y[rare], labels[rare] = X[rare, 0] + 20, y[rare] + 40, 2
        case "heavy tails":
            X[:, ::2] = np.exp(2 * X[:, ::2])
            X[:, 1::4] /= np.abs(rng.normal(size=X[:, 1::4].shape))
            y += X[:, 0]
        case "sorted batches":
            order = np.argsort(labels, kind="stable")
            batch = np.arange(rows) * 4 // rows
            X, y, labels = X[order], y[order], labels[order]
            X[:, 2:] += (rng.normal(size=(4, width - 2)) * [[0], [1], [30], [1000]])[batch]
        case "collinear float32":
            shares = np.exp(X[:, :3])
            X[:, :3], dtype = shares / shares.sum(axis=1, keepdims=True), np.float32
            X[:, -1] = X[:, 3] + 1e-4 * X[:, -1]
        case "extreme weights":
            weights = 1e-9 * rng.lognormal(0, 3, rows) * (rng.random(rows) > 0.1)
        case _:
            raise ValueError(kind)
    return Awkward(X.astype(dtype), y, labels, weights)


@contextmanager
def forcing(**routes):
    """Such as `forcing(ridge="wide")`; docs/architecture.md lists the decisions."""
    with dask.config.set({"dml.routes": routes}):
        yield
