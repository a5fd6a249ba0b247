"""Whether dml's result is as good as its peer's. Models are judged on rows that they were not fitted to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import pdist, squareform

FEW = 200


def dense(values: Any) -> np.ndarray:
    return values.toarray() if issparse(values) else np.asarray(values)


@dataclass(frozen=True)
class Fit:
    """A fitted model, its prediction or transform, the first rows that it saw, and new ones."""

    model: Any
    apply: Callable[[Any], np.ndarray]
    seen: np.ndarray
    X: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Quality:
    """`figure` gives a loss, which may be `tolerance` times itself above the peer's, or an array to match."""

    figure: Callable[[Fit], Any]
    tolerance: float
    target: str | None = None  # the name of the stored vector to fit


def gap(ours: Any, theirs: Any) -> float:
    """Relative to the peer's figure, and negative where dml's loss is the lower."""
    if np.shape(ours) != np.shape(theirs):
        return np.inf
    if np.ndim(ours):
        return float(np.linalg.norm(np.subtract(ours, theirs, dtype="f8")) / np.linalg.norm(theirs))
    return float((ours - theirs) / max(abs(theirs), 1e-12))


def _outputs(fit: Fit) -> np.ndarray:
    return fit.apply(fit.X[:FEW])


def _residual(fit: Fit) -> float:
    return np.linalg.norm(fit.apply(fit.X) - fit.y)


def _mistakes(fit: Fit) -> float:
    return np.mean(fit.apply(fit.X) != fit.y)


def _distortion(before: np.ndarray, after: np.ndarray) -> float:
    before, after = pdist(before), pdist(after)
    return np.linalg.norm(after - before) / np.linalg.norm(before)


def _kernel_error(fit: Fit) -> float:
    features, kernel = _outputs(fit), np.exp(-fit.model.gamma * squareform(pdist(fit.X[:FEW], "sqeuclidean")))
    return np.linalg.norm(features @ features.T - kernel)


SAME = Quality(_outputs, 1e-4)
SAME_COLUMNS = Quality(_outputs, 1e-4, "y")
VALUES = Quality(_residual, 0.01, "y")
CLASSES = Quality(_mistakes, 0.02, "classes")
# Models that draw at random, or cut at other thresholds, differ by chance.
ROUGH_VALUES = Quality(_residual, 0.05, "y")
ROUGH_CLASSES = Quality(_mistakes, 0.1, "classes")
VARIANCE = Quality(lambda fit: -fit.model.explained_variance_.sum(), 1e-4)
EIGENVALUES = Quality(lambda fit: -fit.model.eigenvalues_.sum(), 1e-2)
DISTANCES = Quality(lambda fit: _distortion(fit.X[:FEW], _outputs(fit)), 0.3)
KERNEL = Quality(_kernel_error, 0.3)
EMBEDDING = Quality(lambda fit: _distortion(fit.seen, np.asarray(fit.model.embedding_[:FEW])), 0.02)
