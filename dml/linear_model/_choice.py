"""Choose how a linear model will read the matrix, from shapes and memory alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dml.engine.budget import MemoryLimitError
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.sparse_fit import DescentSettings
from dml.linear_model._lasso.tall import TallLasso
from dml.linear_model._lasso.wide import WideLasso
from dml.linear_model._ridge.iterative import IterationFirst, IterativeRidge
from dml.linear_model._ridge.tall import TallRidge
from dml.linear_model._ridge.wide import WideRidge
from dml.linear_model._shared.route import Route
from dml.numerics import costs
from dml.numerics.arrays import Array

# Up to this many columns their cross-product is cheap, however few the rows.
_FEW_COLUMNS = 384
# Past this many sparse columns, a lasso's working set is far cheaper than the cross-product.
_MANY_SPARSE_COLUMNS = 4096
# In memory it is so sooner, if the cross-product has this many cells for each stored value.
_FEW_SPARSE_COLUMNS, _CELLS_PER_ENTRY = 1024, 2
_FEWEST_STEPS = 30


class Choice(NamedTuple):
    route: Route
    plan: Plan


def ridge_routes(
    X: Matrix, y: Array, sample: Sample, centre: bool, unpenalised: bool, tol: float, max_iter: int
) -> list[Route]:
    """From the best to the leanest."""
    (rows, width), density = X.shape, X.form.density
    problem = X, y, sample, centre
    direct = TallRidge(*problem, unpenalised) if width <= max(rows, _FEW_COLUMNS) else WideRidge(*problem)
    large = IterativeRidge(*problem, tol, max_iter)
    if density is None:
        return [direct, large]
    entry = costs.MEMORY_ENTRY_COST if X.source.in_memory else costs.STORED_ENTRY_COST
    factoring = min(X.shape) ** 3 / 3 * (costs.SINGULAR_VALUES_FACTOR if unpenalised else 1)
    steps = int(factoring / (entry * density * rows * width + costs.PASS_COST))
    if steps >= _FEWEST_STEPS:
        return [IterationFirst(*problem, tol, min(steps, max_iter), direct=direct), large]
    return [direct, large]


def lasso_routes(
    X: Matrix, y: Array, sample: Sample, centre: bool, groups: ColumnGroups, settings: DescentSettings
) -> list[Route]:
    """From the best to the leanest."""
    (rows, width), problem = X.shape, (X, y, sample, centre, groups, settings)
    tall = width <= max(rows, _FEW_COLUMNS)
    if tall and X.form.density is not None and width > _FEW_SPARSE_COLUMNS:
        emptier = X.source.in_memory and width > _CELLS_PER_ENTRY * X.form.density * rows
        tall = width <= _MANY_SPARSE_COLUMNS and not emptier
    return [TallLasso(*problem), WideLasso(*problem)] if tall else [WideLasso(*problem)]


def choose(routes: Sequence[Route], models: int, folds: int = 0) -> Choice:
    """The first route that fits, with its folds in lockstep or else in turn. Reads nothing."""
    options = [
        replace(route, fit_count=fit_count) for route in routes for fit_count in sorted({1 + folds, 1})[::-1]
    ]
    for route in options[:-1]:
        with suppress(MemoryLimitError):
            return _planned(route, models, folds)
    return _planned(options[-1], models, folds)


def _planned(route: Route, models: int, folds: int) -> Choice:
    plan = route.plan(models)
    return Choice(route, replace(plan, passes=route.validation_passes(plan.passes, folds)) if folds else plan)
