"""What the kernel estimators share: their parameters, and the choice between all rows and landmarks."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics
from sklearn.utils import Tags

from dml._kernels.growth import Cost, Growth, require
from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmarks import (
    Landmarks,
    count_rows,
    draw_landmarks,
    draw_rows,
    gather_landmarks,
    landmark_request,
    log_landmarks,
)
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_number
from dml.engine.drive import plan_rounds
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Request, Solver
from dml.numerics import costs
from dml.numerics.arrays import Array
from dml.numerics.summaries import Gram
from dml.reductions.scatter import Scatter
from dml.transforms.checked_columns import checked_selection

# Kernel matrices that one plain fit on landmarks holds at once.
LANDMARK_MATRICES = 8
_TAKES_GAMMA = "rbf", "laplacian", "chi2", "poly", "sigmoid"


class TakesPrecomputedKernel:
    """For estimators whose `X` may hold the kernel values against the fitted rows."""

    kernel: Any
    n_landmarks: int | None
    random_state: Any
    landmark_indices_: Array

    @property
    def n_landmarks_(self) -> int:
        return len(self.landmark_indices_)

    def _draw(self, X: Matrix, sample: Sample, count: int, exact: bool) -> Solver[tuple[Matrix, Landmarks]]:
        """`X` as the kernel takes it, and the landmarks."""
        seed = 0 if exact else as_seed(self.random_state)
        log_landmarks(self, count, exact, f"n_landmarks={self.n_landmarks}")
        if self.kernel == "precomputed":
            return (yield from self._gather(X, sample, np.sort(draw_rows(X.shape[0], sample, count, seed))))
        return X, (yield from draw_landmarks(X, sample, count, seed))

    def _gather(self, X: Matrix, sample: Sample, rows: Array) -> Solver[tuple[Matrix, Landmarks]]:
        """As `_draw`, for those increasing rows."""
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                f"A precomputed kernel must be a square matrix, but X is {X.shape[0]:,} x {X.shape[1]:,}"
            )
        X = self._against(X, rows)
        return X, (yield from gather_landmarks(X, sample, rows))

    def _growth_with(self, X: Matrix, exact: Cost, least: int = 0) -> Growth:
        """`exact` leaves out the time to make the kernel matrix."""
        if self.n_landmarks is not None:
            return Growth(type(self).__name__)
        rows, width = X.shape[0], 0 if self.kernel == "precomputed" else X.shape[1] * (X.form.density or 1)
        flop = 8 * costs.DENSE_FLOP_SECONDS
        cell = 2 * flop if X.form.density is None else costs.SPARSE_FLOP_SECONDS * X.form.density
        cell = costs.METRIC_CELL_SECONDS if self.kernel in ("laplacian", "chi2", "additive_chi2") else cell
        value = (
            costs.PYTHON_PAIR_SECONDS if callable(self.kernel) else costs.KERNEL_VALUE_SECONDS + width * cell
        )
        landmarks = Cost(
            lambda count: self._plan_step(X, count).memory,
            lambda count: rows * count * (3 * value + count * flop) + costs.EIGH_SECONDS * count**3,
        )
        whole = exact._replace(seconds=lambda count: exact.seconds(count) + value * count**2)
        return Growth.of(self, rows, whole, landmarks, least)

    def _matrices_held(self, count: int) -> int:
        """How many kernel matrices a fit on that many landmarks holds at once."""
        raise NotImplementedError

    def _plan_step(self, X: Matrix, count: int) -> Plan:
        """For drawing that many landmarks, and fitting on them."""
        memory = self._memory_of(X, count, self._matrices_held(count))
        return plan_cross_product(X, count, memory, mapped=self.n_landmarks is None)

    def _plan_growth(self, X: Matrix, growth: Growth, exact: Cost, more_passes: int) -> Plan:
        """The passes if the first doubling suffices, and the memory if none does."""
        step = self._plan_step(X, growth.counts[-1])
        last = exact.memory(X.shape[0]) if growth.ends_exact else 0
        return replace(step, passes=step.passes + more_passes, memory=max(step.memory, last))

    def _memory_of(self, X: Matrix, count: int, matrices: float) -> int:
        return landmark_bytes(self._against(X, np.arange(min(count, X.shape[1]))), count, matrices)

    def _against(self, X: Matrix, rows: Array) -> Matrix:
        """`X` as the kernel takes it, if those rows are the landmarks."""
        return checked_selection(X, rows) if self.kernel == "precomputed" else X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def kernel_of(model: Any, n_features: int) -> KernelFunction:
    """From `kernel`, `gamma`, `degree`, `coef0` and `kernel_params`. None stands for the kernel's default."""
    given = dict(model.kernel_params or {})
    if callable(model.kernel):
        return KernelFunction(model.kernel, tuple(given.items()))
    names = [*kernel_metrics(), *["precomputed"] * isinstance(model, TakesPrecomputedKernel)]
    check_choice(model.kernel, "kernel, unless it is a function,", sorted(names))
    metric, defaults = "poly" if model.kernel == "polynomial" else model.kernel, {}
    if metric in _TAKES_GAMMA:
        defaults["gamma"] = 1.0 if metric == "chi2" else 1 / n_features
    defaults |= {"poly": {"degree": 3, "coef0": 1}, "sigmoid": {"coef0": 1}}.get(metric, {})
    options = {}
    for name, default in defaults.items():
        value = given.get(name, default) if getattr(model, name) is None else getattr(model, name)
        check_number(value, name, least=-np.inf if name == "coef0" else 0, most=np.finfo(float).max)
        options[name] = float(value)
    return KernelFunction(metric, tuple(options.items()))


def count_landmarks(n_landmarks: Any, X: Matrix, sample: Sample) -> tuple[int, bool]:
    """How many rows to draw, unless the landmarks grow, and whether those are all the rows."""
    rows = count_rows(X, sample)
    if n_landmarks is None:
        return rows, True
    check_number(n_landmarks, "n_landmarks", least=1, integer=True)
    return min(int(n_landmarks), rows), n_landmarks >= rows


def landmark_bytes(X: Matrix, count: int, matrices: float, parameter: str = "n_landmarks") -> int:
    """Bytes for the landmarks' copies and that many kernel `matrices` among them. Raises if too much."""
    needed = int(
        count * (8 * matrices * count + X.shape[1] * (X.form.cell_bytes + 16 * (X.form.density or 1)))
    )
    return require(needed, f"A kernel among {count:,} rows (set a lower {parameter})")


def plan_landmarks(solver: str, X: Matrix, count: int, memory: int) -> Plan:
    """For the pass that draws the landmarks, and `memory` afterwards."""
    return plan_rounds(solver, landmark_request(X, ALL_ROWS, count), memory=memory)


def plan_cross_product(X: Matrix, count: int, memory: int, mapped: bool) -> Plan:
    """For the pass that draws the landmarks, and one for the cross-product of the kernel values.

    `mapped` leaves room to whiten those, or to predict from them.
    """
    # The planner asks only for the landmarks' shape and size.
    stand_in = np.broadcast_to(0.0, (count, max(int(X.shape[1] * (X.form.density or 1)), 1)))
    right = np.broadcast_to(0.0, (count, count)) if mapped else None
    view = X.then(KernelMap(KernelFunction("linear"), stand_in, right))
    first = plan_landmarks("landmarks", X, count, memory)
    main = plan_rounds(first.solver, Request(view, Scatter(Gram())), memory=first.memory)
    return Plan(main.solver, first.passes + main.passes, main.memory, main.tasks)
