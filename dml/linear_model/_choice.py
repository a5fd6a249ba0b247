"""Choose how a linear model will read the matrix, from shapes and memory alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.cost import pass_seconds
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.settings import forced_route
from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.sparse_fit import DescentSettings
from dml.linear_model._lasso.tall import TallLasso
from dml.linear_model._lasso.wide import WideLasso
from dml.linear_model._ridge.iterative import IterationFirst, IterativeRidge
from dml.linear_model._ridge.tall import TallRidge
from dml.linear_model._ridge.wide import WideRidge
from dml.linear_model._shared.route import MomentsRoute, Route
from dml.linear_model._shared.route_log import LINEAR, log_plan, shape_of
from dml.numerics import costs
from dml.numerics.arrays import Array

# Up to this many columns their cross-product is cheap, however few the rows.
_FEW_COLUMNS = 384
# Past this many sparse columns, a lasso's working set is far cheaper than the cross-product.
_MANY_SPARSE_COLUMNS = 4096
# In memory, where passes are cheap, that holds from fewer columns on, if the cross-product has this many
# cells for each stored value.
_FEW_SPARSE_COLUMNS, _CELLS_PER_ENTRY = 1024, 2
# Conjugate gradients are tried first only if factoring costs as much as this many of their steps.
_FEWEST_STEPS = 30
# Each step reads a store again, which may be far slower than the table of costs has it.
_STORED_STEP_RISK = 4
# What each penalty of a path holds at the least: in all, and for each coefficient that it may use.
_MODEL_BYTES, _COEFFICIENT_BYTES = 256, 32


class Choice(NamedTuple):
    route: Route
    plan: Plan


def ridge_routes(
    X: Matrix, y: Array, sample: Sample, centre: bool, unpenalised: bool, tol: float, max_iter: int
) -> list[Route]:
    """From the fastest to the one that needs least memory."""
    (rows, width), density = X.shape, X.form.density
    problem = X, y, sample, centre
    tall, wide = TallRidge(*problem, unpenalised), WideRidge(*problem)
    iterative = IterativeRidge(*problem, tol, max_iter)
    if forced := forced_route("ridge", ("tall", "wide", "iterative")):
        return [{"tall": tall, "wide": wide, "iterative": iterative}[forced]]
    direct = tall if _is_tall(X) else wide
    if density is None:
        return [direct, iterative]
    factoring = min(X.shape) ** 3 * (costs.SINGULAR_VALUES_SECONDS if unpenalised else costs.CHOLESKY_SECONDS)
    step = pass_seconds(X.source, density * rows * width * costs.SPARSE_SCORE_SECONDS)
    steps = int(factoring / (step * (1 if X.source.in_memory else _STORED_STEP_RISK)))
    reason = f"factoring costs as much as {steps:,} steps of {iterative.name}, against {_FEWEST_STEPS}"
    if steps < _FEWEST_STEPS:
        log_rejected(LINEAR, f"{iterative.name} as first choice", reason)
        return [direct, iterative]
    log_rejected(LINEAR, f"{direct.name} as first choice", reason)
    return [IterationFirst(*problem, tol, min(steps, max_iter), direct=direct), iterative]


def lasso_routes(
    X: Matrix, y: Array, sample: Sample, centre: bool, groups: ColumnGroups, settings: DescentSettings
) -> list[Route]:
    """From the fastest to the one that needs least memory."""
    problem = X, y, sample, centre, groups, settings
    if forced := forced_route("lasso", ("tall", "wide")):
        return [(TallLasso if forced == "tall" else WideLasso)(*problem)]
    if _is_tall(X) and not _has_many_sparse_columns(X):
        return [TallLasso(*problem), WideLasso(*problem)]
    return [WideLasso(*problem)]


def _is_tall(X: Matrix) -> bool:
    tall = X.shape[1] <= max(X.shape[0], _FEW_COLUMNS)
    if not tall:
        log_rejected(LINEAR, "gram", f"{shape_of(X)} has more columns than rows, and over {_FEW_COLUMNS}")
    return tall


def _has_many_sparse_columns(X: Matrix) -> bool:
    (rows, width), density = X.shape, X.form.density
    if density is None or width <= _FEW_SPARSE_COLUMNS:
        return False
    many = width > _MANY_SPARSE_COLUMNS or (X.source.in_memory and width > _CELLS_PER_ENTRY * density * rows)
    if many:
        log_rejected(LINEAR, "gram", f"{width**2:,} cells for {density * rows * width:,.0f} stored values")
    return many


def choose(routes: Sequence[Route], models: int, folds: int = 0) -> Choice:
    """The first route that fits, with its folds in lockstep or else in turn. Reads nothing."""
    counts = (1 + folds, 1) if folds else (1,)
    *preferred, last = [replace(route, fit_count=count) for route in routes for count in counts]
    for route in preferred:
        try:
            return _planned(route, models, folds)
        except MemoryLimitError as error:
            fits = f" for {route.fit_count} fits at once" if route.fit_count > 1 else ""
            log_rejected(LINEAR, route.name + fits, error)
    return _planned(last, models, folds)


def _planned(route: Route, models: int, folds: int) -> Choice:
    # The other routes leave out the columns that no model uses, or count their coefficients themselves.
    is_dense = isinstance(route, MomentsRoute | WideRidge)
    coefficients = min(route.X.shape) if is_dense else min(*route.X.shape, _FEW_COLUMNS)
    needed = models * (_MODEL_BYTES + _COEFFICIENT_BYTES * coefficients * route.target_count)
    Budget.here().require(needed, f"Holding the models of {models:,} penalties")
    plan = route.plan(models)
    plan = replace(plan, memory=max(plan.memory, needed))
    if folds:
        memory = max(plan.memory, route.validation_memory())
        plan = replace(plan, passes=route.validation_passes(plan.passes, folds), memory=memory)
    log_plan(LINEAR, route.X, plan, route.fit_count)
    return Choice(route, plan)
