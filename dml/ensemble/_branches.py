"""Several views of one matrix side by side, from one read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.tasks.fusion import fuse
from dml.engine.view import Form, Reach, Transform, View
from dml.numerics.arrays import Array, Values
from dml.storage.block import Block
from dml.storage.region import join_sparse
from dml.storage.row_vectors import RowValues, RowVector

Chain = tuple[Transform, ...]

# The planner does not see inside a branch, so rows go through it in pieces of at most this size.
_PIECE_BYTES = 8_000_000


def side_by_side(X: Matrix, views: Sequence[Matrix]) -> Matrix:
    """`hstack(views)`, where each is a view of `X`. It is sparse if any of them is.

    If all begin with a product, those are summed over column tiles, so wide data needs no row panel.
    """
    own = len(X.transforms)
    heads = [view.view.split_for_tiles()[0] for view in views]
    if X.view.needs_whole_rows or not all(map(_is_dense_sum, heads)):
        return X.then(_branches(Branches, [view.view for view in views], own))
    joined = X.then(_branches(SummedBranches, heads, own))
    tails, start = [], 0
    for view, head in zip(views, heads, strict=True):
        part = _Part(start, start + head.form.shape[1], head.form.dtype)
        tails.append(View(X.source, (*joined.transforms, part, *view.transforms[len(head.transforms) :])))
        start = part.stop
    if all(len(tail.transforms) == own + 2 for tail in tails):
        return joined
    return joined.then(_branches(Branches, tails, own + 1))


def _is_dense_sum(head: View) -> bool:
    return head.needs_whole_rows and head.form.density is None


def _branches(kind: type["Branches"], views: Sequence[View], skipped: int) -> "Branches":
    forms = [view.form for view in views]
    width = sum(form.shape[1] for form in forms)
    stored = sum(form.shape[1] * (1 if form.density is None else form.density) for form in forms)
    density = None if all(form.density is None for form in forms) else stored / width
    output = Form((0, width), np.result_type(*{form.dtype for form in forms}), density)
    source_width = views[0].forms[skipped].shape[1]
    inner = (form for view in views for form in view.forms[skipped + 1 :])
    bytes_per_cell = max((form.shape[1] * form.cell_bytes for form in inner), default=0) / source_width
    return kind(tuple(chain[skipped:] for chain in fuse(views)), output, bytes_per_cell)


@dataclass(frozen=True, eq=False)
class Branches(Transform):
    """Each chain applied to the same rows. A chain reuses the start that it shares with the one before."""

    chains: tuple[Chain, ...]
    # Its number of rows is not used.
    output: Form
    # The bytes of the widest step in any chain, for each cell of the input.
    bytes_per_cell: float

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        step = max(int(_PIECE_BYTES / max(self.bytes_per_cell * block.shape[1], 1)), 1)
        rows = range(block.rows.start, block.rows.stop)
        pieces = [block.within(rows[top : top + step], None) or block for top in range(0, len(rows), step)]
        grid = [self._outputs(piece) for piece in pieces]
        values = np.block(grid) if self.output.density is None else join_sparse(grid)
        return block.holding(values.astype(self.output.dtype, copy=False), column_start=0)

    def _outputs(self, block: Block) -> list[Values]:
        outputs, stack = [], [block]
        before: Chain = ()
        for chain in self.chains:
            same = (mine is theirs for mine, theirs in zip(chain, before, strict=False))
            shared = [*same, False].index(False)
            del stack[shared + 1 :]
            for step in chain[shared:]:
                stack.append(step.apply(stack[-1]))
            outputs.append(stack[-1].array)
            before = chain
        return outputs

    def form(self, form: Form) -> Form:
        return self.output._replace(shape=(form.shape[0], self.output.shape[1]))

    @property
    def held_bytes(self) -> int:
        steps = {id(step): step for chain in self.chains for step in chain}
        return sum(step.held_bytes for step in steps.values())


class SummedBranches(Branches):
    """For chains that each end in a sum over column tiles."""

    reach = Reach.SUM

    def columns_needed(self, outputs: Array | None) -> Array | None:
        needed = []
        for chain in self.chains:
            columns = None
            for step in reversed(chain):
                columns = step.columns_needed(columns)
            if columns is None:
                return None
            needed.append(columns)
        return np.unique(np.concatenate(needed))


@dataclass(frozen=True)
class _Part(Transform):
    """One branch's columns, as a matrix of their own."""

    start: int
    stop: int
    dtype: np.dtype

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        return block.holding(block.array[:, self.start : self.stop].astype(self.dtype), column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.stop - self.start), self.dtype)


@dataclass(frozen=True, eq=False)
class Given(Transform):
    """The same rows of `values`, whatever the block holds."""

    values: RowValues

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        return block.holding(self.values[block.rows], column_start=0)

    def form(self, form: Form) -> Form:
        return Form((len(self.values), self.values.shape[1]), self.values.dtype)

    @property
    def held_bytes(self) -> int:
        return 0 if isinstance(self.values, RowVector) else self.values.nbytes
