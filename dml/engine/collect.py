"""Gather a view's values into one array."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from dml.engine.reduction import Reduction
from dml.engine.view import Form, View
from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.memory import MemorySource
from dml.storage.region import join_sparse

Pieces = dict[tuple[int, int], Values]


@dataclass(frozen=True)
class Collect(Reduction[Values]):
    """The values themselves, as a dense array or a CSR array. Terms at the same place add up."""

    # What is gathered, when that is less than the whole view or is not working memory.
    nbytes: int | None = None

    takes_terms = True

    def fold(self, state: Pieces | None, block: Block) -> Pieces:
        state = {} if state is None else state
        place = block.row_start, block.column_start
        if place in state:
            state[place] += block.values
        else:
            state[place] = self._kept(block.values)
        return state

    def _kept(self, values: Values) -> Values:
        return values.copy()

    def merge(self, first: Pieces, second: Pieces) -> Pieces:
        return first | second | {place: first[place] + second[place] for place in first.keys() & second}

    def finish(self, state: Pieces) -> Values:
        tops, lefts = (sorted({place[axis] for place in state}) for axis in (0, 1))
        pieces = [[state[top, left] for left in lefts] for top in tops]
        if len(state) == 1:
            return pieces[0][0]
        return join_sparse(pieces) if any(map(scipy.sparse.issparse, state.values())) else np.block(pieces)

    def gathered_bytes(self, form: Form) -> int:
        return form.nbytes if self.nbytes is None else self.nbytes

    def line_bytes(self, length: int, form: Form) -> float:
        return 0


@dataclass(frozen=True, eq=False)
class Fill(Reduction[Array]):
    """Write dense values straight into `out`, which starts at row `top` and column `left` of the view.

    Every task must run in the process that holds `out`.
    """

    out: Array
    top: int = 0
    left: int = 0

    def room(self, rows: slice) -> Array:
        return self.out[rows.start - self.top : rows.stop - self.top]

    def fold(self, state: Array | None, block: Block) -> Array:
        first = block.column_start - self.left
        # NumPy skips the copy if the values were made in their room.
        self.room(block.rows)[:, first : first + block.shape[1]] = block.dense()
        return self.out

    def merge(self, first: Array, second: Array) -> Array:
        return self.out

    def line_bytes(self, length: int, form: Form) -> float:
        return 0


@dataclass(frozen=True)
class _CollectLasting(Collect):
    """For sparse blocks that stay valid after their fold, so that joining them is the only copy."""

    def _kept(self, values: Values) -> Values:
        return values if scipy.sparse.issparse(values) else values.copy()

    def finish(self, state: Pieces) -> Values:
        return super().finish(state).copy() if len(state) == 1 else super().finish(state)


def collector(view: View) -> Reduction:
    """The reduction that gathers `view` with the fewest copies. Its result is not working memory."""
    source = view.source
    if not isinstance(source, MemorySource):
        return Collect(0)
    if view.form.density is not None:
        return _CollectLasting(0)
    by_columns = source.shape[1] > source.shape[0] if source.density is None else len(source.edges[1]) > 2
    if by_columns and view.needs_whole_rows and not view.split_for_tiles()[1]:
        # The terms of a product over column panels must be added in a fixed order.
        return Collect(0)
    return Fill(np.empty(view.form.shape, view.form.dtype))
