"""Classical multidimensional scaling."""

from dataclasses import replace
from typing import Any

import numpy as np

from dml._kernels.landmarks import count_rows, draw_landmarks
from dml.base.estimator import Fitted
from dml.decomposition import PCA
from dml.engine.log import log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.settings import forced_route
from dml.engine.solver import Solver, together
from dml.manifold._numerics.classical_scaling import classical_scaling
from dml.manifold.embedding import DrawnLandmarks, Embedding
from dml.manifold.placing import Triangulated
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.numerics.spectra import component_signs
from dml.storage.block import Block
from dml.storage.workspace import Workspace
from dml.transforms.product import Product

# Landmarks up to this size are gathered during PCA's first pass. Larger ones cost a pass for their scores.
_GATHERED_BYTES = 32_000_000
# PCA needs no landmarks, so by default `embedding_` just shows this many rows.
_SHOWN_ROWS = 2000


class ClassicalMDS(Embedding):
    """Classical scaling, or principal coordinates analysis.

    With Euclidean distances it is PCA, and has PCA's passes, memory and accuracy at any size. Otherwise it
    scales the landmarks, in `O(n_landmarks**2)` memory, and places any other rows by their distances to
    those. That takes one pass; if the landmarks grow, two and one more for each number that is tried.

    Parameters
    ----------
    n_components : int
    metric : str or callable
        Any of `sklearn.metrics.pairwise_distances`. With "precomputed", `fit` takes a symmetric table, and
        `transform` the distances from new rows to all the fitted ones.
    metric_params : dict or None
    n_landmarks : int, "auto" or None
        "auto" is exact as far as memory and time allow, and past that adds landmarks while they improve the
        fit. None takes every row.
    random_state : int, RandomState or None
        Draws the landmarks. None is the same as 0.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_landmarks, n_components)
        The landmarks' coordinates. An axis whose eigenvalue is not positive is all zeros.
    landmark_indices_ : ndarray of shape (n_landmarks,)
    n_landmarks_ : int
    eigenvalues_ : ndarray of shape (n_components,)
        The sum of squares along each axis, over the landmarks; if they grew, an estimate for all rows.
    report_ : dml.Report
        `solver` is "pca", "scaling" or "landmark_scaling". If the landmarks grew, `error_estimate` is how
        much less strain an exact fit may have.
    """

    _method = "scaling"

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | str | None = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _embed(self, drawn: DrawnLandmarks, **options: Any) -> Array:
        axes = classical_scaling(self._metric().among(drawn.values), self.n_components, drawn.weights)
        self.eigenvalues_, self._projection, self._offset = axes.values, axes.projection, axes.offset
        self._reference = drawn.reference(self._metric())
        return axes.embedding

    def _placing(self) -> tuple[Triangulated, Array]:
        parts = self._metric(), self._reference, self.embedding_, self._projection, self._offset
        return Triangulated(*parts), self.landmark_indices_

    def _shown(self, rows: int) -> int:
        return self._landmark_count(min(rows, _SHOWN_ROWS) if self.n_landmarks == "auto" else rows)

    def _pca(self, X: Matrix, rows: int) -> PCA:
        tol = 1e-10 if self._shown(rows) == rows else 1e-4
        return PCA(min(self.n_components, X.shape[1]), tol=tol)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        if not self._metric().euclidean:
            return (yield from super()._solve(X, y, sample))
        rows = count_rows(X, sample)
        pca, count = self._pca(X, rows), self._shown(rows)
        log_taken(type(self).__name__, "PCA", "with Euclidean distances they give the same coordinates")
        solvers: list[Solver[Any]] = [pca._solve(X, None, sample)]
        if _gathers(X, count):
            solvers.append(draw_landmarks(X, sample, count, self._seed()))
        fitted, *gathered = yield from together(solvers)
        missing = (0, self.n_components - pca.n_components_)
        axes, self._offset = np.pad(pca.components_.T, ((0, 0), missing)), pca.mean_
        if gathered:
            landmarks = gathered[0]
            scores = Block.of(landmarks.values, 0, 0, Workspace()).product(axes, pca.mean_)
        else:
            landmarks = yield from draw_landmarks(
                X.then(Product(axes, pca.mean_)), sample, count, self._seed()
            )
            scores = landmarks.values
        signs = component_signs(scores.T).astype(axes.dtype)
        self._projection, self.embedding_, self.landmark_indices_ = (
            axes * signs,
            scores * signs,
            landmarks.rows,
        )
        self.eigenvalues_ = np.pad(np.square(pca.singular_values_, dtype=FLOAT64), missing)
        return Fitted("pca", fitted.error_estimate)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        if not self._metric().euclidean:
            return super()._plan(X, y)
        plan = self._pca(X, X.shape[0])._plan(X, y)
        if _gathers(X, self._shown(X.shape[0])):
            return replace(plan, solver="pca", memory=plan.memory + min(X.form.nbytes, _GATHERED_BYTES))
        return replace(plan, solver="pca", passes=plan.passes + 1)

    def _view(self, X: Matrix) -> Matrix:
        if not self._metric().euclidean:
            return super()._view(X)
        return X.then(Product(self._projection.astype(result_dtype(X.dtype), copy=False), self._offset))


def _gathers(X: Matrix, count: int) -> bool:
    if route := forced_route("classical-scores", ("gathered", "second pass")):
        return route == "gathered"
    return count * X.shape[1] * X.form.cell_bytes <= _GATHERED_BYTES
