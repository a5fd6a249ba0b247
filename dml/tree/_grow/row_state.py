"""What a fit keeps for each row from one round to the next, such as boosting's weights, and sums over it.

Rows are always taken in the same pieces, so arrays and lazy vectors give the same bits.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from dml.engine.collect import Collect
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import is_long, over_rows, scratch_writer, shared_scratch
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array
from dml.reductions.written_rows import written_rows
from dml.storage.row_vectors import DerivedVector, RowValues
from dml.storage.scratch.vectors import ScratchVector, VectorWriter, Written

State = TypeVar("State")

ROWS_TOGETHER = 65536


def summed(
    X: Matrix, summary: Callable[..., State], *arguments: Any, merge: Callable[..., State] = operator.add
) -> State:
    """`over_rows`, in slices of `ROWS_TOGETHER`."""
    return over_rows(X, summary, *arguments, merge=merge, piece=ROWS_TOGETHER)


def uses_scratch(X: Matrix) -> bool:
    """Whether a value for each row belongs in scratch space: they are long, and every reader sees it."""
    return is_long(X) and shared_scratch(X) is not None


class RowState:
    """Vectors by name: arrays, or in scratch space. One lasts until its name is used again, or `close`.

    A `function(rows, *arguments)` gives the values of a slice of rows, and is one of a module.
    """

    def __init__(self, X: Matrix) -> None:
        self.X, self.in_scratch = X, uses_scratch(X)
        self._files: dict[str, ScratchVector] = {}

    def derived(self, function: Callable[..., Array], *arguments: Any) -> RowValues:
        """Float64 values that are cheap to make again, each from its own row alone."""
        if self.in_scratch:
            return DerivedVector(self.X.shape[:1], FLOAT64, function, arguments)
        return function(slice(0, self.X.shape[0]), *arguments)

    def store(
        self, name: str, dtype: Any, function: Callable[..., Array], *arguments: Any
    ) -> tuple[RowValues, float]:
        """Values that are made once, and their total. The arguments may hold the vector that they replace."""
        shape = self.X.shape[:1]
        if not self.in_scratch:
            values = np.empty(shape, dtype)
            return values, over_rows(
                self.X, _filled, values, function, arguments, piece=ROWS_TOGETHER, here=True
            )
        writer = scratch_writer()
        written, total = summed(self.X, _written, writer, dtype, function, arguments, merge=_both)
        return self._replacing(name, writer.vector(written, shape, dtype)), total

    def collect(self, name: str, column: Matrix, **options: Any) -> Solver[RowValues]:
        """The values of a view with one column, in one pass. `options` are those of a `Request`."""
        if not self.in_scratch:
            return (yield from ask(column, Collect(), **options))[:, 0]
        return self._replacing(name, (yield from written_rows(column, column.shape[:1], **options)))

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].folder.remove()

    def _replacing(self, name: str, vector: ScratchVector) -> ScratchVector:
        if name in self._files:
            self._files[name].folder.remove()
        self._files[name] = vector
        return vector


def _filled(rows: slice, values: Array, function: Callable[..., Array], arguments: tuple[Any, ...]) -> float:
    values[rows] = piece = function(rows, *arguments)
    return float(piece.sum())


def _written(
    rows: slice, writer: VectorWriter, dtype: Any, function: Callable[..., Array], arguments: tuple[Any, ...]
) -> tuple[Written, float]:
    piece = function(rows, *arguments)
    return writer.write(rows.start, piece.astype(dtype, copy=False)), float(piece.sum())


def _both(first: tuple[Written, float], second: tuple[Written, float]) -> tuple[Written, float]:
    return first[0] | second[0], first[1] + second[1]
