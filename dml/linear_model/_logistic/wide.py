"""Logistic regression with fewer rows (n) than columns (p): reduce it to a problem that fits in memory.

The objective is that of `newton`, which solves the reduced problems.

`by_row_products` is for an L2 penalty or none. The coefficients are then a combination `X'a` of the rows (the
representer theorem), so any n x n `F` with `F F' = X X'` can stand in for `X`. It is chosen if that costs
less than `_WORTH_PASSES` passes and fits. One pass forms `X X'`, repeated in finer arithmetic if need be, and
one forms `X'a`. Dominant columns are held beside `F` instead, at the cost of a pass. It holds a few n x n
matrices.

`by_working_set` is for an L1 penalty. It fits the columns that it holds, then scans for those that violate
the optimality (KKT) conditions. It is chosen if a scan can bring back enough columns. Plans expect four scans
(see `column_search`), and the columns held get at most a third of the memory limit.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from dml.engine.budget import MemoryLimitError
from dml.engine.cost import speed_up
from dml.engine.drive import plan_rounds
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Weights
from dml.engine.solver import Solver, ask
from dml.linear_model._logistic.active import minimise_active
from dml.linear_model._logistic.curvature import Costs, forced_place
from dml.linear_model._logistic.far_values import typical_columns_of
from dml.linear_model._logistic.loss_kernels import log_loss
from dml.linear_model._logistic.newton import minimise
from dml.linear_model._logistic.problem import Model, Problem, Solution, TrainingData
from dml.linear_model._shared.column_scores import ColumnQuery
from dml.linear_model._shared.column_search import ColumnSearch
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.linear_model._shared.dominant_columns import DominantColumns
from dml.linear_model._shared.route_log import LOGISTIC
from dml.numerics import costs
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.summaries import Gram
from dml.reductions.row_products import RowCombinations
from dml.reductions.standardising import Standardising
from dml.solvers.precision import CrossProduct, Precision, accurately, precisions_to_try
from dml.solvers.sides import RowSide

# The products among rows must cost less than this many passes of the general solver.
_WORTH_PASSES = 30
_FEWEST_CANDIDATES = 64
# A row whose squared length is this many times the median may hold the curvature along it.
_FAR_ROW = 1e3


def wide_plan(X: Matrix, problem: Problem, passes: float = _WORTH_PASSES) -> Plan | None:
    """None if the general solver suits better, given that it takes that many passes."""
    if (forced := forced_place()) == "wide":
        passes = np.inf
    elif forced or X.shape[1] <= problem.rows:
        return None
    try:
        return _working_set_plan(X, problem) if problem.l1 else _row_products_plan(X, problem, passes)
    except MemoryLimitError as error:
        log_rejected(LOGISTIC, "working-set" if problem.l1 else "row-products", error)
        return None


def _working_set_plan(X: Matrix, problem: Problem) -> Plan | None:
    search = _search(X, problem)
    # Candidates come back dense, which wastes a sparse matrix unless it is short.
    fewest = max(min(_FEWEST_CANDIDATES, X.shape[1]), 0 if X.form.density is None else problem.rows)
    if search.keep < fewest and not forced_place():
        log_rejected(LOGISTIC, "working-set", f"a scan can bring {search.keep:,} columns, under {fewest:,}")
        return None
    return Plan("working-set", search.passes(4), search.memory)


def _row_products_plan(X: Matrix, problem: Problem, passes: float) -> Plan | None:
    if (price := row_products_price(X, problem)) > passes:
        log_rejected(LOGISTIC, "row-products", f"they cost as much as {price:,.0f} passes, over {passes:,}")
        return None
    request = _side(X, problem).request(Gram(), FLOAT64, held_bytes=24 * problem.rows**2)
    plan = plan_rounds("row-products", request)
    return replace(plan, passes=plan.passes + 1)


def row_products_price(X: Matrix, problem: Problem) -> float:
    """In passes of the general solver."""
    rows, density = problem.rows, X.form.density
    summing = costs.product_seconds((rows, X.shape[1]), density, rows * (density or 1.0), 4)
    products = summing / speed_up(X.source, summing) + costs.EIGH_SECONDS * rows**3
    return products / Costs(problem, X.form, not X.source.in_memory).of_pass


def _side(X: Matrix, problem: Problem) -> RowSide:
    sample = ALL_ROWS if problem.rows == X.shape[0] else Weights(problem.weights() > 0)
    return RowSide(X, sample, Standardising(centre=problem.intercept))


def _on_kept_rows(problem: Problem) -> tuple[Problem, Array]:
    """The problem for arrays that hold only the rows with a weight, and those rows' numbers."""
    weights = problem.weights()
    kept = np.flatnonzero(weights)
    ones = np.ones(problem.classes)
    return replace(
        problem, codes=problem.codes[kept], class_weights=ones, sample=Weights(weights[kept])
    ), kept


def by_row_products(X: Matrix, problem: Problem) -> Solver[Solution]:
    """Without an L1 penalty, any `F` with `F F' = X X'` gives the same scores as `X`. Two passes."""
    side, (local, _) = _side(X, problem), _on_kept_rows(problem)
    # A row's curvature is at most a quarter of its weight, so an error in `X X'` well below this is small
    # beside the L2 penalty.
    hidden = 4 * problem.l2 / local.weights().max()

    def factor(product: CrossProduct) -> tuple[tuple[Array, CrossProduct, float], bool]:
        lower, error = _row_factor(product, problem.intercept)
        exact_enough = error <= problem.tol * (np.diag(lower).min() ** 2 + hidden)
        settled = problem.unpenalised and product.precision is Precision.FLOAT64
        return (lower, replace(product, values=np.zeros(0)), error), exact_enough or settled

    precisions, dominant = precisions_to_try(side), np.zeros((side.size, 0))
    product, _ = yield from accurately(side, lambda found: (found, True), precisions[:1])
    apart = DominantColumns.of(side, product.moments)
    (lower, product, error), accurate = factor(product)
    if len(apart.columns) or not accurate:
        del lower
        finer = Precision.FLOAT32.finer if len(apart.columns) else precisions[1:]
        reading = accurately(apart.rest, factor, finer)
        ((lower, product, error), _), dominant = yield from apart.read_beside(reading)
    size, mean = len(lower), product.moments.mean
    centre = lower.mean(axis=0) * problem.intercept
    # One multiplier for all columns keeps the L2 penalty a multiple of the identity. Scaling them separately
    # would break up that cluster of eigenvalues, and slow the iteration.
    multipliers = np.full(size, size / np.linalg.norm(lower))
    columns, values = StandardisedColumns(centre, multipliers, problem.intercept), lower
    if len(apart.columns):
        local, own = typical_columns_of(local, dominant)
        columns = replace(
            columns, centre=np.append(centre, own.centre), multipliers=np.append(multipliers, own.multipliers)
        )
        values = np.hstack([lower, dominant])
    if product.raw_squares.max() > _FAR_ROW * np.median(product.raw_squares):
        local = replace(local, far_values=True)
    solution = yield from minimise(local, TrainingData(values), columns)
    slopes, intercept = solution.model
    duals = solve_triangular(lower.T, slopes[:, :size].T, check_finite=False)
    combinations = RowCombinations(side.adjust(duals, None), apart.rest.standardising, side.sample)
    coef = np.array((yield from ask(X, combinations, held_bytes=lower.nbytes)))
    intercept = intercept + slopes[:, :size] @ centre - coef @ mean * problem.intercept
    coef[:, apart.columns] = slopes[:, size:]
    # The error of `X X'` moves the scores by `error * duals`. A row's curvature is at most `l2 * |dual|`, and
    # the objective at least its penalty.
    rounding = np.abs(duals).max() * np.square(error * duals).sum() / (np.square(slopes).sum() or 1.0)
    name, gap = f"row-products ({product.precision})", solution.gap + rounding
    return solution._replace(model=Model(coef, intercept), solver=name, gap=gap)


def _row_factor(product: CrossProduct, centred_rows: bool) -> tuple[Array, float]:
    """A triangular `F` of full rank with `F F' = X X'`, and the error of that.

    Centred rows are dependent, so they get a constant column, which the intercept leaves unused.
    """
    size, largest = len(product.raw_squares), product.raw_squares.max() or 1.0
    constant = centred_rows * np.median(product.raw_squares) / size
    if product.precision is Precision.TSQR:
        error = (size * np.finfo(FLOAT64).eps) ** 2 * largest
        extra = np.full((1, size), np.sqrt(constant)), np.sqrt(error) * np.eye(size)
        return np.ascontiguousarray(np.linalg.qr(np.vstack([product.values, *extra]), mode="r").T), error
    error = product.rounding * largest
    while True:
        gram = product.values + constant
        gram[np.diag_indices(size)] += error
        try:
            return np.linalg.cholesky(gram), error
        except np.linalg.LinAlgError:
            error *= 10


def _search(X: Matrix, problem: Problem) -> ColumnSearch:
    return ColumnSearch.planned(X, problem.scores, held_bytes=_held_bytes(X, problem))


def _held_bytes(X: Matrix, problem: Problem) -> int:
    return min(_pool_bytes(problem), 3 * X.form.nbytes)


def _pool_bytes(problem: Problem) -> int:
    return min(problem.memory_limit // 3, 256_000_000)


def by_working_set(X: Matrix, problem: Problem) -> Solver[tuple[Solution, bool]]:
    """Fit the columns in hand, then scan for others that would improve the fit, until there is none.

    The flag is False if the model's columns outgrew memory first.
    """
    search, (local, kept) = _search(X, problem), _on_kept_rows(problem)
    present = None if len(kept) == X.shape[0] else (problem.weights() > 0).astype(FLOAT64)
    held, pool = np.zeros(0, np.intp), np.zeros((0, len(kept)), X.dtype)
    solution = Solution(problem.null_model(0), "working-set", 0, 0.0, True)
    scans, finished = 0, True
    while True:
        residuals = np.zeros((problem.scores, X.shape[0]))
        residuals[:, kept] = _residuals(local, solution.model, pool)
        query = ColumnQuery(
            residuals,
            present,
            problem.intercept,
            unit_length=False,
            floor=problem.entry_threshold,
            ignored=held,
        )
        found = yield from search.find(query, _held_bytes(X, problem))
        scans += 1
        if (found.winners < 0).all():
            break
        if scans > problem.max_iter or 24 * pool.size > _pool_bytes(problem):
            solution, finished = solution._replace(converged=False), scans > problem.max_iter
            break
        new = ~np.isin(found.columns, held)
        held = np.concatenate([held, found.columns[new]])
        pool = np.concatenate([pool, found.values[new][:, kept]])
        coef = np.pad(solution.model.coef, ((0, 0), (0, int(new.sum()))))
        del found
        solution = yield from _fit_pool(local, pool, solution.model._replace(coef=coef))
        if len(held) == X.shape[1]:
            break
        used = solution.model.coef.any(axis=0)
        held, pool = held[used], pool[used]
        solution = solution._replace(model=solution.model._replace(coef=solution.model.coef[:, used]))
    model = solution.model.widened(held, X.shape[1])
    return solution._replace(model=model, solver="working-set", iterations=scans), finished


def _residuals(problem: Problem, model: Model, pool: Array) -> Array:
    """The loss's derivative by each score, of shape (n_scores, n_rows). `pool` has a row for each column."""
    used = model.coef.any(axis=0)
    scores = pool[used].T @ model.coef[:, used].T + model.intercept
    residuals, probabilities = np.empty_like(scores), np.empty((len(scores), problem.classes))
    log_loss(scores, problem.codes, problem.weights(), probabilities, residuals)
    return (residuals - problem.intercept * residuals.mean(axis=0)).T


def _fit_pool(problem: Problem, pool: Array, model: Model) -> Solver[Solution]:
    values = np.ascontiguousarray(pool.T)
    problem, columns = typical_columns_of(problem, values)
    return minimise_active(replace(problem, tol=problem.tol / 10), TrainingData(values), columns, model)
