"""Score a linear model on held-out rows from their cross-product, with no pass for predictions.

    sum(w * (y - X b - c)**2) = v' M v + sum(w) * (m'v + c)**2,  where v = [b, -1]

`b` and `c` are the coefficients and the intercept. `w` holds the held-out rows' weights, `m` their means of
`[X y]`, and `M` their centred cross-product of `[X y]`.

It applies whenever the fit itself asks for a cross-product: `M` is summed in the same pass, and takes one
more p x p matrix for each held-out sample. The quadratic form cancels when the fit is nearly exact, so
`trusted_errors` checks a bound on its rounding. If that fails, the caller predicts the rows in a pass.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import numpy as np

from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver, reductions_among
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide
from dml.linear_model._shared.target_scatter import TargetScatter
from dml.numerics.arrays import FLOAT32, Array
from dml.solvers.precision import Precision

Result = TypeVar("Result")

# The relative bounds that are good enough. Real errors are some hundreds of times smaller.
_TOLERANCES = {Precision.FLOAT32: 1e-2, Precision.FLOAT64: 1e-6, Precision.TSQR: 1e-6}


def with_held_out(
    solver: Solver[Result], X: Matrix, y: Array, samples: Sequence[Sample], held_bytes: int = 0
) -> Solver[tuple[Result, list[RegressionMoments]]]:
    """Run `solver`. Whenever it asks for the moments of `[X y]`, ask the same of `samples`.

    Among folds that costs nothing, since their parts are shared. The list is empty if it never asks.
    `held_bytes` is what the caller keeps during those passes.
    """
    found: list[RegressionMoments] = []
    sides = [RegressionSide.of(X, y, sample) for sample in samples]
    with closing(solver):
        try:
            requests = next(solver)
            while True:
                asked = next(
                    (request for request in reductions_among(requests) if _wants_moments(request, X, y)), None
                )
                if asked is None:
                    requests = solver.send((yield requests))
                    continue
                precision, count = _precision(asked.reduction), len(requests)
                extra = [replace(asked, reduction=precision.request(side).reduction) for side in sides]
                # On each, because they may be split between passes.
                results = yield [
                    replace(one, held_bytes=one.held_bytes + held_bytes) for one in (*requests, *extra)
                ]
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
    tolerance = _TOLERANCES[moments.precision]
    if (bounds <= tolerance * errors).all():
        return errors
    log_rejected(
        "Scoring", "held-out moments", f"rounding may change an error by over {tolerance:g} of itself"
    )
    return None
