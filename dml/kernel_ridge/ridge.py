"""Ridge regression with a kernel."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin

from dml._kernels.growth import Cost, Growth
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml._kernels.landmarks import Landmarks
from dml._kernels.parameters import (
    LANDMARK_MATRICES,
    TakesPrecomputedKernel,
    count_landmarks,
    kernel_of,
    plan_landmarks,
)
from dml._kernels.rounding import RoundingError
from dml.base.estimator import Fitted
from dml.base.inputs import as_seed
from dml.base.predictor import PredictsInInputPrecision, Regressor
from dml.engine.budget import Budget
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.signature import signature
from dml.engine.solver import Solver
from dml.kernel_ridge._growing import MATRICES, grown_fit
from dml.kernel_ridge._monomials import Monomials, monomial_bytes, on_monomials
from dml.kernel_ridge._systems import DualSystem, on_landmarks
from dml.linear_model.penalised import check_numbers
from dml.linear_model.ridge import Ridge
from dml.numerics.arrays import Array, result_dtype
from dml.numerics.costs import DENSE_FLOP_SECONDS

# Kernel matrices held at once: for an exact fit, and for one that keeps its factors.
_EXACT_MATRICES, _REUSING_MATRICES = 2, 5


class KernelRidge(PredictsInInputPrecision, TakesPrecomputedKernel, MultiOutputMixin, Regressor):
    """Ridge regression in the feature space of a kernel, with no intercept.

    An exact fit takes one pass and `16 * n_samples**2` bytes. Otherwise it is the best model in the span of
    the landmarks, in `O(n_landmarks**2)` memory: two passes for a given number, or three for each number
    that is tried. The linear kernel is exact at any size, with the passes and memory of `Ridge`.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
    kernel, gamma, degree, coef0, kernel_params : as in `Nystroem`
        With "precomputed", `X` holds each row's kernel values against all the fitted rows.
    n_landmarks : int or None
        None is exact as far as memory and time allow, and past that adds landmarks while they raise R².
    random_state : int, RandomState, Generator or None
        Draws the landmarks.

    Attributes
    ----------
    X_fit_ : ndarray or CSR array of shape (n_landmarks, n_features)
    landmark_indices_ : ndarray of shape (n_landmarks,)
    n_landmarks_ : int
    dual_coef_ : float64 ndarray of shape (n_landmarks,) or (n_landmarks, n_targets)
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        For the linear kernel, in place of the four above.
    report_ : dml.Report
        `solver` is "exact" or "landmarks"; for the linear kernel, that of `Ridge`. If the landmarks grew,
        `error_estimate` is how much more R² an exact fit may have on new rows. It is "monomials", and the
        attributes above are absent, for a polynomial that dual coefficients cannot express in float64.
    """

    _lazy_targets = True

    def __init__(
        self,
        alpha: Any = 1,
        *,
        kernel: Any = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _ridge(self) -> Ridge:
        return Ridge(self.alpha, fit_intercept=False)

    def _fitting_with_errors(
        self, X: Matrix, y: Array, sample: Sample, meter: Meter, held_out: Sequence[Sample]
    ) -> Solver[Sequence[Array | None]]:
        errors: list[Array | None] = [None] * len(held_out)
        yield from self._fitting(X, y, sample, meter, held_out=held_out, errors=errors)
        return errors

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        held_out, errors = options.get("held_out", ()), options.get("errors", [])
        alphas, targets = check_numbers(self.alpha, "alpha"), y.size // len(y)
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {targets} target(s)")
        alphas = np.broadcast_to(alphas, targets)
        self._kernel, self._vector = kernel_of(self, X.shape[1]), y.ndim == 1
        count_landmarks(self.n_landmarks, X, sample)
        for name in ("X_fit_", "landmark_indices_", "dual_coef_", "coef_", "_linear", "_polynomial"):
            self.__dict__.pop(name, None)
        if self._kernel.metric == "linear":
            self._linear = self._ridge()
            errors[:] = yield from self._linear._fitting_with_errors(X, y, sample, Meter(), held_out)
            self.coef_ = self._linear.coef_
            return Fitted(self._linear.report_.solver, self._linear.report_.error_estimate)
        try:
            return (yield from self._from_kernel_values(X, y, sample, alphas, held_out, errors))
        except RoundingError as error:
            # The traceback would keep the kernel matrices alive.
            refusal = RoundingError(*error.args)
        log_rejected("KernelRidge", "kernel values", "their rounding would spoil the fit")
        if (model := (yield from on_monomials(self._kernel, X, y, sample, alphas))) is None:
            raise refusal
        self._polynomial = model.centre, model.scales, model.degree, model.coef
        return Fitted("monomials")

    def _from_kernel_values(
        self, X: Matrix, y: Array, sample: Sample, alphas: Array, held_out: Sequence[Sample], errors: list
    ) -> Solver[Fitted]:
        count, exact = count_landmarks(self.n_landmarks, X, sample)
        if (growth := self._growth(X)).counts:
            gather, seed = partial(self._gather, X, sample), as_seed(self.random_state)
            if grown := (yield from grown_fit(growth, self._kernel, gather, X, y, sample, alphas, seed)):
                self._keep(*grown[:2])
                return Fitted("landmarks", grown[2])
        self._memory_of(X, count, _EXACT_MATRICES if exact else self._matrices_held(count))
        X, landmarks = yield from self._draw(X, sample, count, exact)
        if exact:

            def system() -> DualSystem:
                columns = y[landmarks.rows].reshape(count, -1)
                return DualSystem(self._kernel, landmarks.values, columns, landmarks.weights(sample))

            key = signature((self._kernel, y))
            reuse = self._kernel.definite and 8 * _REUSING_MATRICES * count**2 <= Budget.here().limit
            coef = landmarks.latest(key, system).solve(alphas, reuse)
        else:
            basis = LandmarkBasis.of(self._kernel, landmarks)
            coef, errors[:] = yield from on_landmarks(basis, X, y, sample, alphas, held_out)
        self._keep(landmarks, coef)
        return Fitted("exact" if exact else "landmarks")

    def _keep(self, landmarks: Landmarks, coef: Array) -> None:
        self.X_fit_, self.landmark_indices_ = landmarks.values, landmarks.rows
        self.dual_coef_ = coef[:, 0] if self._vector else coef

    def _exact_cost(self, X: Matrix) -> Cost:
        return Cost(
            lambda count: self._memory_of(X, count, _EXACT_MATRICES),
            lambda count: 8 * DENSE_FLOP_SECONDS * count**3 / 3,
        )

    def _matrices_held(self, count: int) -> int:
        return MATRICES if self.n_landmarks is None else LANDMARK_MATRICES

    def _growth(self, X: Matrix) -> Growth:
        return self._growth_with(X, self._exact_cost(X))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        count, exact = count_landmarks(self.n_landmarks, X, ALL_ROWS)
        if (kernel := kernel_of(self, X.shape[1])).metric == "linear":
            return self._ridge()._plan(X, y)
        if (growth := self._growth(X)).counts:
            plan = self._plan_growth(X, growth, self._exact_cost(X), 4)
        elif exact:
            plan = plan_landmarks("exact", X, count, self._memory_of(X, count, _EXACT_MATRICES))
        else:
            plan = self._plan_step(X, count)
        spare = min(monomial_bytes(kernel, X.shape[1]), Budget.here().limit)
        return replace(plan, memory=max(plan.memory, spare))

    def _prediction(self, X: Matrix) -> Matrix:
        if self._kernel.metric == "linear":
            return self._linear._prediction(X)
        if hasattr(self, "_polynomial"):
            return X.then(Monomials(*self._polynomial, result_dtype(X.dtype)))
        coef = self.dual_coef_.reshape(len(self.dual_coef_), -1)
        X = self._against(X, self.landmark_indices_)
        return X.then(KernelMap(self._kernel, self.X_fit_, coef).suited_to(X.form))

    def _predicts_vector(self, prediction: Matrix) -> bool:
        return self._vector
