"""A precomputed table of distances: check all of it, and gather the landmarks' part."""

from dataclasses import dataclass

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver
from dml.numerics.arrays import FLOAT64, Array
from dml.reductions.chosen_rows import ChosenRows
from dml.storage.block import Block
from dml.transforms.columns import select_columns

# Departures below this share of the greatest distance are taken for rounding.
ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class _TableChecks(Reduction[Array]):
    """For each row: `(X - X.T) @ probe`, the diagonal, and the least and the greatest entry.

    With a random `probe`, the first shows any asymmetry without holding a tile and its mirror together.
    """

    # Zero for the rows, and so the columns, that are left out.
    probe: Array

    def fold(self, state: Array | None, block: Block) -> Array:
        state = np.zeros((4, len(self.probe))) if state is None else state
        down, across = self.probe[block.rows], self.probe[block.columns]
        values = block.dense(FLOAT64)
        if not (down.all() and across.all()):
            values = np.where(np.outer(down, across) != 0, values, 0.0)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise ValueError(
                f"The distance at row {block.row_start + row:,}, column {block.column_start + column:,} is "
                f"{values[row, column]}; the table must be filled in on both sides of its diagonal"
            )
        skew, diagonal, least, greatest = state
        skew[block.rows] += values @ across
        skew[block.columns] -= down @ values
        own = values.diagonal(block.row_start - block.column_start)
        diagonal[max(block.row_start, block.column_start) :][: len(own)] = own
        least[block.rows] = np.minimum(least[block.rows], values.min(axis=1))
        greatest[block.rows] = np.maximum(greatest[block.rows], values.max(axis=1))
        return state

    def merge(self, first: Array, second: Array) -> Array:
        return np.vstack([first[:2] + second[:2], np.minimum(first, second)[2], np.maximum(first, second)[3]])

    def state_bytes(self, form: object) -> int:
        return 4 * self.probe.nbytes


def require_dense(X: Matrix) -> None:
    if X.form.density is not None:
        raise TypeError("Precomputed distances must be dense: a sparse matrix's gaps would read as zero")


def table_requests(X: Matrix, sample: Sample, rows: Array) -> list[Request]:
    """The pass that `read_table` makes."""
    require_dense(X)
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f"Precomputed distances must be a square matrix, but X is {X.shape[0]:,} x {X.shape[1]:,}"
        )
    probe, weights = np.random.default_rng(0).uniform(1, 2, X.shape[0]), sample.weights(slice(0, X.shape[0]))
    checks = _TableChecks(probe if weights is None else probe * (weights > 0))
    return [Request(X, checks), _among(X, rows)]


def _among(X: Matrix, rows: Array) -> Request:
    return Request(select_columns(X, rows), ChosenRows(rows=rows))


def read_table(X: Matrix, sample: Sample, rows: Array) -> Solver[Array]:
    """`X[rows][:, rows]`, exactly symmetric, if the whole of `X` is a table of distances."""
    requests = table_requests(X, sample, rows)
    _require_same_order(X)
    (skew, diagonal, least, greatest), table = yield requests
    slack = ROUNDING * greatest.max()
    if abs(diagonal[row := int(np.abs(diagonal).argmax())]) > slack:
        raise ValueError(
            f"The distance from {_named(X, row)} to itself is {diagonal[row]:g}, not 0. "
            "Convert similarities to distances first"
        )
    if least[row := int(least.argmin())] < -slack:
        raise ValueError(f"A distance from {_named(X, row)} is {least[row]:g}; distances cannot be negative")
    if abs(skew[row := int(np.abs(skew).argmax())]) > slack:
        yield from _require_symmetric(X, sample, row, slack)
    return _symmetric(table)


def read_checked_table(X: Matrix, rows: Array) -> Solver[Array]:
    """`read_table`, for an `X` that has passed it."""
    (table,) = yield [_among(X, rows)]
    return _symmetric(table)


def _symmetric(table: Array) -> Array:
    table = np.add(table, table.T, dtype=FLOAT64)
    table /= 2
    np.fill_diagonal(table, 0)
    return np.maximum(table, 0, out=table)


def _require_same_order(X: Matrix) -> None:
    down, across = X.row_names, X.feature_names
    if down is not None and across is not None and set(down) == set(across):
        for place in np.flatnonzero(down != across)[:1]:
            raise ValueError(
                f"The distance matrix lists its rows and columns in different orders: row {place:,} is "
                f"{down[place]!r}, but column {place:,} is {across[place]!r}"
            )


def _require_symmetric(X: Matrix, sample: Sample, row: int, slack: float) -> Solver[None]:
    """Compare the least symmetric row with its column, since many rounding errors can add up to `slack`."""
    column = Request(select_columns(X, [row]), ChosenRows(rows=np.arange(X.shape[0])))
    lines = yield [Request(X, ChosenRows(rows=np.array([row]))), column]
    out, back = (line.ravel().astype(FLOAT64) for line in lines)
    weights = sample.weights(slice(0, X.shape[0]))
    gaps = np.where(True if weights is None else weights > 0, np.abs(out - back), 0)
    if gaps[other := int(gaps.argmax())] > slack:
        raise ValueError(
            f"The distance matrix is not symmetric: from {_named(X, row)} to {_named(X, other)} is "
            f"{out[other]:g}, but the way back is {back[other]:g}. Average it with its transpose"
        )


def _named(X: Matrix, row: int) -> str:
    names = X.feature_names if X.row_names is None else X.row_names
    return f"row {row:,}" + ("" if names is None else f" ({names[row]})")
