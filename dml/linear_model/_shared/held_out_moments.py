"""Score a linear model on held-out rows from their own moments, which ride along with its fit."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide
from dml.linear_model._shared.target_scatter import TargetScatter
from dml.numerics.arrays import FLOAT32, Array
from dml.solvers.precision import Precision

Result = TypeVar("Result")

# The relative bounds that are good enough. Real errors are some hundreds of times smaller.
_TOLERANCES = {Precision.FLOAT32: 1e-2, Precision.FLOAT64: 1e-6, Precision.TSQR: 1e-6}


def with_held_out(
    solver: Solver[Result], X: Matrix, y: Array, samples: Sequence[Sample]
) -> Solver[tuple[Result, list[RegressionMoments]]]:
    """Run `solver`. Whenever it asks for the moments of `[X y]`, ask the same of `samples`.

    Among folds that costs nothing, since their parts are shared. The list is empty if it never asks.
    """
    found: list[RegressionMoments] = []
    sides = [RegressionSide.of(X, y, sample) for sample in samples]
    with closing(solver):
        try:
            requests = next(solver)
            while True:
                asked = next((request for request in requests if _wants_moments(request, X, y)), None)
                if asked is None:
                    requests = solver.send((yield requests))
                    continue
                precision, count = _precision(asked.reduction), len(requests)
                extra = [replace(asked, reduction=precision.request(side).reduction) for side in sides]
                results = yield [*requests, *extra]
                found = [
                    RegressionMoments.of(*pair, precision)
                    for pair in zip(sides, results[count:], strict=True)
                ]
                requests = solver.send(results[:count])
                del results
        except StopIteration as stop:
            return stop.value, found


def _wants_moments(request: Request, X: Matrix, y: Array) -> bool:
    reduction = request.reduction
    return isinstance(reduction, TargetScatter) and request.matrix is X and reduction.targets is y


def _precision(reduction: object) -> Precision:
    assert isinstance(reduction, TargetScatter)
    if not reduction.summary.additive:
        return Precision.TSQR
    return Precision.FLOAT32 if reduction.dtype == FLOAT32 else Precision.FLOAT64


def trusted_errors(moments: RegressionMoments, coef: Array, intercept: Array) -> Array | None:
    """Weighted sums of squared errors of shape (n_models, n_targets), or None if rounding may spoil one.

    `coef` has shape (n_features, n_models, n_targets), and `intercept` (n_models, n_targets).
    """
    pairs = [moments.squared_errors(coef[..., k], intercept[:, k], k) for k in range(coef.shape[2])]
    errors, bounds = np.stack(pairs, axis=-1)
    return errors if (bounds <= _TOLERANCES[moments.precision] * errors).all() else None
