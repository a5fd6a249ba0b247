"""Keep a few very long columns, such as timestamps, out of the products among the rows.

In `X X'` such a column drowns the others, and its own coefficient cancels in `X'a`. So the wide routes hold
its values, and leave only the other columns to `X X'`.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from dml.engine.rows.kept_rows import CollectRows, rows_of
from dml.engine.solver import Solver, ask, together
from dml.numerics.arrays import FLOAT64, Array, as_dense
from dml.reductions.moments import Moments
from dml.solvers.sides import RowSide
from dml.transforms.columns import select_columns

Result = TypeVar("Result")

# A column dominates if its squared length is this many times what the rest give to each direction.
_DOMINANT = 1e4


@dataclass(frozen=True, eq=False)
class DominantColumns:
    """There are fewer of them than rows."""

    columns: Array
    # The products among the rows, without these columns.
    rest: RowSide

    @staticmethod
    def of(side: RowSide, moments: Moments) -> "DominantColumns":
        squares = side.standardising.squares(moments)
        place = max(len(squares) - side.size, 0)
        shorter = np.partition(squares, place)[: place + 1]
        ordinary = squares <= _DOMINANT * max(shorter.sum() / side.size, shorter[-1])
        if ordinary.all():
            return DominantColumns(np.zeros(0, np.intp), side)
        standardising = replace(side.standardising, feature_weight=ordinary.astype(FLOAT64))
        return DominantColumns(np.flatnonzero(~ordinary), replace(side, standardising=standardising))

    def read_beside(self, solver: Solver[Result]) -> Solver[tuple[Result, Array]]:
        """The solver's result and, from its first pass, these columns in the rows that have a weight."""
        X = self.rest.matrix
        if not len(self.columns):
            return (yield from solver), np.zeros((self.rest.size, 0))
        rows = CollectRows(rows=rows_of(self.rest.sample, X.shape[0]))
        both: list[Solver[Any]] = [solver, ask(select_columns(X, self.columns), rows)]
        result, values = yield from together(both)
        return result, as_dense(values).astype(FLOAT64)
