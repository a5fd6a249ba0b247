"""Greedy selection among very many columns in a few passes: speculate, then verify.

    make |y - X[:, S] b|**2 small, adding one column to the set S at each step

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept. `Rule` says which column
enters. A scan brings the best-scoring columns into memory, and the next steps are taken among those alone.
The following scan finds the true winner for each of their residuals. Steps stand up to the first
disagreement, where the true winner enters instead. So the path is exactly the greedy one, and every scan
gains a step at least.

It is chosen when p is above n, or when the Gram does not fit and `large` would take no fewer passes (see
`plan`). A scan is one search (see `column_search`), and k steps take about `2 + k / lookahead` scans. It
holds `STEP_BYTES * n * k` bytes, and the candidates.
"""

import numpy as np

from dml.engine.solver import Solver
from dml.linear_model._greedy.path import Stop
from dml.linear_model._greedy.problem import GreedyProblem, Selection
from dml.linear_model._greedy.selectors import QRSelector
from dml.linear_model._shared.column_search import ColumnSearch
from dml.linear_model._shared.top_columns import BestColumns
from dml.numerics.arrays import Array

SOLVER = "speculate-and-verify"
# Bytes for each row and step: an orthonormal direction in a growing array, and the column as stored.
STEP_BYTES = 20


def selector_bytes(rows: int, steps: int, lookahead: int) -> int:
    """The steps taken, the residuals to verify, and a few vectors."""
    return rows * (STEP_BYTES * steps + 8 * lookahead + 48)


def select_wide(
    problem: GreedyProblem, search: ColumnSearch, lookahead: int, most_steps: int
) -> Solver[Selection | None]:
    """Each scan verifies up to `lookahead` steps. None if the path outgrows `most_steps`."""
    stop, (rows, width) = problem.stop, problem.X.shape
    selector = QRSelector(problem.rule, problem.response, problem.dependence, problem.weights, problem.centre)
    verified = 0
    # The first scan also checks X, so it is made even if no step can be taken.
    unread = True
    while unread or verified < len(selector.path) or not selector.ended(stop):
        if len(selector.path) > most_steps:
            return None
        end = len(selector.path) + (unread or not selector.ended(stop))
        held = selector_bytes(rows, len(selector.path), end - verified)
        found = yield from search.find(selector.query(verified, end), held)
        unread, complete = False, len(found.columns) == width
        selector.set_candidates(found.columns, found.values, rough=not complete)
        if not _verify(selector, stop, found, verified):
            break
        verified = len(selector.path)
        selector.advance(stop, np.inf if complete else verified + lookahead - 1)
        if complete:
            break
        selector.drop_candidates()
        del found
    return Selection(selector.path, SOLVER, held_out_errors=_held_out_errors(problem, selector))


def _verify(selector: QRSelector, stop: Stop, found: BestColumns, start: int) -> bool:
    """Leave only true steps on the path. False if it is known to end there."""
    for position, winner in enumerate(found.winners.tolist(), start):
        if position < len(selector.path) and winner in (-1, selector.path.steps[position].column):
            continue
        selector.go_back(position)
        going_on = winner >= 0 and not stop.reached(selector.path)
        return going_on and stop.admits(selector.path, winner) and selector.enter(winner)
    return True


def _held_out_errors(problem: GreedyProblem, selector: QRSelector) -> Array | None:
    if problem.held_out is None:
        return None
    weights = problem.held_out.weights(slice(0, len(problem.y)))
    weights = np.ones(len(problem.y)) if weights is None else weights
    rows, path = np.flatnonzero(weights), selector.path
    values = np.array([selector.stored[column][rows] for column in path.entered]).reshape(-1, len(rows))
    residuals = path.coefficients().T @ (values - path.means[:, None])
    residuals -= problem.response[rows] - path.target_mean
    return residuals**2 @ (weights[rows] / weights.sum())
