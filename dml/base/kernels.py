"""What the kernel estimators share: their parameters, and the choice between all rows and landmarks."""

from typing import Any

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics

from dml.base.parameters import check_choice, check_number
from dml.engine.budget import Budget
from dml.engine.drive import estimate
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Request
from dml.numerics.kernel_functions import KernelFunction
from dml.numerics.summaries import Gram
from dml.reductions.scatter import Scatter
from dml.solvers.landmarks import count_rows, landmark_request
from dml.transforms.kernel_map import KernelMap

_MOST_EXACT_ROWS, _LANDMARKS = 5000, 1000
_TAKES_GAMMA = "rbf", "laplacian", "chi2", "poly", "sigmoid"


def kernel_of(model: Any, n_features: int) -> KernelFunction:
    """From `kernel`, `gamma`, `degree`, `coef0` and `kernel_params`. None stands for the kernel's default."""
    given = dict(model.kernel_params or {})
    if callable(model.kernel):
        return KernelFunction(model.kernel, tuple(given.items()))
    check_choice(model.kernel, "kernel, unless it is a function,", sorted(kernel_metrics()))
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
    """How many rows to draw, and whether those are all the rows."""
    rows = count_rows(X, sample)
    if n_landmarks is None:
        return (rows, True) if rows <= _MOST_EXACT_ROWS else (_LANDMARKS, False)
    check_number(n_landmarks, "n_landmarks", least=1, integer=True)
    return min(int(n_landmarks), rows), n_landmarks >= rows


def landmark_bytes(X: Matrix, count: int, squares: float, parameter: str = "n_landmarks") -> int:
    """The memory for the landmarks' copies and for `squares` kernel matrices among them; or a refusal."""
    needed = int(
        count * (8 * squares * count + X.shape[1] * (X.form.cell_bytes + 16 * (X.form.density or 1)))
    )
    Budget.here().require(needed, f"A kernel among {count:,} rows (set a lower {parameter})")
    return needed


def plan_landmarks(solver: str, X: Matrix, count: int, memory: int) -> Plan:
    """For the pass that draws the landmarks, and `memory` afterwards."""
    copies, reading = estimate(landmark_request(X, ALL_ROWS, count), Budget.of(X.source))
    return Plan(solver, 1 + copies, max(reading, memory))


def plan_cross_product(X: Matrix, count: int, memory: int) -> Plan:
    """For that pass, and one for the cross-product of the kernel values."""
    # The planner asks only for the landmarks' shape and size.
    stand_in = np.broadcast_to(0.0, (count, max(int(X.shape[1] * (X.form.density or 1)), 1)))
    view = X.then(KernelMap(KernelFunction("linear"), stand_in))
    copies, reading = estimate(Request(view, Scatter(Gram())), Budget.of(X.source))
    first = plan_landmarks("landmarks", X, count, max(reading, memory))
    return Plan(first.solver, first.passes + 1 + copies, first.memory)
