"""Gather a view's values into one array."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from dml.engine.reduction import Reduction
from dml.engine.view import Form
from dml.numerics.arrays import Values
from dml.storage.block import Block
from dml.storage.mosaic import join_sparse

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
            state[place] = block.values.copy()
        return state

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
