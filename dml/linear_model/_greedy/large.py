"""Greedy selection when neither the Gram nor the selected columns fit in memory.

    make |y - X[:, S] b|**2 small, adding one column to the set S at each step

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept. The method is that of
`tall`, with the Gram's rows computed on demand. Each pass brings the rows of the best-scoring columns. With
those, every column's score is known after each step, so steps go on until a column wins whose row is missing.
An ill-conditioned result is selected again from its own columns, by `tall`.

It is also chosen for tall data whose Gram does not fit, if it takes fewer passes than `wide` (see `plan`).
One pass finds `X'y`, and k steps take from `k / batch` to k more. Memory is of order `p * (k + batch)`.
"""

from dataclasses import dataclass, replace

import numpy as np

from dml.engine.log import log_taken
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._greedy.path import GreedyPath
from dml.linear_model._greedy.problem import GreedyProblem, Selection
from dml.linear_model._greedy.selectors import CholeskySelector
from dml.linear_model._greedy.tall import held_out_errors, select_tall
from dml.linear_model._shared.column_products import ColumnProducts
from dml.linear_model._shared.column_scores import centred_targets
from dml.linear_model._shared.route_log import GREEDY
from dml.numerics.arrays import EPS64, FLOAT64, Array, Values, as_dense
from dml.numerics.summaries import Summary, add_outer
from dml.reductions.scatter import Scatter
from dml.transforms.columns import select_columns

SOLVER = "gram-rows"
# Below this share of a column's, or the target's, squared length, a float64 Gram loses digits that matter.
_WELL_CONDITIONED = 1e-6


@dataclass(frozen=True, eq=False)
class GramRows(Summary):
    """`X[:, columns].T @ X`."""

    columns: Array

    def of(self, values: Values, start: int) -> Array:
        return as_dense(values[:, self.columns].T @ values)

    def add_row(self, total: Array, row: Array, sign: float = 1.0) -> Array:
        return add_outer(total, sign * row[self.columns], row)

    def nbytes(self, width: int) -> int:
        return 8 * len(self.columns) * width


def rows_request(X: Matrix, columns: Array, steps: int, sample: Sample = ALL_ROWS) -> Request:
    held = X.shape[1] * (12 * steps + 96) + 24 * X.shape[0]
    return Request(X, Scatter(GramRows(columns), FLOAT64, sample), held_bytes=held)


def select_large(problem: GreedyProblem, batch: int) -> Solver[Selection]:
    """One pass for the correlations with `y`, then one for each `batch` rows of the Gram."""
    X, centre = problem.X, problem.centre
    target = centred_targets(problem.response, problem.weights, centre)
    products = yield from ask(X, ColumnProducts(target.values, problem.sample))
    (cross,), squares = products.about(centre)
    means, path = products.moments.mean, GreedyPath(problem.rule, target.means[0], target.squares[0])
    selector = CholeskySelector(path, problem.dependence, cross, squares, means * centre, EPS64)
    selector.advance(problem.stop)
    while selector.missing_row is not None:
        columns = np.union1d(
            np.argsort(-selector.scores(), kind="stable")[: batch - 1], [selector.missing_row]
        )
        selector.rows, selector.missing_row = {}, None
        (summed,) = yield [rows_request(X, columns, len(path), problem.sample)]
        rows = summed.total
        if not centre:
            rows = add_outer(rows.copy(), summed.moments.weight * means[columns], means)
        selector.rows = dict(zip(columns.tolist(), rows, strict=True))
        del summed, rows
        selector.advance(problem.stop)
    del selector
    chosen = np.sort(path.columns)
    if not _well_conditioned(path):
        reason = f"a column or the target has under {_WELL_CONDITIONED:g} of its squared length unexplained"
        log_taken(GREEDY, f"a second selection among {len(chosen):,} columns", reason)
        return (yield from _again_among(problem, chosen))
    if problem.held_out is None:
        return Selection(path, SOLVER)
    narrow = select_columns(X, chosen if len(chosen) else [0])
    errors = yield from held_out_errors(path, narrow, problem.response, problem.held_out)
    return Selection(path, SOLVER, held_out_errors=errors)


def _well_conditioned(path: GreedyPath) -> bool:
    shares = [step.overlaps[-1] ** 2 / (step.overlaps @ step.overlaps) for step in path.steps]
    return not shares or min(*shares, path.last_rss / path.total) > _WELL_CONDITIONED


def _again_among(problem: GreedyProblem, columns: Array) -> Solver[Selection]:
    """The same selection from those columns alone, whose cross-product fits and can be taken exactly."""
    narrow = replace(problem, X=select_columns(problem.X, columns))
    selection = yield from select_tall(narrow, allow_float32=False)
    steps = [step._replace(column=int(columns[step.column])) for step in selection.path.steps]
    return selection._replace(path=selection.path.through(steps), solver=SOLVER)
