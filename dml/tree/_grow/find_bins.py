"""One pass that finds every column's bins: from the spans of all its values, and a sample of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.sample import Sample
from dml.engine.view import Form
from dml.numerics.arrays import Array, exact_dtype
from dml.numerics.hashing import random_uniform
from dml.numerics.intrinsics import read_only
from dml.storage.block import Block
from dml.tree._grow.tree_inputs import dense_pieces, refuse_infinity
from dml.tree._kernels.bins import MISSING, Bins
from dml.tree._kernels.edges import choose_bins
from dml.tree._kernels.spans import SLOTS, Spans

_SAMPLED_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**24, 2048, 16384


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

    @property
    def _sample_size(self) -> int:
        return int(np.clip(_SAMPLED_CELLS // self.form.shape[1], _FEWEST_ROWS, _MOST_ROWS))

    @cached_property
    def _sampled(self) -> Array:
        """A stratified sample: one row from each equal part of the total weight.

        Whole weights with a small total give each row as often as its weight, as if it had been repeated.
        """
        height, size = self.form.shape[0], self._sample_size
        weights = self.rows.weights(slice(0, height))
        total = height if weights is None else weights.sum()
        if weights is None or (weights == np.rint(weights)).all():
            size = int(min(size, total))
        else:
            size = min(size, 4 * int(np.count_nonzero(weights)))
        places = (np.arange(size) + 0.999 * random_uniform(0, np.arange(size))) * (total / size)
        return (
            places.astype(np.int64) if weights is None else np.cumsum(weights).searchsorted(places, "right")
        )

    def __getstate__(self) -> dict[str, Any]:
        # Found once here, rather than on every worker.
        return vars(self) | {"_sampled": self._sampled}

    def fold(self, state: Any, block: Block) -> Any:
        return self._note(state or self._nothing_seen(self.form.shape[1]), block, block.column_start)

    def _nothing_seen(self, columns: int) -> _Seen:
        return _Seen(Spans.empty(columns, exact_dtype(self.form.dtype)), [])

    def _note(self, seen: _Seen, block: Block, first_column: int) -> _Seen:
        weights = self.rows.weights(block.rows)
        for span, values in dense_pieces(block):
            top = block.row_start + span.start
            first, stop = np.searchsorted(self._sampled, (top, top + len(values)))
            seen.pieces.append((first, first_column, values[self._sampled[first:stop] - top]))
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
        sampled = np.empty((len(state.spans.counts), len(self._sampled)), exact_dtype(self.form.dtype))
        for top, left, values in state.pieces:
            sampled[left : left + values.shape[1], top : top + len(values)] = values.T
        return choose_bins(sampled, state.spans)

    def state_bytes(self, form: Form) -> int:
        return 2 * SLOTS * form.shape[1] * exact_dtype(form.dtype).itemsize

    def gathered_bytes(self, form: Form) -> int:
        rows = min(self._sample_size, 4 * form.shape[0])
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
