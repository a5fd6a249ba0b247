"""Select among very many columns in a few passes: speculate, then verify.

A scan brings the best-scoring columns. The next steps are taken among those alone, and the following scan
finds the true winner for each of their residuals. Steps stand up to the first disagreement, where the true
winner enters instead. So the path is exactly the greedy one, and every scan gains a step at least.
"""

import numpy as np

from dml.engine.solver import Solver
from dml.linear_model._greedy.greedy_path import Stop
from dml.linear_model._greedy.greedy_walks import ColumnWalk
from dml.linear_model._greedy.problem import GreedyProblem, Selection
from dml.linear_model._shared.column_search import ColumnSearch
from dml.linear_model._shared.top_columns import Found
from dml.numerics.arrays import Array

SOLVER = "speculate-and-verify"
# For each row: a direction with room to grow, and the column as stored.
STEP_BYTES = 20


def walk_bytes(rows: int, steps: int, lookahead: int) -> int:
    """The steps taken, the residuals to verify, and a few vectors."""
    return rows * (STEP_BYTES * steps + 8 * lookahead + 48)


def select_wide(
    problem: GreedyProblem, search: ColumnSearch, lookahead: int, most_steps: int
) -> Solver[Selection | None]:
    """Each scan verifies up to `lookahead` steps. None if the path outgrows `most_steps`."""
    stop, (rows, width) = problem.stop, problem.X.shape
    walk = ColumnWalk(problem.rule, problem.response, problem.weights, problem.centre)
    verified = 0
    # The first scan also checks X, so it is made even if no step can be taken.
    unread = True
    while unread or verified < len(walk.path) or not stop.reached(walk.path):
        if len(walk.path) > most_steps:
            return None
        end = len(walk.path) + (unread or not stop.reached(walk.path))
        held = walk_bytes(rows, len(walk.path), end - verified)
        found = yield from search.find(walk.probe(verified, end), held)
        unread, complete = False, len(found.columns) == width
        walk.offer(found.columns, found.values, rough=not complete)
        if not _verify(walk, stop, found, verified):
            break
        verified = len(walk.path)
        walk.advance(stop, np.inf if complete else verified + lookahead - 1)
        if complete:
            break
        walk.withdraw()
        del found
    return Selection(walk.path, SOLVER, held_out_errors=_held_out_errors(problem, walk))


def _verify(walk: ColumnWalk, stop: Stop, found: Found, start: int) -> bool:
    """Leave only true steps on the path. False if it is known to end there."""
    for position, winner in enumerate(found.winners.tolist(), start):
        if position < len(walk.path) and winner in (-1, walk.path.steps[position].column):
            continue
        walk.go_back(position)
        going_on = winner >= 0 and not stop.reached(walk.path)
        return going_on and stop.admits(walk.path, winner) and walk.enter(winner)
    return True


def _held_out_errors(problem: GreedyProblem, walk: ColumnWalk) -> Array | None:
    if problem.held_out is None:
        return None
    weights = problem.held_out.weights(slice(0, len(problem.y)))
    weights = np.ones(len(problem.y)) if weights is None else weights
    rows, path = np.flatnonzero(weights), walk.path
    values = np.array([walk.stored[column][rows] for column in path.entered]).reshape(-1, len(rows))
    residuals = path.coefficients().T @ (values - path.means[:, None])
    residuals -= problem.response[rows] - path.target_mean
    return residuals**2 @ (weights[rows] / weights.sum())
