"""Fit a logistic model by the route that suits the shape of the data.

Wide data goes to `wide` if that is cheap and fits. Otherwise one pass finds the columns' moments, and either
keeps a small matrix whole or draws rows whose fit gives a starting point. A few more rows show whether a
column has `far_values`. `active` and `newton` go on from there. Wide data whose `X X'` was too costly to
start with moves to it if the iteration is slow, and a working set that outgrows memory moves to the
iteration.
"""

from dataclasses import replace

import numpy as np

from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.drive import estimate, plan_rounds
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.rows.kept_rows import CollectRows
from dml.engine.rows.long_vectors import at_rows, over_rows
from dml.engine.sample import Weights
from dml.engine.solver import Request, Solver
from dml.linear_model._logistic.active import minimise_active
from dml.linear_model._logistic.curvature import Costs, forced_place
from dml.linear_model._logistic.far_values import probe_rows, typical_columns
from dml.linear_model._logistic.log_loss import LogLoss, Structure
from dml.linear_model._logistic.newton import minimise
from dml.linear_model._logistic.problem import Model, Problem, Solution, TrainingData
from dml.linear_model._logistic.wide import by_row_products, by_working_set, row_products_price, wide_plan
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.linear_model._shared.route_log import LOGISTIC, log_plan, shape_of
from dml.numerics.arrays import Array, Values
from dml.numerics.hashing import random_uniform
from dml.reductions.moments import ColumnMoments
from dml.storage.row_vectors import RowValues

# Rows drawn for the start take at most this many bytes, and this share of the memory limit.
_DRAWN_BYTES, _DRAWN_SHARE = 128_000_000, 1 / 12
# A matrix up to the first size is kept whole, and fitted in one pass. The second size applies outside memory,
# where every pass would decode it again.
_SMALL_BYTES, _KEPT_BYTES = 4_000_000, 64_000_000
# The start aims at this many rows for each coefficient, and is skipped with too few for each column.
_ROWS_PER_UNKNOWN, _FEWEST_PER_COLUMN = 30, 5
# More rows than this improve a start of few coefficients too little to spare a pass.
_AMPLE_ROWS = 65_536
# The variance of the scores under the Gaussian prior that keeps the start from overfitting.
_PRIOR_VARIANCE = 25
# The most that falling back on `X X'` may cost, in passes, unless `max_iter` allows more.
_MOST_FALLBACK_PASSES = 1000


def fit_logistic(X: Matrix, problem: Problem, start: Model | None = None) -> Solver[Solution]:
    if (plan := wide_plan(X, problem)) is not None:
        log_plan(LOGISTIC, X, plan)
        if not problem.l1:
            return (yield from by_row_products(X, problem))
        solution, finished = yield from by_working_set(X, problem)
        if finished:
            return solution
        start = solution.model
        used = np.count_nonzero(start.coef.any(axis=0))
        log_rejected(LOGISTIC, plan.solver, f"its {used:,} columns have outgrown their share of memory")
    if _fallback_plan(X, problem) is None:
        return (yield from _by_iteration(X, problem, start))
    patience = min(int(row_products_price(X, problem)), problem.max_iter)
    solution = yield from _by_iteration(X, replace(problem, max_iter=patience, hessians=False), start)
    if solution.converged:
        return solution
    log_taken(LOGISTIC, "row-products", f"{solution.iterations} iterations have not converged")
    return (yield from by_row_products(X, problem))


def _fallback_plan(X: Matrix, problem: Problem) -> Plan | None:
    """The plan for `X X'`, if a slow iteration on wide data could fall back on it instead of a Hessian."""
    return None if problem.l1 else wide_plan(X, problem, max(_MOST_FALLBACK_PASSES, problem.max_iter))


def _require_room(X: Matrix, problem: Problem) -> None:
    """Refuse so many classes that not even a few vectors of coefficients fit."""
    what = f"Fitting {problem.scores:,} x {X.shape[1]:,} coefficients"
    Budget.of(X.source).require(Costs(problem, X.form, False).held_bytes(Structure.DIAGONAL) // 4, what)


def _by_iteration(X: Matrix, problem: Problem, start: Model | None) -> Solver[Solution]:
    _require_room(X, problem)
    rates = _sampling_rates(X, problem)
    drawn = _draw(X, problem, rates) if start is None else np.zeros(0, np.intp)
    moments, *values = yield _first_requests(X, problem, drawn)
    probed = probe_rows(X.form, problem.memory_limit)
    probe = values[0][probed] if _is_kept(X, problem) else values.pop(0)
    problem, columns = typical_columns(problem, moments, probe, problem.weights_at(X, probed))
    del probe
    rows = (
        TrainingData(values[0], large=X.form.nbytes > _SMALL_BYTES)
        if _is_kept(X, problem)
        else TrainingData(X)
    )
    reason = f"{shape_of(X)} takes {X.form.nbytes / 1e6:,.1f} MB; {len(drawn):,} rows are drawn for a start"
    log_taken(LOGISTIC, "iteration in memory" if rows.local else "iteration by passes", reason)
    if len(drawn):
        sampled = values.pop()[drawn] if rows.local else values.pop()
        start = yield from _start(X, problem, columns, sampled, drawn, rates)
        del sampled
    return (yield from minimise_active(problem, rows, columns, start))


def plan_logistic(X: Matrix, problem: Problem) -> Plan:
    if (plan := wide_plan(X, problem)) is not None:
        return plan
    if (later := _fallback_plan(X, problem)) is None:
        return _iteration_plan(X, problem)
    plan = _iteration_plan(X, replace(problem, hessians=False))
    return replace(plan, memory=max(plan.memory, later.memory))


def _iteration_plan(X: Matrix, problem: Problem) -> Plan:
    _require_room(X, problem)
    # Only the number of drawn rows matters here.
    budget, drawn = Budget.of(X.source), np.arange(int(_sampling_rates(X, problem) @ problem.sizes))
    costs = Costs(problem, X.form, not (X.source.in_memory or _is_kept(X, problem)))
    structure = costs.structure(0)
    name, iterations = ("newton", 5) if structure is Structure.FULL else ("lbfgs", 25)
    held = costs.held_bytes(structure)
    memory = max(estimate(request, budget)[1] for request in _first_requests(X, problem, drawn))
    if _is_kept(X, problem):
        # The values, and those of them that an evaluation copies.
        return Plan(name, 1, max(memory, 3 * X.form.nbytes) + held)
    columns = StandardisedColumns(np.zeros(X.shape[1]), np.ones(X.shape[1]), problem.intercept)
    point, curvature = np.zeros((problem.scores, columns.width)), costs.curvature(structure, 1, 1, False)
    loss = LogLoss(problem.codes, problem.class_weights, problem.sample, columns, point, curvature)
    plan = plan_rounds(name, Request(X, loss, held_bytes=held), rounds=iterations, memory=memory)
    return replace(plan, passes=plan.passes + 1)


def _first_requests(X: Matrix, problem: Problem, drawn: Array) -> list[Request]:
    moments = Request(X, ColumnMoments(problem.sample))
    if _is_kept(X, problem):
        return [moments, Request(X, Collect())]
    wanted = probe_rows(X.form, problem.memory_limit), drawn
    return [moments, *(Request(X, CollectRows(rows=rows)) for rows in wanted if len(rows))]


def _is_kept(X: Matrix, problem: Problem) -> bool:
    if forced := forced_place():
        return forced == "memory"
    # The size of a sparse Dask array is only a guess.
    guessed = X.source.streamed and X.form.density is not None
    most = _SMALL_BYTES if X.source.in_memory or guessed else _KEPT_BYTES
    allowed = problem.memory_limit * _DRAWN_SHARE
    return X.form.nbytes <= min(most, allowed) and _score_bytes(X, problem) <= 2 * allowed


def _score_bytes(X: Matrix, problem: Problem) -> int:
    """For one number for each row and class, of which an evaluation in memory makes a few."""
    return 8 * X.shape[0] * problem.classes


def _sampling_rates(X: Matrix, problem: Problem) -> Array:
    """For each class, the chance that a row is drawn. Weights play no part, so that folds draw alike."""
    (length, width), allowed = X.shape, problem.memory_limit * _DRAWN_SHARE
    if X.form.nbytes <= min(_SMALL_BYTES, allowed) and forced_place() != "passes":
        return np.zeros(problem.classes)
    wanted = min(max(_ROWS_PER_UNKNOWN * width * problem.scores, min(length / 32, _AMPLE_ROWS)), length / 8)
    wanted = min(wanted, min(_DRAWN_BYTES, allowed) * length / max(X.form.nbytes, 1))
    wanted = min(wanted, 2 * allowed * length / _score_bytes(X, problem))
    if wanted < _FEWEST_PER_COLUMN * width:
        return np.zeros(problem.classes)
    # Half in proportion to the classes and half evenly, so that a rare class is seen.
    return np.minimum(wanted / 2 * (1 / length + 1 / (problem.classes * problem.sizes)), 1.0)


def _draw(X: Matrix, problem: Problem, rates: Array) -> Array:
    if not rates.any():
        return np.zeros(0, np.intp)
    return over_rows(X, _drawn_in, problem.codes, rates, merge=np.append)


def _drawn_in(rows: slice, codes: RowValues, rates: Array) -> Array:
    numbers = np.arange(rows.start, rows.stop)
    return numbers[random_uniform(1, numbers) < rates[codes[rows]]]


def _start(
    X: Matrix, problem: Problem, columns: StandardisedColumns, values: Values, drawn: Array, rates: Array
) -> Solver[Model | None]:
    """The fit to the drawn rows, weighted by the inverse of their sampling rates."""
    codes = at_rows(X, problem.codes, drawn)
    weights = problem.weights_at(X, drawn) / rates[codes]
    totals, rows = np.bincount(codes, weights, problem.classes), int(np.count_nonzero(weights))
    costs = Costs(
        problem, TrainingData(values).form._replace(shape=(problem.rows, values.shape[1])), stored=True
    )
    # A start with too many columns in it would only enlarge the working set.
    if not totals.all() or (problem.l1 and costs.structure(0) is not Structure.FULL):
        return None
    part = replace(
        problem,
        codes=codes,
        class_weights=np.ones(problem.classes),
        sample=Weights(weights),
        totals=totals,
        rows=rows,
        l1=problem.l1 * np.sqrt(problem.rows / rows),
        tol=0.1,
        max_iter=min(problem.max_iter, 20),
    )
    # So few rows overfit, and Newton's method overshoots from an overconfident model.
    ridge = totals.sum() / rows * columns.width / _PRIOR_VARIANCE
    return (yield from minimise(part, TrainingData(values), columns, ridge=ridge)).model
