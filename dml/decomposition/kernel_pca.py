"""Principal components in the feature space of a kernel."""

from typing import Any, Self

import numpy as np

from dml._kernels.kernel_axes import LANCZOS_ROWS_PER_PAIR, KernelAxes, kernel_axes
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml._kernels.landmarks import Landmarks
from dml._kernels.parameters import (
    TakesPrecomputedKernel,
    count_landmarks,
    kernel_of,
    plan_cross_product,
    plan_landmarks,
)
from dml.base.estimator import Fitted
from dml.base.parameters import check_flag, check_number
from dml.base.transformer import Transformer, numbered_names
from dml.decomposition._kernel_components import exact_axes, landmark_axes, zero_padded
from dml.decomposition.pca import PCA
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.storage.block import Block
from dml.storage.workspace import Workspace
from dml.transforms.product import Product


class KernelPCA(TakesPrecomputedKernel, Transformer):
    """Principal components in the feature space of a kernel.

    With no more rows than landmarks the fit is exact, in one pass and `O(n_samples**2)` memory. Otherwise it
    finds the best axes for all the rows in the span of the landmarks, in two passes and `O(n_landmarks**2)`
    memory; but the linear kernel then stays exact, with the passes and memory of `PCA`.

    Parameters
    ----------
    n_components : int or None
        At most the number of rows, or of landmarks. None means all whose eigenvalue is above zero.
    kernel, gamma, degree, coef0, kernel_params : as in `Nystroem`
        With "precomputed", `X` holds each row's kernel values against all the fitted rows.
    remove_zero_eig : bool
        Leave out the components whose eigenvalue is zero or negative. They are otherwise zero.
    n_landmarks : int or None
        None means every row up to 5,000 rows, and 1,000 landmarks past that.
    random_state : int, RandomState, Generator or None
        Draws the landmarks.

    Attributes
    ----------
    eigenvalues_ : float64 ndarray of shape (n_components,)
        Of the centred kernel among all the rows: the sums of the squared scores.
    eigenvectors_ : float64 ndarray of shape (n_landmarks, n_components)
        The landmarks' entries. It and the next two are absent when `PCA` does the work.
    X_fit_ : ndarray or CSR array of shape (n_landmarks, n_features)
    landmark_indices_ : ndarray of shape (n_landmarks,)
    report_ : dml.Report
        `solver` is "exact", "landmarks", or that of `PCA`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        remove_zero_eig: bool = False,
        n_landmarks: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.remove_zero_eig = remove_zero_eig
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features); `y` is ignored. A weight of 2 counts a row twice."""
        return self._fit(X, None, sample_weight)

    def _wanted(self, most: int) -> int:
        check_flag(self.remove_zero_eig, "remove_zero_eig")
        if self.n_components is None:
            return most
        check_number(self.n_components, "n_components", least=1, integer=True)
        return min(int(self.n_components), most)

    def _pca(self, X: Matrix) -> PCA:
        return PCA(self._wanted(min(X.shape)), random_state=self.random_state)

    def _memory(self, X: Matrix, count: int, exact: bool) -> int:
        # A few axes are found in place; more need LAPACK's copies.
        few = self._wanted(count) <= count // LANCZOS_ROWS_PER_PAIR
        return self._memory_of(X, count, (2 if few else 5) if exact else 8)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        self._kernel = kernel_of(self, X.shape[1])
        count, exact = count_landmarks(self.n_landmarks, X, sample)
        for name in ("X_fit_", "landmark_indices_", "eigenvectors_"):
            self.__dict__.pop(name, None)
        if self._kernel.metric == "linear" and not exact:
            pca = yield from self._pca(X)._fitting(X, None, sample, Meter())
            squares = pca.singular_values_.astype(FLOAT64) ** 2
            squares *= squares > 1e-12 * squares[0]
            projection, wanted = pca.components_.T * (squares > 0), self._wanted(X.shape[0])
            wanted = len(squares) if self.n_components is None else wanted
            self._set_map(zero_padded(squares, wanted), zero_padded(projection, wanted), np.zeros(wanted))
            self._origin = pca.mean_
            return Fitted(pca.report_.solver, pca.report_.error_estimate)
        self._memory(X, count, exact)
        X, landmarks = yield from self._draw(X, sample, count, exact)
        if exact:
            axes = self._exact_axes(landmarks, landmarks.weights(sample))
        else:
            axes = yield from landmark_axes(
                LandmarkBasis.of(self._kernel, landmarks), X, sample, self._wanted(count)
            )
        self._set_map(axes.values, axes.projection, axes.offset)
        self.eigenvectors_ = axes.vectors[:, : len(self.eigenvalues_)].copy()
        self.X_fit_, self.landmark_indices_ = landmarks.values, landmarks.rows
        return Fitted("exact" if exact else "landmarks")

    def _exact_axes(self, landmarks: Landmarks, weights: Array | None) -> KernelAxes:
        rows, wanted = landmarks.values, self._wanted(len(landmarks.rows))
        if self._kernel.metric != "linear":
            return exact_axes(self._kernel, rows, wanted, weights)
        # Products of centred rows do not cancel. The axes are mapped back to weights on the columns.
        block = Block.of(rows, 0, 0, Workspace())
        shift = block.shift_near_mean()
        moved = block.shifted(shift).values
        axes = kernel_axes(self._kernel(moved, moved), wanted, weights)
        shares = np.ones(block.shape[0]) if weights is None else weights
        self._origin = shift + moved.T @ shares / shares.sum()
        return axes._replace(projection=moved.T @ axes.projection)

    def _set_map(self, values: Array, projection: Array, offset: Array) -> None:
        everything = self.n_components is not None and not self.remove_zero_eig
        kept = len(values) if everything else np.count_nonzero(values)
        self.eigenvalues_, self._offset = values[:kept], offset[:kept]
        self._projection = np.ascontiguousarray(projection[:, :kept])

    def _plan(self, X: Matrix, y: Any) -> Plan:
        count, exact = count_landmarks(self.n_landmarks, X, ALL_ROWS)
        if kernel_of(self, X.shape[1]).metric == "linear" and not exact:
            return self._pca(X)._plan(X, y)
        memory = self._memory(X, count, exact)
        return plan_landmarks("exact", X, count, memory) if exact else plan_cross_product(X, count, memory)

    def _view(self, X: Matrix) -> Matrix:
        if self._kernel.metric == "linear":
            return X.then(Product(self._projection.astype(result_dtype(X.dtype), copy=False), self._origin))
        X = self._against(X, self.landmark_indices_)
        return X.then(KernelMap(self._kernel, self.X_fit_, self._projection, self._offset).suited_to(X.form))

    def _names_out(self, names: Array) -> Array:
        return numbered_names("kernelpca", len(self.eigenvalues_))
