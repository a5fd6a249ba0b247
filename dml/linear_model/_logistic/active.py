"""An active-set method for logistic regression with an L1 penalty.

    column j may stay at zero  if  |g[k, j]| <= l1 for every score k

`g` is the gradient of the loss, and `l1` the penalty: see `newton` for the objective. Each round evaluates
`g` on all columns, adds the worst violators of this condition to the model's columns, and runs `newton` on
those alone. So Hessians stay about as small as the model.

It is used when there is an L1 penalty, unless the data is tall and the full Hessian of all columns is
affordable. A round takes one pass for `g`, and those of its Newton iterations; none if the values are in
memory.
"""

from dataclasses import replace

import numpy as np

from dml.engine.log import log_taken
from dml.engine.solver import Solver
from dml.linear_model._logistic.curvature import Costs
from dml.linear_model._logistic.log_loss import LogLoss, Structure
from dml.linear_model._logistic.newton import minimise
from dml.linear_model._logistic.problem import Model, Problem, Solution, TrainingData
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.linear_model._shared.route_log import LOGISTIC

# The fewest columns that a round may add: in memory, and where each round costs passes.
_FEWEST_LOCALLY, _FEWEST_BY_PASSES = 128, 1024
_ROUGH_TOL = 0.03


def minimise_active(
    problem: Problem, rows: TrainingData, columns: StandardisedColumns, start: Model | None
) -> Solver[Solution]:
    """Fit the model's columns and the worst violators, until no other column is a violator."""
    width, costs = len(columns.centre), Costs(problem, rows.form, rows.stored)
    if not problem.l1 or (width < problem.rows and costs.structure(0) is Structure.FULL):
        return (yield from minimise(problem, rows, columns, start))
    log_taken(LOGISTIC, "active set", f"{problem.rows:,} x {width:,} is wide, or its full Hessian too costly")
    solution = Solution(start or problem.null_model(width), "newton", 1, 0.0, True)
    # Whether the last fit had a loose tolerance, and the columns that it could use.
    rough, offered = start is not None, np.zeros(width, bool)
    for number in range(1, problem.max_iter + 1):
        model = solution.model
        loss = LogLoss(problem.codes, problem.class_weights, problem.sample, columns, model.point(columns))
        evaluation = yield from rows.evaluate(loss, 4 * model.coef.nbytes)
        excess = (
            np.abs(evaluation.gradient[:, :width]).max(axis=0) - problem.entry_threshold * columns.multipliers
        )
        used = model.coef.any(axis=0)
        violators = np.flatnonzero((excess > 0) & ~(used if rough else offered))
        if not (rough or (len(violators) and solution.converged)):
            return solution
        # Accuracy is wasted while many columns have yet to join.
        rough = len(violators) > int(used.sum()) // 10
        offered = used.copy()
        count = max(used.sum(), _FEWEST_LOCALLY) if rows.cheap else max(3 * used.sum(), _FEWEST_BY_PASSES)
        offered[violators[np.argsort(-excess[violators], kind="stable")[:count]]] = True
        if not len(active := np.flatnonzero(offered)):
            return solution._replace(model=problem.null_model(width), gap=0.0, converged=True)
        part = replace(problem, tol=max(problem.tol, _ROUGH_TOL) if rough else problem.tol)
        start = model._replace(coef=model.coef[:, active])
        solution = yield from minimise(part, rows.select(active), columns.select(active), start)
        iterations = number if solution.converged else solution.iterations
        solution = solution._replace(model=solution.model.widened(active, width), iterations=iterations)
    return solution._replace(converged=False)
