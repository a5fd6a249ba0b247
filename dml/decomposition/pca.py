"""Principal component analysis."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dml.base.column_weights import column_weights
from dml.base.estimator import Fitted, flat, output
from dml.base.parameters import check_flag, check_number
from dml.decomposition._svd.principal_axes import Axes, AxesProblem
from dml.decomposition.likelihood import LogLikelihood
from dml.decomposition.linear_axes import LinearAxes, narrowed
from dml.engine.drive import in_memory
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.reductions.standardising import Standardising
from dml.transforms.offset import Offset
from dml.transforms.product import Product


class PCA(LinearAxes):
    """Principal component analysis of a matrix of any size, dense or sparse.

    Tall data takes one pass and `O(n_features**2)` memory. Wide data takes two passes and
    `O(n_samples**2 + n_components * n_features)`. Data that is large both ways takes a few passes and
    `O(n_components * (n_samples + n_features))` at most. Sparse data is centred implicitly.

    Parameters
    ----------
    n_components : int, float or None
        How many to keep; between 0 and 1, the share of the variance to exceed; None keeps all.
    scale : bool
        Divide each column by its standard deviation, which gives the PCA of the correlation matrix.
    whiten : bool
        Give the scores unit variance. Components with no variance give zeros.
    svd_solver : {"auto", "covariance_eigh", "tsqr", "full", "randomized"}
        "auto" picks by cost and memory, and moves to more exact arithmetic when the data needs it.
        "full" is another name for "tsqr".
    tol : float
        Each variance is within `tol` times itself of the float64 truth, or within float64 rounding of
        the largest. If no solver gets there, "auto" refuses, and a named one gives a `ConvergenceWarning`.
    random_state : int, RandomState or None

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Orthonormal rows, each with its largest entry positive. Zero for columns missing in every row.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (n_components_,)
    mean_ : float64 ndarray of shape (n_features,)
        NaN for columns missing in every row.
    scale_, feature_weight_ : float64 ndarray of shape (n_features,), or None
    noise_variance_ : float
        The mean variance of the components that were not kept.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of str, if `X` has names
    report_ : dml.Report
        `error_estimate` bounds the relative error of the variances. Its square root bounds the residual
        `|C v - variance * v| / variance` of each component `v` of the covariance `C`.
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        scale: bool = False,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 1e-4,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, feature_weight: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features); `y` is ignored.

        `sample_weight` has shape (n_samples,), and a weight of 2 counts a row twice. `feature_weight`
        multiplies the centred (and scaled) columns. It has shape (n_features,), or is a Series keyed by
        column name, a DataArray over some or all dimensions of a field, or a dict of one for each field.
        """
        return self._fit(X, None, sample_weight, feature_weight=feature_weight)

    def _problem(self, X: Matrix, sample: Sample, feature_weight: Array | None = None) -> AxesProblem:
        check_flag(self.scale, "scale")
        check_flag(self.whiten, "whiten")
        if X.shape[0] < 2:
            raise ValueError("PCA needs at least 2 rows to find a variance, but X has 1 sample")
        count, share = self.n_components, None
        if isinstance(count, float | np.floating):
            check_number(count, "n_components, as a share of the variance,", most=1, strict=True)
            share, count = float(count), None
        target = self._target(
            X, min(X.shape) if count is None else count, share, ("svd_solver", self.svd_solver)
        )
        return AxesProblem(
            X, sample, Standardising(True, self.scale, feature_weight, True), target, self.svd_solver
        )

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        weights = options.get("feature_weight")
        weights = None if weights is None else column_weights(weights, X, "feature_weight")
        problem = self._problem(X, sample, weights)
        axes = yield from problem.solve()
        dtype = result_dtype(X.dtype)
        self._set_attributes(axes, problem.standardising, dtype)
        return Fitted(axes.solver, axes.error + float(np.finfo(dtype).eps))

    def _set_attributes(self, axes: Axes, standardising: Standardising, dtype: np.dtype) -> None:
        moments, count = axes.moments, len(axes.components)
        if moments.rows < 2:
            raise ValueError("PCA needs at least 2 rows to find a variance, but only 1 sample has a weight")
        total = standardising.squares(moments).sum()
        left_out = min(moments.rows, int(np.count_nonzero(~moments.missing))) - count
        self.components_ = axes.components.astype(dtype, copy=False)
        self.explained_variance_ = narrowed(axes.squares / moments.degrees_of_freedom, dtype)
        self.explained_variance_ratio_ = (axes.squares / (total or 1.0)).astype(dtype)
        self.singular_values_ = narrowed(np.sqrt(axes.squares), dtype)
        unexplained = max(total - axes.squares.sum(), 0.0) / moments.degrees_of_freedom
        self.noise_variance_ = float(unexplained / left_out) if left_out > 0 else 0.0
        self.mean_ = moments.mean
        self.scale_ = standardising.deviations(moments) if self.scale else None
        self.feature_weight_ = standardising.feature_weight
        self.n_components_, self.n_samples_ = count, moments.rows

    def _multipliers(self) -> Array:
        weights = np.ones(len(self.mean_)) if self.feature_weight_ is None else self.feature_weight_
        return weights if self.scale_ is None else weights / self.scale_

    def _score_deviations(self) -> Array:
        """What whitening divides by: zero for variances that are only rounding."""
        variances = self.explained_variance_.astype(FLOAT64)
        if not self.whiten:
            return np.ones(len(variances))
        return np.sqrt(variances) * (variances > 1e-26 * variances[0])

    def _view(self, X: Matrix) -> Matrix:
        factors = self._multipliers(), _reciprocal(self._score_deviations())
        return X.then(Product(_scaled(self.components_.T, *factors, result_dtype(X.dtype)), self.mean_))

    def _inverse_view(self, scores: Matrix) -> Matrix:
        dtype = result_dtype(scores.dtype)
        right = _scaled(self.components_, self._score_deviations(), _reciprocal(self._multipliers()), dtype)
        return scores.then(Product(right)).then(Offset(self.mean_, dtype))

    def get_covariance(self) -> Array:
        """The model's covariance of the standardised columns, of shape (n_features, n_features)."""
        check_is_fitted(self)
        above_noise = np.maximum(self.explained_variance_ - self.noise_variance_, 0)
        noise = np.diag(self.noise_variance_ * ~np.isnan(self.mean_))
        return (self.components_.T * above_noise) @ self.components_ + noise.astype(self.components_.dtype)

    def get_precision(self) -> Array:
        """The (pseudo-)inverse of `get_covariance()`."""
        return np.linalg.pinv(self.get_covariance(), hermitian=True)

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood of each standardised row under probabilistic PCA, of shape (n_samples,)."""
        return output(self._row_scores(X), flat)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`, in one pass."""
        return float(in_memory(self._row_scores(X)).mean(dtype=FLOAT64))

    def _row_scores(self, X: Any) -> Matrix:
        matrix = self._open_like_fit(X)
        model = self.components_.astype(FLOAT64, copy=False), self.explained_variance_, self.noise_variance_
        return matrix.then(LogLikelihood(self.mean_, self._multipliers(), *model))


def _scaled(values: Array, by_row: Array, by_column: Array, dtype: np.dtype) -> Array:
    """With no temporary, because the components of wide data can fill half of the memory limit."""
    out = np.empty(values.shape, dtype)
    return np.einsum("ij,i,j->ij", values, by_row, by_column, out=out, casting="same_kind")


def _reciprocal(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values != 0)
