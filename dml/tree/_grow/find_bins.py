"""One pass that finds every column's bins: from the spans of all its values, and a sample of rows."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.reduction import Panels, Reduction
from dml.engine.sample import AllRows, Sample, weights_in
from dml.engine.view import Form
from dml.numerics.arrays import Array, exact_dtype
from dml.numerics.hashing import random_uniform
from dml.numerics.intrinsics import read_only
from dml.storage.block import Block
from dml.tree._grow.row_state import ROWS_TOGETHER, summed
from dml.tree._grow.tree_inputs import dense_pieces, refuse_infinity
from dml.tree._kernels.bins import MISSING, Bins
from dml.tree._kernels.edges import choose_bins
from dml.tree._kernels.spans import SLOTS, Spans

_SAMPLED_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**24, 2048, 16384


def _sample_size(form: Form) -> int:
    return int(np.clip(_SAMPLED_CELLS // form.shape[1], _FEWEST_ROWS, _MOST_ROWS))


def sampled_rows(X: Matrix, sample: Sample) -> Array:
    """A stratified sample: one row from each equal part of the total weight. `X` is not read.

    Whole weights with a small total give each row as often as its weight, as if it had been repeated.
    """
    size = _sample_size(X.form)
    if isinstance(sample, AllRows):
        return _places(min(size, X.shape[0]), X.shape[0]).astype(np.int64)
    totals, counts, are_whole = np.array(summed(X, _piece_weights, sample)).T
    edges = np.append(0, totals.cumsum())
    size = int(min(size, edges[-1] if are_whole.all() else 4 * counts.sum()))
    return np.concatenate(summed(X, _rows_at, sample, edges, _places(size, edges[-1])))


def _places(size: int, total: float) -> Array:
    return (np.arange(size) + 0.999 * random_uniform(0, np.arange(size))) * (total / size)


def _piece_weights(rows: slice, sample: Sample) -> list[tuple[float, int, bool]]:
    weights = weights_in(rows, sample)
    # Added in the order of `_rows_at`, so that each place lies before the end of its piece.
    return [(weights.cumsum()[-1], int(np.count_nonzero(weights)), np.array_equal(weights, np.rint(weights)))]


def _rows_at(rows: slice, sample: Sample, edges: Array, places: Array) -> list[Array]:
    """The rows in which the running weight passes `places`. `edges` has its value where each slice starts."""
    before, after = edges[rows.start // ROWS_TOGETHER :][:2]
    own = places[slice(*places.searchsorted([before, after]))]
    return [rows.start + (before + weights_in(rows, sample).cumsum()).searchsorted(own, "right")]


class _Seen(NamedTuple):
    spans: Spans
    # The first position among the sampled rows, the first column, and the values from there on.
    pieces: list[tuple[int, int, Array]]


@dataclass(frozen=True)
class FindBins(Reduction[Bins]):
    """From any tiles. Rows are sampled by global number, so the bins do not depend on the chunking."""

    # Not named `sample`: the bins of two sets of rows do not merge into those of both.
    rows: Sample
    form: Form
    # As `sampled_rows` gives them. They follow from `rows`, so equal requests are still answered once.
    sampled: Array = field(compare=False)

    def fold(self, state: Any, block: Block) -> Any:
        return self._note(state or self._nothing_seen(self.form.shape[1]), block, block.column_start)

    def _nothing_seen(self, columns: int) -> _Seen:
        return _Seen(Spans.empty(columns, exact_dtype(self.form.dtype)), [])

    def _note(self, seen: _Seen, block: Block, first_column: int) -> _Seen:
        weights = self.rows.weights(block.rows)
        for span, values in dense_pieces(block):
            top = block.row_start + span.start
            first, stop = np.searchsorted(self.sampled, (top, top + len(values)))
            seen.pieces.append((first, first_column, values[self.sampled[first:stop] - top]))
            rows: Any = range(top, top + len(values))
            if weights is not None and not weights[span].all():
                kept = np.flatnonzero(weights[span])
                values, rows = read_only(values[kept]), top + kept
            if not seen.spans.note(values, first_column):
                refuse_infinity(values, rows, block.column_start)
        return seen

    def merge(self, first: Any, second: Any) -> Any:
        return _Seen(first.spans.merged(second.spans), first.pieces + second.pieces)

    def finish(self, state: Any) -> Bins:
        sampled = np.empty((len(state.spans.counts), len(self.sampled)), exact_dtype(self.form.dtype))
        for top, left, values in state.pieces:
            sampled[left : left + values.shape[1], top : top + len(values)] = values.T
        return choose_bins(sampled, state.spans)

    def state_bytes(self, form: Form) -> int:
        return 2 * SLOTS * form.shape[1] * exact_dtype(form.dtype).itemsize

    def gathered_bytes(self, form: Form) -> int:
        rows = min(_sample_size(self.form), 4 * form.shape[0])
        return (rows + 2 * SLOTS) * form.shape[1] * exact_dtype(form.dtype).itemsize

    def line_bytes(self, length: int, form: Form) -> float:
        return 8 + length * form.cell_bytes


@dataclass(frozen=True)
class FindBinsByColumns(FindBins):
    """The same bins, found panel by panel, for columns too many to keep track of together."""

    panels = Panels.COLUMNS

    def fold(self, state: Any, block: Block) -> dict[int, Bins]:
        seen = self._note(self._nothing_seen(block.shape[1]), block, 0)
        return (state or {}) | {block.column_start: super().finish(seen)}

    def merge(self, first: dict[int, Bins], second: dict[int, Bins]) -> dict[int, Bins]:
        return first | second

    def finish(self, state: dict[int, Bins]) -> Bins:
        return Bins.joined([state[start] for start in sorted(state)])

    def state_bytes(self, form: Form) -> int:
        return 0

    def gathered_bytes(self, form: Form) -> int:
        return bins_bytes(form)

    def line_bytes(self, length: int, form: Form) -> float:
        column = form._replace(shape=(length, 1))
        return super().state_bytes(column) + 2 * super().gathered_bytes(column) + length * form.cell_bytes


def bins_bytes(form: Form) -> int:
    """The most that the bins of a matrix take."""
    stored = form.shape[0] if form.density is None else 1 + form.density * form.shape[0]
    return int(form.shape[1] * (9 + min(MISSING, stored) * exact_dtype(form.dtype).itemsize))
