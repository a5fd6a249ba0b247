"""Features whose inner products approximate a kernel, as lazy views."""

from typing import Any, Self

import numpy as np

from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml._kernels.landmarks import count_rows, draw_landmarks, log_landmarks
from dml._kernels.parameters import kernel_of, landmark_bytes, plan_landmarks
from dml._kernels.rounding import require_resolved_features
from dml.base.estimator import Fitted
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_number
from dml.base.transformer import Transformer, numbered_names
from dml.engine.budget import Budget
from dml.engine.drive import plan_rounds
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Request, Solver, ask
from dml.kernel_approximation._cosine import CosineFeatures
from dml.numerics.arrays import Array, result_dtype
from dml.reductions.finite import RequireFinite
from dml.reductions.moments import ColumnMoments


class Nystroem(Transformer):
    """Kernel values against randomly drawn rows, normalised so that inner products approximate the kernel.

    `fit` takes one pass and `O(n_components * (n_components + n_features))` memory.

    Parameters
    ----------
    kernel : str or callable
        A name in `sklearn.metrics.pairwise.kernel_metrics()`, or a function of two rows.
    gamma, coef0, degree : float or None
        None means the kernel's default.
    kernel_params : dict or None
        Keywords for a callable kernel.
    n_components : int
        The number of landmarks. With no fewer than there are rows, the kernel among those rows is exact.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    components_ : ndarray or CSR array of shape (n_components, n_features)
    component_indices_ : ndarray of shape (n_components,)
    normalization_ : float64 ndarray of shape (n_components, n_components)
    report_ : dml.Report
        `solver` is "exact" if every row is a landmark, and otherwise "landmarks".
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        *,
        gamma: float | None = None,
        coef0: float | None = None,
        degree: float | None = None,
        kernel_params: dict[str, Any] | None = None,
        n_components: int = 100,
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.coef0 = coef0
        self.degree = degree
        self.kernel_params = kernel_params
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw rows of `X`, of shape (n_samples, n_features), with chances in proportion to their weights."""
        return self._fit(X, None, sample_weight)

    def _needs(self, X: Matrix, sample: Sample) -> tuple[str, int, int]:
        """The solver's name, the number of landmarks, and the memory."""
        check_number(self.n_components, "n_components", least=1, integer=True)
        rows = count_rows(X, sample)
        count = min(self.n_components, rows)
        return "exact" if count == rows else "landmarks", count, landmark_bytes(X, count, 6, "n_components")

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        self._kernel = kernel_of(self, X.shape[1])
        solver, count, _ = self._needs(X, sample)
        log_landmarks(self, count, solver == "exact", f"n_components={self.n_components}")
        landmarks = yield from draw_landmarks(X, sample, count, as_seed(self.random_state))
        self.components_ = landmarks.values[landmarks.order]
        self.component_indices_ = landmarks.rows[landmarks.order]
        values, whitening = LandmarkBasis(self._kernel, self.components_).spectrum
        require_resolved_features(self._kernel, self.components_)
        self.normalization_ = (whitening * (np.sign(values) * np.sqrt(np.abs(values)))) @ whitening.T
        return Fitted(solver)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        solver, count, memory = self._needs(X, ALL_ROWS)
        return plan_landmarks(solver, X, count, memory)

    def _view(self, X: Matrix) -> Matrix:
        return X.then(KernelMap(self._kernel, self.components_, self.normalization_).suited_to(X.form))

    def _names_out(self, names: Array) -> Array:
        return numbered_names("nystroem", len(self.normalization_))


class RBFSampler(Transformer):
    """Random cosines whose inner products approximate the kernel `exp(-gamma * |x - y|**2)`.

    `fit` reads no stored data, except for one pass with `gamma="scale"`. It holds `random_weights_`.

    Parameters
    ----------
    gamma : float or "scale"
        "scale" means `1 / (n_features * X.var())`.
    n_components : int
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    random_weights_ : ndarray of shape (n_features, n_components)
    random_offset_ : ndarray of shape (n_components,)
    report_ : dml.Report
    """

    def __init__(self, *, gamma: float | str = 1.0, n_components: int = 100, random_state: Any = 0) -> None:
        self.gamma = gamma
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Draw the cosines for `X` of shape (n_samples, n_features). Weights count for `gamma="scale"`."""
        return self._fit(X, None, sample_weight)

    def _memory(self, X: Matrix) -> int:
        if isinstance(self.gamma, str):
            check_choice(self.gamma, "gamma, unless it is a number,", ["scale"])
        else:
            check_number(self.gamma, "gamma", most=np.finfo(float).max)
        check_number(self.n_components, "n_components", least=1, integer=True)
        memory = 12 * (X.shape[1] + 1) * int(self.n_components)
        Budget.here().require(memory, f"Drawing {X.shape[1]:,} x {self.n_components:,} random weights")
        return memory

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        self._memory(X)
        if isinstance(self.gamma, str):
            count_rows(X, sample)
            moments = yield from ask(X, ColumnMoments(sample))
            total = moments.squares.sum() / moments.weight + X.shape[1] * moments.mean.var()
            gamma = 1 / total if total else 1.0
        else:
            gamma = self.gamma
            if X.source.in_memory and not X.transforms:
                yield from ask(X, RequireFinite(sample))
        # The same draws in the same order as scikit-learn, so that equal seeds give equal features.
        random, dtype = np.random.RandomState(as_seed(self.random_state) % 2**32), result_dtype(X.dtype)
        weights = random.normal(0, (2 * gamma) ** 0.5, (X.shape[1], self.n_components))
        self.random_weights_ = weights.astype(dtype, copy=False)
        self.random_offset_ = random.uniform(0, 2 * np.pi, self.n_components).astype(dtype)
        return Fitted("random")

    def _plan(self, X: Matrix, y: Any) -> Plan:
        memory = self._memory(X)
        if not isinstance(self.gamma, str):
            return Plan("random", 0, memory)
        return plan_rounds("random", Request(X, ColumnMoments()), memory=memory)

    def _view(self, X: Matrix) -> Matrix:
        weights = self.random_weights_.astype(result_dtype(X.dtype), copy=False)
        return X.then(CosineFeatures(weights, self.random_offset_))

    def _names_out(self, names: Array) -> Array:
        return numbered_names("rbfsampler", len(self.random_offset_))
