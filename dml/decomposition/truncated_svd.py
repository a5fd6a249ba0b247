"""The singular value decomposition without centring."""

from typing import Any, Self

import numpy as np

from dml.base.estimator import Fitted
from dml.decomposition._svd.principal_axes import Axes, AxesProblem
from dml.decomposition.linear_axes import LinearAxes, narrowed
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.numerics.summaries import GramTimes
from dml.reductions.standardising import Standardising
from dml.solvers.sides import FeatureSide
from dml.transforms.product import Product

# The relative error that `explained_variance_` may have before a further pass measures it.
_VARIANCE_ERROR = 1e-3


class TruncatedSVD(LinearAxes):
    """The leading right singular vectors of `X` itself, with the passes and memory of `PCA`.

    Parameters
    ----------
    n_components : int
    algorithm : {"auto", "covariance_eigh", "tsqr", "full", "randomized"}
        As `svd_solver` in `PCA`.
    tol : float
        Each squared singular value is within `tol` times itself of the float64 truth, or within float64
        rounding of the largest.
    random_state : int, RandomState or None

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    singular_values_ : ndarray of shape (n_components,)
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        The variance of each column of the scores, and its share of the total.
    report_ : dml.Report
    """

    def __init__(
        self, n_components: int = 2, *, algorithm: str = "auto", tol: float = 1e-4, random_state: Any = 0
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features); `y` is ignored. A weight of 2 counts a row twice."""
        return self._fit(X, None, sample_weight)

    def _problem(self, X: Matrix, sample: Sample) -> AxesProblem:
        target = self._target(X, self.n_components, None, ("algorithm", self.algorithm))
        return AxesProblem(X, sample, Standardising(centre=False), target, self.algorithm)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        axes = yield from self._problem(X, sample).solve()
        dtype, moments = result_dtype(X.dtype), axes.moments
        variances = (yield from self._centred_squares(X, sample, axes)) / moments.weight
        self.components_ = axes.components.astype(dtype, copy=False)
        self.singular_values_ = narrowed(np.sqrt(axes.squares), dtype)
        self.explained_variance_ = narrowed(variances, dtype)
        self.explained_variance_ratio_ = (
            variances * moments.weight / (moments.squares.sum() or np.inf)
        ).astype(dtype)
        return Fitted(axes.solver, axes.error + float(np.finfo(dtype).eps))

    def _centred_squares(self, X: Matrix, sample: Sample, axes: Axes) -> Solver[Array]:
        """Each score's sum of squares about its mean. Takes a pass if subtracting the mean cancels."""
        moments = axes.moments
        squares = axes.squares - moments.weight * (axes.components @ moments.mean) ** 2
        allowed = np.maximum(_VARIANCE_ERROR * squares, 1e-13 * moments.squares.sum())
        if (axes.errors > allowed).any():
            vectors = np.ascontiguousarray(axes.components.T, FLOAT64)
            (summed,) = yield [FeatureSide(X, sample).request(GramTimes(vectors), FLOAT64)]
            squares = np.einsum("ij,ji->i", summed.total, vectors)
        return np.maximum(squares, 0)

    def _view(self, X: Matrix) -> Matrix:
        return X.then(Product(np.ascontiguousarray(self.components_.T, result_dtype(X.dtype))))

    def _inverse_view(self, scores: Matrix) -> Matrix:
        return scores.then(Product(self.components_.astype(result_dtype(scores.dtype), copy=False)))
