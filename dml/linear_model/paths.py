"""The coefficients of the lasso and the elastic net along a path of penalties."""

from typing import Any

import numpy as np

from dml.base.inputs import as_matrix, with_sample
from dml.base.parameters import check_flag, check_number
from dml.base.targets import as_numbers
from dml.engine.budget import Budget
from dml.engine.drive import drive
from dml.engine.solver import Solver
from dml.linear_model._choice import choose, lasso_routes
from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.sparse_fit import DescentSettings
from dml.linear_model._shared.route import Models
from dml.linear_model.penalised import check_iteration, warn_not_converged
from dml.linear_model.sparse_penalty import alpha_grid, grid_size, net_penalties
from dml.numerics.arrays import Array, result_dtype


def enet_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = 100,
    fit_intercept: bool = False,
    sample_weight: Any = None,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
    return_n_iter: bool = False,
) -> tuple[Array, ...]:
    """Fit `ElasticNet` for each of `alphas`, which is as in `ElasticNetCV`. Tall data takes one pass.

    As in scikit-learn, nothing is centred by default; `fit_intercept=True` centres `X` and `y` on the way.

    Returns the falling `alphas`, the coefficients of shape (n_features, n_alphas), the duality gaps and,
    with `return_n_iter`, the sweeps.
    """
    check_number(l1_ratio, "l1_ratio", most=1)
    check_flag(fit_intercept, "fit_intercept")
    check_flag(positive, "positive")
    settings, matrix = DescentSettings(positive, *check_iteration(tol, max_iter)), as_matrix(X)
    y, sample = with_sample(y, sample_weight, matrix)
    problem = matrix, as_numbers(y, matrix, lazy=True), sample, fit_intercept
    routes = lasso_routes(*problem, ColumnGroups.singletons(matrix.shape[1]), settings)
    count, width, dtype = (
        grid_size(alphas, eps, np.array([l1_ratio])),
        matrix.shape[1],
        result_dtype(matrix.dtype),
    )
    Budget.of(matrix.source).require(
        width * count * dtype.itemsize, f"A path of {width:,} x {count:,} coefficients"
    )
    route = choose(routes, count).route

    def solve() -> Solver[tuple[Array, Models]]:
        yield from route.start()
        grid = alpha_grid(alphas, eps, l1_ratio, route)
        return grid, (yield from route.fit(net_penalties(grid, l1_ratio, route)))

    grid, models = drive(solve(), matrix, label="GreedyPath", job=(problem, alphas, eps, l1_ratio, settings))
    if not models.converged:
        warn_not_converged("Some of the path")
    coefs = np.zeros((width, count), dtype)
    coefs[models.columns] = models.coef[..., 0]
    return (grid, coefs, models.gaps[:, 0] / route.weight, models.iterations[:, 0])[: 3 + return_n_iter]


def lasso_path(X: Any, y: Any, **options: Any) -> tuple[Array, ...]:
    """`enet_path` with `l1_ratio=1`."""
    return enet_path(X, y, l1_ratio=1.0, **options)
