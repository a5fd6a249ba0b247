"""Multiply X by many residuals at once, and bring back the best columns with their values."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dml.engine.lockstep.stacking import Stackable
from dml.engine.reduction import Panels
from dml.engine.view import Form
from dml.linear_model._shared.column_scores import TIE, ColumnQuery, centred, first_best
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.block import Block

# Temporaries of this many cells stay in cache.
_STRIP_CELLS = 131_072
# Below this, a sum of squares may have underflowed in float32.
_LEAST_SQUARES = 1e-22


class BestColumns(NamedTuple):
    """The answer to one query. Queries that were asked together share `columns` and `values`."""

    # For each vector, the column of highest exact score (of equals, the first), and that score.
    # They are -1 and 0 where no column scores above zero and reaches the query's floor.
    winners: Array
    scores: Array
    # Increasing column numbers: all the winners, and about `keep` others that score high on some vector.
    columns: Array
    # Of shape (len(columns), n_rows): dense, as stored, and in all rows whatever their weight.
    values: Array


class _Candidates(NamedTuple):
    columns: Array
    top_scores: Array
    values: Array


class _State(NamedTuple):
    # Of all the queries' vectors, end to end.
    winners: Array
    scores: Array
    # The winners, and the best columns beyond the blocks' quotas, in case the good ones lie together.
    overall_best: _Candidates
    # Each block's quota of its best columns. They stay in pieces, so that merges never copy them.
    block_best: tuple[_Candidates, ...]


@dataclass(frozen=True, eq=False)
class TopColumns(Stackable[BestColumns]):
    """One pass over column panels. Solvers in lockstep share one matrix multiply a block, and one `keep`.

    Products in the data's own precision only screen the columns. Those that might win are scored again in
    float64, so winners are exact. `column_search` asks for this, and handles row chunks too.
    """

    questions: tuple[ColumnQuery, ...]
    keep: int
    # The number of columns in the matrix.
    width: int

    panels = Panels.COLUMNS

    def fold(self, state: _State | None, block: Block) -> _State:
        quota = self.keep * block.columns.stop // self.width - self.keep * block.column_start // self.width
        known = np.zeros(self._edges[-1]) if state is None else state.scores
        winners, scores = np.full(len(known), -1), np.zeros(len(known))
        top_scores, ranks = np.zeros(block.shape[1]), np.zeros(block.shape[1])
        for query, part, screened in zip(self.questions, self._parts(), self._screen(block), strict=True):
            winners[part], scores[part], top_score = _best(query, block, *screened, known[part])
            np.maximum(top_scores, top_score, out=top_scores)
            # Each query's scores are divided by its own cut-off, so that all get a like part of the quota.
            np.maximum(
                ranks, top_score / (top_score[_largest(top_score, max(quota, 1))].min() or 1.0), out=ranks
            )
        block_best = _largest(ranks, quota)
        others = np.delete(np.arange(len(top_scores)), block_best)
        overall_best = others[_largest(top_scores[others], self._overall_count)]
        if state is not None and len(state.overall_best.columns) >= self._overall_count > 0:
            overall_best = overall_best[
                top_scores[overall_best] > np.sort(state.overall_best.top_scores)[-self._overall_count]
            ]
        overall_best = np.union1d(overall_best, winners[winners >= 0] - block.column_start)
        kept = [
            _Candidates(block.column_start + local, top_scores[local], _dense_columns(block, local))
            for local in (overall_best, block_best)
        ]
        found = _State(winners, scores, kept[0], (kept[1],))
        return found if state is None else self.merge(state, found)

    def merge(self, first: _State, second: _State) -> _State:
        close = np.abs(second.scores - first.scores) <= TIE * first.scores
        later = np.where(close, second.winners < first.winners, second.scores > first.scores)
        winners = np.where(later, second.winners, first.winners)
        columns, top_scores, values = map(
            np.concatenate, zip(first.overall_best, second.overall_best, strict=True)
        )
        stay = np.union1d(
            _largest(top_scores, self._overall_count), np.flatnonzero(np.isin(columns, winners))
        )
        overall_best = _Candidates(columns[stay], top_scores[stay], values[stay])
        scores = np.where(later, second.scores, first.scores)
        return _State(winners, scores, overall_best, first.block_best + second.block_best)

    def finish(self, state: _State) -> list[BestColumns]:
        pieces = state.overall_best, *state.block_best
        columns = np.unique(np.concatenate([piece.columns for piece in pieces]))
        values = np.empty((len(columns), state.overall_best.values.shape[1]), state.overall_best.values.dtype)
        for piece in pieces:
            values[np.searchsorted(columns, piece.columns)] = piece.values
        return [
            BestColumns(state.winners[part], state.scores[part], columns, values) for part in self._parts()
        ]

    def state_bytes(self, form: Form) -> int:
        return (
            2 * min(self._overall_count + self._edges[-1], self.width) * form.shape[0] * form.dtype.itemsize
        )

    def gathered_bytes(self, form: Form) -> int:
        # The candidates, the queries' vectors, and their stacked copy.
        return form.shape[0] * (min(self.keep, self.width) * form.dtype.itemsize + 8 * self._direction_count)

    def line_bytes(self, length: int, form: Form) -> float:
        converted = 0 if form.dtype.char in "fd" else 8
        copies = converted if form.density is None else 40 * form.density
        largest = max(query.direction_count for query in self.questions)
        return copies * length + 8 * self._direction_count + 40 * largest + 128

    @property
    def _overall_count(self) -> int:
        return 0 if self.keep >= self.width else min(self.keep // 8, 128)

    @property
    def _direction_count(self) -> int:
        return sum(query.direction_count + 2 for query in self.questions)

    @cached_property
    def _edges(self) -> list[int]:
        return np.cumsum([0, *(len(query.vectors) for query in self.questions)]).tolist()

    def _parts(self) -> list[slice]:
        return list(map(slice, self._edges, self._edges[1:]))

    @cached_property
    def _stacks(self) -> dict[np.dtype, tuple[Array, Array]]:
        return {}

    def _stacked(self, dtype: np.dtype) -> tuple[Array, Array]:
        """Each query's weights; and its weighted directions and its weights, all in one matrix."""
        if dtype not in self._stacks:
            weights = np.ones((len(self.questions), self.questions[0].vectors.shape[1]))
            for row, query in zip(weights, self.questions, strict=True):
                row *= 1.0 if query.weights is None else query.weights
            rows = [
                part.astype(dtype)
                for row, query in zip(weights, self.questions, strict=True)
                for part in (query.directions() * np.sqrt(row), row[None])
            ]
            self._stacks[dtype] = weights.astype(dtype), np.concatenate(rows)
        return self._stacks[dtype]

    def _screen(self, block: Block) -> Iterator[tuple[Array, Array, Array]]:
        """For each query: rough products, squared lengths, and their relative error (NaN if unknown)."""
        floating = block.floating()
        values = floating.array
        weights, stacked = self._stacked(values.dtype)
        rounding = np.finfo(values.dtype).eps * (32 + math.sqrt(block.shape[0])) + 2 * TIE
        with np.errstate(all="ignore"):
            # A matrix multiply first repacks the block, which costs more than two sweeps of it.
            products = stacked @ values if len(stacked) > 2 else np.stack([row @ values for row in stacked])
            all_raw_squares = floating.column_squares(weights)
        start = 0
        for query, row, raw_squares in zip(self.questions, weights, all_raw_squares, strict=True):
            stop = start + query.direction_count
            own, sums, start = products[start:stop], products[stop].astype(FLOAT64), stop + 1
            with np.errstate(all="ignore"):
                squares = raw_squares - query.centre * sums**2 / row.sum(dtype=FLOAT64)
                slack = rounding * raw_squares / squares
                slack[~((slack > 0) & (slack < 0.1) & (raw_squares > _LEAST_SQUARES))] = np.nan
            empty = np.flatnonzero((raw_squares == 0) & (sums == 0))
            slack[empty[~own[:, empty].any(axis=0)]] = 0.0
            yield own, squares, slack


def _best(
    query: ColumnQuery, block: Block, products: Array, squares: Array, slack: Array, known: Array
) -> tuple[Array, Array, Array]:
    """The block's winners and their scores, where they may match `known`; and each column's highest score."""
    unsure = np.isnan(slack)
    ignored = query.ignored[(query.ignored >= block.columns.start) & (query.ignored < block.columns.stop)]
    unsure[ignored - block.column_start], slack[ignored - block.column_start] = False, np.nan
    blank = np.isnan(slack)
    products[:, blank], squares[blank], slack[blank] = 0, 0, 0
    lower, lengths = query.scores(products, squares, -slack), query.lengths
    floor = np.maximum(np.maximum(known, query.floor) * (1 - TIE), np.finfo(float).tiny)
    longest = lengths.max() or 1.0
    with np.errstate(divide="ignore", over="ignore"):
        needed = np.maximum(lower.max(axis=1), floor / lengths).astype(lower.dtype)
    needed = np.maximum(needed, np.finfo(lower.dtype).tiny)[:, None]
    lower *= (lengths / longest).astype(lower.dtype)[:, None]
    top_scores = longest * np.maximum(lower.max(axis=0), 0, dtype=FLOAT64)
    unsure |= (query.scores(products, squares, slack) >= needed).any(axis=0)
    contenders = np.flatnonzero(unsure)
    if not len(contenders):
        return np.full(len(known), -1), np.zeros(len(known)), top_scores
    batches = np.array_split(contenders, -(-len(contenders) // max(_STRIP_CELLS // block.shape[0], 8)))
    exact = np.concatenate([_exact_scores(query, block, batch) for batch in batches], axis=1)
    top_scores[contenders] = exact.max(axis=0)
    best = first_best(exact)
    scores = exact[np.arange(len(best)), best]
    won = scores >= floor
    return np.where(won, block.column_start + contenders[best], -1), scores * won, top_scores


def _exact_scores(query: ColumnQuery, block: Block, local: Array) -> Array:
    columns = centred(_dense_columns(block, local), query.weights, query.centre)
    for column in local[~np.isfinite(columns.squares)][:1]:
        block.require_finite(local, query.weights)
        raise ValueError(f"Column {block.column_start + column:,} is too large to square; rescale it")
    return query.exact_scores(columns)


def _dense_columns(block: Block, local: Array) -> Array:
    return np.ascontiguousarray(block.holding(block.take(local)).dense().T)


def _largest(top_scores: Array, count: int) -> Array:
    """The increasing positions of the `count` largest."""
    if not len(top_scores):
        return np.zeros(0, np.intp)
    return np.sort(np.argpartition(-top_scores, min(count, len(top_scores) - 1))[:count])
