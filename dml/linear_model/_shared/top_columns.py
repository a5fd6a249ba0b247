"""Multiply X by many residuals at once, and bring back the best columns with their values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dml.engine.lockstep.stacking import Stackable
from dml.engine.reduction import Panels
from dml.engine.view import Form
from dml.linear_model._shared.column_scores import TIE, Probe, centred, first_best
from dml.numerics.arrays import FLOAT64, Array, Values, exact_dtype
from dml.storage.block import Block

# Temporaries of this many cells stay in cache.
_STRIP_CELLS = 131_072
# Sums in float32 run over at most this many rows, so that their rounding stays small.
_SUMMED_ROWS = 512
# Below this, a sum of squares may have underflowed in float32.
_LEAST_ENERGY = 1e-22


class Found(NamedTuple):
    """The answer to one probe. Probes that were asked together share `columns` and `values`."""

    # For each vector, the column of highest exact score (of equals, the first), and that score.
    # They are -1 and 0 where no column scores above zero and reaches the probe's floor.
    winners: Array
    scores: Array
    # Increasing column numbers: all the winners, and about `keep` others that score high on some vector.
    columns: Array
    # Of shape (len(columns), n_rows): dense, as stored, and in all rows whatever their weight.
    values: Array


class _Kept(NamedTuple):
    columns: Array
    merits: Array
    values: Array


class _State(NamedTuple):
    # Of all the probes' vectors, end to end.
    winners: Array
    scores: Array
    # The winners, and the best columns beyond the blocks' shares, in case the good ones lie together.
    leaders: _Kept
    # Each block's own share of the best columns, which merges never copy.
    spread: tuple[_Kept, ...]


@dataclass(frozen=True, eq=False)
class TopColumns(Stackable[Found]):
    """One pass over column panels. Solvers in lockstep share one matrix multiply a block, and one `keep`.

    Products in the data's own precision only screen the columns. Those that might win are scored again in
    float64, so winners are exact. `column_search` asks for this, and handles row chunks too.
    """

    questions: tuple[Probe, ...]
    keep: int
    # The number of columns in the matrix.
    width: int

    panels = Panels.COLUMNS

    def fold(self, state: _State | None, block: Block) -> _State:
        share = self.keep * block.columns.stop // self.width - self.keep * block.column_start // self.width
        known = np.zeros(self._edges[-1]) if state is None else state.scores
        winners, scores = np.full(len(known), -1), np.zeros(len(known))
        merits, ranks = np.zeros(block.shape[1]), np.zeros(block.shape[1])
        for probe, part, screened in zip(self.questions, self._parts(), self._screen(block), strict=True):
            winners[part], scores[part], merit = _best(probe, block, *screened, known[part])
            np.maximum(merits, merit, out=merits)
            # Probes on different scales get like parts of the share.
            np.maximum(ranks, merit / (merit[_largest(merit, max(share, 1))].min() or 1.0), out=ranks)
        spread = _largest(ranks, share)
        others = np.delete(np.arange(len(merits)), spread)
        leaders = others[_largest(merits[others], self._leader_count)]
        if state is not None and len(state.leaders.columns) >= self._leader_count > 0:
            leaders = leaders[merits[leaders] > np.sort(state.leaders.merits)[-self._leader_count]]
        leaders = np.union1d(leaders, winners[winners >= 0] - block.column_start)
        kept = [
            _Kept(block.column_start + local, merits[local], _dense_columns(block, local))
            for local in (leaders, spread)
        ]
        found = _State(winners, scores, kept[0], (kept[1],))
        return found if state is None else self.merge(state, found)

    def merge(self, first: _State, second: _State) -> _State:
        close = np.abs(second.scores - first.scores) <= TIE * first.scores
        later = np.where(close, second.winners < first.winners, second.scores > first.scores)
        winners = np.where(later, second.winners, first.winners)
        columns, merits, values = map(np.concatenate, zip(first.leaders, second.leaders, strict=True))
        stay = np.union1d(_largest(merits, self._leader_count), np.flatnonzero(np.isin(columns, winners)))
        leaders = _Kept(columns[stay], merits[stay], values[stay])
        scores = np.where(later, second.scores, first.scores)
        return _State(winners, scores, leaders, first.spread + second.spread)

    def finish(self, state: _State) -> list[Found]:
        pieces = state.leaders, *state.spread
        columns = np.unique(np.concatenate([piece.columns for piece in pieces]))
        values = np.empty((len(columns), state.leaders.values.shape[1]), state.leaders.values.dtype)
        for piece in pieces:
            values[np.searchsorted(columns, piece.columns)] = piece.values
        return [Found(state.winners[part], state.scores[part], columns, values) for part in self._parts()]

    def state_bytes(self, form: Form) -> int:
        return 2 * min(self._leader_count + self._edges[-1], self.width) * form.shape[0] * form.dtype.itemsize

    def gathered_bytes(self, form: Form) -> int:
        # With the probes' vectors, and their stacked copy.
        return form.shape[0] * (min(self.keep, self.width) * form.dtype.itemsize + 8 * self._direction_count)

    def line_bytes(self, length: int, form: Form) -> float:
        converted = 0 if form.dtype.char in "fd" else 8
        copies = converted if form.density is None else 40 * form.density
        largest = max(probe.direction_count for probe in self.questions)
        return copies * length + 8 * self._direction_count + 40 * largest + 128

    @property
    def _leader_count(self) -> int:
        return 0 if self.keep >= self.width else min(self.keep // 8, 128)

    @property
    def _direction_count(self) -> int:
        return sum(probe.direction_count + 2 for probe in self.questions)

    @cached_property
    def _edges(self) -> list[int]:
        return np.cumsum([0, *(len(probe.vectors) for probe in self.questions)]).tolist()

    def _parts(self) -> list[slice]:
        return list(map(slice, self._edges, self._edges[1:]))

    @cached_property
    def _stacks(self) -> dict[np.dtype, tuple[Array, Array]]:
        return {}

    def _stacked(self, dtype: np.dtype) -> tuple[Array, Array]:
        """Each probe's weights; and its weighted directions and its weights, all in one matrix."""
        if dtype not in self._stacks:
            weights = np.ones((len(self.questions), self.questions[0].vectors.shape[1]))
            for row, probe in zip(weights, self.questions, strict=True):
                row *= 1.0 if probe.weights is None else probe.weights
            rows = [
                part.astype(dtype)
                for row, probe in zip(weights, self.questions, strict=True)
                for part in (probe.directions() * np.sqrt(row), row[None])
            ]
            self._stacks[dtype] = weights.astype(dtype), np.concatenate(rows)
        return self._stacks[dtype]

    def _screen(self, block: Block) -> Iterator[tuple[Array, Array, Array]]:
        """For each probe: rough products, squared lengths, and their relative error (NaN if unknown)."""
        values = _floating(block)
        weights, stacked = self._stacked(values.dtype)
        rounding = np.finfo(values.dtype).eps * (32 + math.sqrt(block.shape[0])) + 2 * TIE
        with np.errstate(all="ignore"):
            # A matrix multiply first repacks the block, which costs more than two sweeps of it.
            products = stacked @ values if len(stacked) > 2 else np.stack([row @ values for row in stacked])
            energies = _weighted_squares(weights, values)
        start = 0
        for probe, row, energy in zip(self.questions, weights, energies, strict=True):
            stop = start + probe.direction_count
            own, sums, start = products[start:stop], products[stop].astype(FLOAT64), stop + 1
            with np.errstate(all="ignore"):
                squares = energy - probe.centre * sums**2 / row.sum(dtype=FLOAT64)
                slack = rounding * energy / squares
                slack[~((slack > 0) & (slack < 0.1) & (energy > _LEAST_ENERGY))] = np.nan
            empty = np.flatnonzero((energy == 0) & (sums == 0))
            slack[empty[~own[:, empty].any(axis=0)]] = 0.0
            yield own, squares, slack


def _best(
    probe: Probe, block: Block, products: Array, squares: Array, slack: Array, known: Array
) -> tuple[Array, Array, Array]:
    """The block's winners and their scores, where they may match `known`; and each column's highest score."""
    unsure = np.isnan(slack)
    ignored = probe.ignored[(probe.ignored >= block.columns.start) & (probe.ignored < block.columns.stop)]
    unsure[ignored - block.column_start], slack[ignored - block.column_start] = False, np.nan
    blank = np.isnan(slack)
    products[:, blank], squares[blank], slack[blank] = 0, 0, 0
    lower, lengths = probe.scores(products, squares, -slack), probe.lengths
    floor = np.maximum(np.maximum(known, probe.floor) * (1 - TIE), np.finfo(float).tiny)
    longest = lengths.max() or 1.0
    with np.errstate(divide="ignore", over="ignore"):
        needed = np.maximum(lower.max(axis=1), floor / lengths).astype(lower.dtype)
    needed = np.maximum(needed, np.finfo(lower.dtype).tiny)[:, None]
    lower *= (lengths / longest).astype(lower.dtype)[:, None]
    merits = longest * np.maximum(lower.max(axis=0), 0, dtype=FLOAT64)
    unsure |= (probe.scores(products, squares, slack) >= needed).any(axis=0)
    contenders = np.flatnonzero(unsure)
    if not len(contenders):
        return np.full(len(known), -1), np.zeros(len(known)), merits
    batches = np.array_split(contenders, -(-len(contenders) // max(_STRIP_CELLS // block.shape[0], 8)))
    exact = np.concatenate([_exact_scores(probe, block, batch) for batch in batches], axis=1)
    merits[contenders] = exact.max(axis=0)
    best = first_best(exact)
    scores = exact[np.arange(len(best)), best]
    won = scores >= floor
    return np.where(won, block.column_start + contenders[best], -1), scores * won, merits


def _exact_scores(probe: Probe, block: Block, local: Array) -> Array:
    columns = centred(_dense_columns(block, local), probe.weights, probe.centre)
    for column in local[~np.isfinite(columns.squares)][:1]:
        block.require_finite(local, probe.weights)
        raise ValueError(f"Column {block.column_start + column:,} is too large to square; rescale it")
    return probe.exact_scores(columns)


def _dense_columns(block: Block, local: Array) -> Array:
    return np.ascontiguousarray(block.holding(block.take(local)).dense().T)


def _floating(block: Block) -> Values:
    """The values in a type and layout that BLAS takes, copied only if need be."""
    values = block.values
    if scipy.sparse.issparse(values):
        return values.astype(FLOAT64, copy=False)
    if values.dtype.char in "fd" and values.itemsize in values.strides and min(values.strides) > 0:
        return values
    copy = block.workspace.array("contiguous", values.shape, exact_dtype(values.dtype))
    copy[...] = values
    return copy


def _weighted_squares(weights: Array, values: Values) -> Array:
    """`weights @ values**2` in float64."""
    if scipy.sparse.issparse(values):
        return weights @ values.power(2)
    totals = np.zeros((len(weights), values.shape[1]))
    if (weights == 1).all():
        for top in range(0, len(values), _SUMMED_ROWS):
            strip = values[top : top + _SUMMED_ROWS]
            totals += np.einsum("ij,ij->j", strip, strip)
        return totals
    width = 4096 if values.strides[1] <= values.strides[0] else max(_STRIP_CELLS // len(values), 1)
    height = _STRIP_CELLS // min(width, values.shape[1])
    for left in range(0, values.shape[1], width):
        for top in range(0, len(values), height):
            strip = np.square(values[top : top + height, left : left + width])
            totals[:, left : left + width] += weights[:, top : top + height] @ strip
    return totals


def _largest(merits: Array, count: int) -> Array:
    """The increasing positions of the `count` largest."""
    if not len(merits):
        return np.zeros(0, np.intp)
    return np.sort(np.argpartition(-merits, min(count, len(merits) - 1))[:count])
