"""Choose how a linear model will read the matrix, from shapes and memory alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dml.engine.budget import MemoryLimitError
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.numerics.arrays import Array
from dml.numerics.column_groups import ColumnGroups
from dml.numerics.sparse_fit import Descent
from dml.solvers.lasso_tall import TallLasso
from dml.solvers.lasso_wide import WideLasso
from dml.solvers.linear_route import Route
from dml.solvers.ridge_large import EXPECTED_STEPS, LargeRidge
from dml.solvers.ridge_tall import TallRidge
from dml.solvers.ridge_wide import WideRidge

# Up to this many columns their cross-product is cheap, however few the rows.
_FEW_COLUMNS = 384
# Past this many sparse columns, a lasso's working set is far cheaper than the cross-product.
_MANY_SPARSE_COLUMNS = 4096
# The multiplications of a dense factorisation that cost as much as one stored value in a pass.
_STORED_VALUE_COST = 1000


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
    large, size = LargeRidge(*problem, tol, max_iter), min(X.shape)
    stored = (density or 1.0) * rows * width
    costly = size > _MANY_SPARSE_COLUMNS and size**3 / 3 > EXPECTED_STEPS * _STORED_VALUE_COST * stored
    # Only a penalty promises that the iteration ends soon.
    return [large] if costly and density is not None and not unpenalised else [direct, large]


def lasso_routes(
    X: Matrix, y: Array, sample: Sample, centre: bool, groups: ColumnGroups, how: Descent
) -> list[Route]:
    """From the best to the leanest."""
    (rows, width), problem = X.shape, (X, y, sample, centre, groups, how)
    tall = width <= max(rows, _FEW_COLUMNS) and (X.form.density is None or width <= _MANY_SPARSE_COLUMNS)
    return [TallLasso(*problem), WideLasso(*problem)] if tall else [WideLasso(*problem)]


def choose(routes: Sequence[Route], models: int, folds: int = 0) -> Choice:
    """The first route that fits, with its folds in lockstep or else in turn. Reads nothing."""
    options = [replace(route, crowd=crowd) for route in routes for crowd in sorted({1 + folds, 1})[::-1]]
    for route in options[:-1]:
        with suppress(MemoryLimitError):
            return _planned(route, models, folds)
    return _planned(options[-1], models, folds)


def _planned(route: Route, models: int, folds: int) -> Choice:
    plan = route.plan(models)
    return Choice(route, replace(plan, passes=route.validation_passes(plan.passes, folds)) if folds else plan)
