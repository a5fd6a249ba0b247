"""Greedy selection on tall data, from the cross-product of `[X y]`.

    make |y - X[:, S] b|**2 small, adding one column to the set S at each step

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept. `Rule` says which column
enters. The steps update a Cholesky factor of the Gram, as in Batch-OMP (Rubinstein, Zibulevsky and Elad,
2008). If rounding may have changed a choice, the coefficients or a residual, the pass is repeated in float64,
and then as a tall-skinny QR, on whose factor the steps are taken by Gram-Schmidt.

It is chosen when n is at least p and the Gram fits (see `plan`). It takes one pass, and at most two more for
precision. It holds about four p x p matrices, and two more for each fold.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver, together
from dml.linear_model._greedy.dependence import Dependence
from dml.linear_model._greedy.path import GreedyPath
from dml.linear_model._greedy.problem import GreedyProblem, Selection
from dml.linear_model._greedy.selectors import CholeskySelector, QRSelector
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide, from_moments
from dml.linear_model._shared.route import solver_name
from dml.linear_model._shared.route_log import GREEDY, log_too_coarse
from dml.numerics.arrays import Array
from dml.numerics.definite import cholesky
from dml.solvers.precision import Precision, precisions_to_try

# The bounds on a sum of squared residuals that are good enough. Real errors are far smaller.
_RSS_TOLERANCES = {Precision.FLOAT32: 3e-2, Precision.FLOAT64: 1e-5, Precision.TSQR: np.inf}
# How far the error of a single product stays below the bound for a whole cross-product.
_ONE_PRODUCT = 1 / 32
EXACT_PRECISIONS = Precision.FLOAT64, Precision.TSQR


def select_tall(problem: GreedyProblem, allow_float32: bool = True) -> Solver[Selection]:
    """Rounding may call for more passes, in more exact arithmetic."""
    precisions = precisions_to_try(problem.side) if allow_float32 else list(EXACT_PRECISIONS)
    selecting = from_moments(problem.side, partial(_select, problem), precisions)
    if problem.held_out is None:
        return (yield from selecting)[0]
    side = RegressionSide.of(problem.X, problem.y, problem.held_out)
    reading = from_moments(side, lambda moments: (moments, True), precisions)
    both: list[Solver[Any]] = [selecting, reading]
    (selection, _), (moments, _) = yield from together(both)
    score = partial(_mean_squared_errors, selection.path, selection.path.columns, problem.target)
    errors, accurate = score(moments)
    if not accurate:
        errors, _ = yield from from_moments(side, score, precisions[1:])
    return selection._replace(held_out_errors=errors)


def held_out_errors(path: GreedyPath, X: Matrix, y: Array, held_out: Sample) -> Solver[Array]:
    """Each model's mean squared error, where `X` has just the path's columns, in increasing order."""
    score = partial(_mean_squared_errors, path, np.argsort(np.argsort(path.columns)), 0)
    return (yield from from_moments(RegressionSide.of(X, y, held_out), score, EXACT_PRECISIONS))[0]


class Factored(NamedTuple):
    # `F`, where `F'F` is the cross-product of `[X y]`; and the means of `[X y]`.
    factor: Array
    origin: Array
    dependence: Dependence
    solver: str
    error: float | None


def factored(side: RegressionSide) -> Solver[Factored]:
    def factor_of(moments: RegressionMoments) -> tuple[Factored | None, bool]:
        factor, error = moments.factor, None
        if factor is None:
            varying = np.flatnonzero(np.diag(moments.whole))
            triangle = cholesky(moments.whole[np.ix_(varying, varying)]) if len(varying) else None
            # With `y` among the columns, this bounds the error of every subset's residual too.
            error = np.inf if triangle is None else moments.coefficient_error(varying)
            if error > moments.tolerance:
                log_too_coarse(GREEDY, moments.precision, error, moments.tolerance)
                return None, False
            factor = np.zeros((len(varying), len(moments.whole)))
            factor[:, varying] = triangle
        return Factored(
            factor, moments.origin, _dependence(moments), solver_name(moments.precision), error
        ), True

    found, _ = yield from from_moments(side, factor_of, EXACT_PRECISIONS)
    assert found is not None
    return found


def _dependence(moments: RegressionMoments) -> Dependence:
    return Dependence(moments.stored, moments.weight, moments.origin)


def _select(problem: GreedyProblem, moments: RegressionMoments) -> tuple[Selection, bool]:
    width, origin, stop = moments.n_features, moments.origin, problem.stop
    target = width + problem.target
    if moments.factor is not None:
        on_factor = QRSelector(problem.rule, moments.factor[:, target], _dependence(moments))
        on_factor.set_candidates(np.arange(width), moments.factor[:, :width].T)
        on_factor.advance(stop)
        steps = [step._replace(mean=origin[step.column]) for step in on_factor.path.steps]
        return Selection(GreedyPath(problem.rule, origin[target], on_factor.path.total, steps), "tsqr"), True
    squares, sum_of_squares = np.diag(moments.whole), moments.sum_of_squares
    rounding = (
        _ONE_PRODUCT * moments.rounding * np.max(sum_of_squares / np.where(squares > 0, squares, np.inf))
    )
    path = GreedyPath(problem.rule, origin[target], squares[target])
    cross = moments.cross[:, problem.target]
    selector = CholeskySelector(path, _dependence(moments), cross, squares[:width], origin, rounding)
    selector.rows = moments.gram
    selector.advance(stop)
    kept = path.first(stop.chosen(path))
    error, rss = moments.coefficient_error(kept.columns), path.rss
    bounds = moments.rounding * (
        sum_of_squares[path.columns] @ path.coefficients() ** 2 + sum_of_squares[target] + rss
    )
    lost = bounds > _RSS_TOLERANCES[moments.precision] * rss
    # If the path ended at the size asked for, its last residual decides nothing, so an exact fit is no reason
    # to go from float64 to QR.
    lost[-1] &= len(path) < stop.steps or stop.criterion is not None or moments.precision is Precision.FLOAT32
    # Ending early is one more choice that rounding may have changed.
    choices = len(kept) + (stop.criterion is None and not stop.reached(path))
    in_doubt = selector.sure_steps < choices and (problem.exact_order or selector.sure_steps == len(path))
    accurate = error <= moments.tolerance and not lost.any() and not in_doubt
    if not accurate:
        reason = (
            f"its error bound is {error:.2g} against {moments.tolerance:.2g}, {lost.sum()} residual(s) are "
            f"inexact, and {'a' if in_doubt else 'no'} choice of column is in doubt"
        )
        log_rejected(GREEDY, moments.precision.name.lower(), reason)
    return Selection(path, "gram", error, selector.sure_steps), accurate


def _mean_squared_errors(
    path: GreedyPath, columns: Array, target: int, moments: RegressionMoments
) -> tuple[Array, bool]:
    coefficients, padded = path.coefficients(), np.zeros((moments.n_features, len(path) + 1))
    padded[columns] = coefficients
    errors, bounds = moments.squared_errors(padded, path.intercepts(coefficients), target)
    tolerance = _RSS_TOLERANCES[moments.precision]
    accurate = moments.factor is not None or bool((bounds <= tolerance * errors).all())
    if not accurate:
        route = f"held-out errors in {moments.precision.name.lower()}"
        log_rejected(GREEDY, route, f"rounding may change one by more than {tolerance:g} of itself")
    return errors / moments.weight, accurate
