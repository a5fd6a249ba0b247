"""Principal components in the feature space of a kernel."""

from functools import partial
from typing import Any, Self

import numpy as np

from dml._kernels.growth import Cost, Growth, is_exact, require
from dml._kernels.kernel_axes import KernelAxes, axes_matrices, axes_seconds, kernel_axes
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml._kernels.landmarks import Landmarks, total_weight
from dml._kernels.parameters import (
    LANDMARK_MATRICES,
    TakesPrecomputedKernel,
    count_landmarks,
    kernel_of,
    plan_landmarks,
)
from dml._kernels.rounding import require_resolved
from dml.base.estimator import Fitted
from dml.base.inputs import as_seed
from dml.base.parameters import check_flag, check_number
from dml.base.transformer import Transformer, numbered_names
from dml.decomposition._kernel_components import exact_axes, grown_axes, landmark_axes, zero_padded
from dml.decomposition.pca import PCA
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.storage.block import Block
from dml.storage.workspace import Workspace
from dml.transforms.product import Product

# On more rows `PCA` gives the linear kernel's axes far sooner.
_MOST_LINEAR_ROWS = 5000


class KernelPCA(TakesPrecomputedKernel, Transformer):
    """Principal components in the feature space of a kernel.

    An exact fit takes one pass and `O(n_samples**2)` memory. Otherwise it finds the best axes for all the
    rows in the span of the landmarks, in `O(n_landmarks**2)` memory: two passes for a given number, or three
    for each number that is tried. The linear kernel then stays exact, with the passes and memory of `PCA`.

    Parameters
    ----------
    n_components : int or None
        At most the number of rows, or of landmarks. None means all whose eigenvalue is above zero.
    kernel, gamma, degree, coef0, kernel_params : as in `Nystroem`
        With "precomputed", `X` holds each row's kernel values against all the fitted rows.
    remove_zero_eig : bool
        Leave out the components whose eigenvalue is zero or negative. They are otherwise zero.
    n_landmarks : int or None
        None is exact as far as memory and time allow, and past that adds landmarks until the axes settle.
    random_state : int, RandomState, Generator or None
        Draws the landmarks.

    Attributes
    ----------
    eigenvalues_ : float64 ndarray of shape (n_components,)
        Of the centred kernel among all the rows: the sums of the squared scores.
    eigenvectors_ : float64 ndarray of shape (n_landmarks, n_components)
        The landmarks' entries. It and the next three are absent when `PCA` does the work.
    X_fit_ : ndarray or CSR array of shape (n_landmarks, n_features)
    landmark_indices_ : ndarray of shape (n_landmarks,)
    n_landmarks_ : int
    report_ : dml.Report
        `solver` is "exact", "landmarks", or that of `PCA`. If the landmarks grew, `error_estimate` is how far
        an eigenvalue may be from the exact one, as a share of the first.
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

    def _exact_cost(self, X: Matrix) -> Cost:
        return Cost(
            lambda count: self._memory_of(X, count, axes_matrices(count, self._wanted(count))),
            lambda count: axes_seconds(count, self._wanted(count)),
        )

    def _matrices_held(self, count: int) -> int:
        """On landmarks. Many axes are themselves as large as a kernel matrix."""
        return LANDMARK_MATRICES + axes_matrices(count, self._wanted(count)) - axes_matrices(count, 0)

    def _growth(self, X: Matrix) -> Growth:
        if self.kernel == "linear":
            return Growth(type(self).__name__)
        least = 0 if self.n_components is None else 2 * self._wanted(X.shape[0])
        return self._growth_with(X, self._exact_cost(X), least)

    def _takes_pca(self, X: Matrix, exact: bool) -> bool:
        if self.kernel != "linear":
            return False
        if self.n_landmarks is None:
            exact = X.shape[0] <= _MOST_LINEAR_ROWS and is_exact(X.shape[0], self._exact_cost(X))
        if not exact and self.n_components is not None:
            require(16 * X.shape[1] * self._wanted(X.shape[0]), f"A map to n_components={self.n_components}")
        return not exact

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        self._kernel = kernel_of(self, X.shape[1])
        count, exact = count_landmarks(self.n_landmarks, X, sample)
        for name in ("X_fit_", "landmark_indices_", "eigenvectors_"):
            self.__dict__.pop(name, None)
        if self._takes_pca(X, exact):
            pca = yield from self._pca(X)._fitting(X, None, sample, Meter())
            squares = pca.singular_values_.astype(FLOAT64) ** 2
            squares *= squares > 1e-12 * squares[0]
            projection, wanted = pca.components_.T * (squares > 0), self._wanted(X.shape[0])
            wanted = len(squares) if self.n_components is None else wanted
            self._set_map(zero_padded(squares, wanted), zero_padded(projection, wanted), np.zeros(wanted))
            self._origin = pca.mean_
            return Fitted(pca.report_.solver, pca.report_.error_estimate)
        if (growth := self._growth(X)).counts:
            gather, seed = partial(self._gather, X, sample), as_seed(self.random_state)
            if grown := (yield from grown_axes(growth, self._kernel, gather, X, sample, self._wanted, seed)):
                self._keep(*grown[:2], X, sample)
                return Fitted("landmarks", grown[2])
        self._memory_of(
            X, count, axes_matrices(count, self._wanted(count)) if exact else self._matrices_held(count)
        )
        X, landmarks = yield from self._draw(X, sample, count, exact)
        if exact:
            axes = self._exact_axes(landmarks, landmarks.weights(sample))
        else:
            axes = yield from landmark_axes(
                LandmarkBasis.of(self._kernel, landmarks), X, sample, self._wanted(count)
            )
        self._keep(landmarks, axes, X, sample)
        return Fitted("exact" if exact else "landmarks")

    def _keep(self, landmarks: Landmarks, axes: KernelAxes, X: Matrix, sample: Sample) -> None:
        if self._kernel.polynomial:
            # With no number given, the axes end where rounding begins.
            least = axes.values[0 if self.n_components is None else -1]
            require_resolved(self._kernel, landmarks.values, least / total_weight(X, sample))
        self._set_map(axes.values, axes.projection, axes.offset)
        self.eigenvectors_ = axes.vectors[:, : len(self.eigenvalues_)].copy()
        self.X_fit_, self.landmark_indices_ = landmarks.values, landmarks.rows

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
        kernel_of(self, X.shape[1])
        if self._takes_pca(X, exact):
            return self._pca(X)._plan(X, y)
        if (growth := self._growth(X)).counts:
            return self._plan_growth(X, growth, self._exact_cost(X), 3)
        if exact:
            return plan_landmarks("exact", X, count, self._exact_cost(X).memory(count))
        return self._plan_step(X, count)

    def _view(self, X: Matrix) -> Matrix:
        if self._kernel.metric == "linear":
            return X.then(Product(self._projection.astype(result_dtype(X.dtype), copy=False), self._origin))
        X = self._against(X, self.landmark_indices_)
        return X.then(KernelMap(self._kernel, self.X_fit_, self._projection, self._offset).suited_to(X.form))

    def _names_out(self, names: Array) -> Array:
        return numbered_names("kernelpca", len(self.eigenvalues_))
