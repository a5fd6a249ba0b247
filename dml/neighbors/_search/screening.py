"""Brute-force search that rules out most rows by a matrix product, and measures only the others.

With `a` a query and `b` a row, both less a centre, their squared distance is

    |a - b|² = |a|² - 2 [a, 1] @ [b, -|b|² / 2]

Taken along a few orthonormal axes, and less a bound on all rounding, this is a cheap lower bound. A row whose
bound exceeds the query's k-th distance so far is skipped, so the search stays exact. For dense rows, trials
choose between float32, float64 and rough principal axes. Sparse rows use float64 and all columns.

It is used wherever `nearest.py` builds no k-d tree. It reads the rows once, in tiles of `buffer_bytes`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dml.engine import settings
from dml.neighbors._search.shortlists import Shortlists, admit, enqueue
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values, exact_dtype
from dml.numerics.distances import (
    FLOAT32_RANGE,
    FlatRows,
    dense_distance,
    flat_pair,
    sparse_distance,
    sparse_products,
    squared_lengths,
)
from dml.numerics.jit import kernel

# The queries and the rows of one product, which stays in cache until it is scanned.
_TILE = 512, 1024
_SPARSE_TILE = 32, 4096
TILE_CELLS = 1 << 21
# Scores are compared this many at a time.
_RUN = 64
# Leading axes are found from this many queries, if the search has this many pairs.
_QUERIES_FOR_AXES, _PAIRS_FOR_AXES = 768, 10_000_000
_MOST_AXES = 192
ROUTES = ("tree", "screening", "projected screening")
# The queries and the rows on which projections are compared, and the most tiles between comparisons.
_TRIAL, _TILES_A_TRIAL = (64, 256), 32


class _Projection(NamedTuple):
    """The type of the product, and the axes that it is taken along; None means all columns."""

    dtype: np.dtype
    axes: Array | None = None

    def project(self, rows: Array, centre: Array, out: Array | None = None) -> tuple[Array, Array]:
        """The projected rows with a last column of ones, and their squared lengths less a rounding bound."""
        count, width = rows.shape
        seen = width if self.axes is None else self.axes.shape[1]
        out = np.empty((count, seen + 1), self.dtype) if out is None else out[:count]
        centred = out[:, :-1] if self.axes is None else np.empty(rows.shape, self.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            np.subtract(rows, centre, out=centred, dtype=np.result_type(rows, centre, self.dtype))
            lengths = whole = np.vecdot(centred, centred).astype(FLOAT64)
            if self.axes is not None:
                np.matmul(centred, self.axes, out=out[:, :-1])
                lengths, whole = np.vecdot(out[:, :-1], out[:, :-1]), (1 + np.sqrt(seen)) * whole
        out[:, -1] = 1
        return out, _lowered(lengths, whole, width, self.dtype)

    def cost(self, width: int, queries: int, measured: float) -> float:
        """For each pair, in float32 multiplications, if that share of the pairs must be measured."""
        product = width if self.axes is None else self.axes.shape[1] * (1 + width / queries)
        return (product + 10) * self.dtype.itemsize / 4 + measured * (7 * width + 1000)


class DenseScreen:
    """Dense queries, to be compared with `total` rows. It keeps to the projection that costs least."""

    def __init__(self, best: Shortlists, queries: Array, total: int) -> None:
        self._best, self._queries = best, np.ascontiguousarray(queries, exact_dtype(queries.dtype))
        sample = self._queries[:: -(-len(queries) // _QUERIES_FOR_AXES)]
        self._centre = sample.mean(axis=0, dtype=FLOAT64).astype(sample.dtype)
        self._projections, self._tiles, self._too_many_passed = (
            [_Projection(FLOAT32), _Projection(FLOAT64)],
            0,
            False,
        )
        self._step = int(np.clip(min(TILE_CELLS // queries.shape[1], total or _TILE[1]), _RUN, _TILE[1]))
        self._scores = np.empty(min(len(queries), _TILE[0]) * self._step)
        self._use(self._projections[0])
        forced = settings.forced_route("neighbors", ROUTES)
        projects = (
            len(queries) * total >= _PAIRS_FOR_AXES if forced is None else forced == "projected screening"
        )
        if self._projection.dtype == FLOAT32 and projects:
            self._projections += _leading_projections(sample - self._centre)

    def improve(self, rows: Array, places: Array, first: int) -> None:
        """Offer `rows[places]`, which have the numbers `first + places`."""
        flat, (count, width) = flat_pair(self._queries, rows), self._queries.shape
        lists = self._best, self._best.batch()
        for tile in slices(len(places), self._step):
            taken = rows.take(places[tile], axis=0)
            due = self._tiles.bit_count() == 1 or self._tiles % _TILES_A_TRIAL == _TILES_A_TRIAL - 1
            # From float32 with no axes to try, a change pays only if too many rows pass the screen.
            due &= len(self._projections) > 2 or self._projection.dtype == FLOAT64
            if (due or self._too_many_passed) and count > _TRIAL[0] and len(taken) >= _TRIAL[1]:
                self._use(min(self._projections, key=lambda projection: self._trial_cost(projection, taken)))
            right, measured = self._right(taken), 0
            for part in slices(count, _TILE[0]):
                left = self._left[part]
                scores = self._scores.view(right.dtype)[: len(left) * len(right)].reshape(len(left), -1)
                np.matmul(left, right.T, out=scores)
                measured += _scan(scores, self._floors, part.start, places[tile], first, *flat, *lists)
            self._tiles, share = self._tiles + 1, measured / (count * len(right))
            self._too_many_passed = self._projection.cost(width, count, share) > self._projections[1].cost(
                width, count, 0
            )

    def _use(self, projection: _Projection) -> None:
        if projection is not getattr(self, "_projection", None):
            self._projection, (self._left, self._floors) = (
                projection,
                projection.project(self._queries, self._centre),
            )
            self._buffer = np.empty((self._step, self._left.shape[1]), projection.dtype)
            self._is_in_range(self._floors)

    def _right(self, rows: Array) -> Array:
        right, lengths = self._projection.project(rows, self._centre, self._buffer)
        if not self._is_in_range(lengths):
            return self._right(rows)
        right[:, -1] = lengths / -2
        return right

    def _is_in_range(self, lengths: Array) -> bool:
        """If float32 would overflow, give it up for good."""
        longest = np.abs(lengths).max()
        if self._projection.dtype == FLOAT64 or longest < FLOAT32_RANGE[1]:
            require_squares(longest)
            return True
        self._projections = [self._projections[1]] * 2
        self._use(self._projections[0])
        return False

    def _trial_cost(self, projection: _Projection, rows: Array) -> float:
        some = slice(None, None, len(self._queries) // _TRIAL[0])
        left, floors = projection.project(self._queries[some], self._centre)
        right, lengths = projection.project(rows[: _TRIAL[1]], self._centre)
        with np.errstate(over="ignore", invalid="ignore"):
            right[:, -1] = lengths / -2
            out = left @ right.T < ((floors - self._best.squares[some, -1]) / 2)[:, None]
        return projection.cost(rows.shape[1], len(self._queries), 1 - np.count_nonzero(out) / out.size)


def _leading_projections(sample: Array) -> list[_Projection]:
    """Any orthonormal axes give a bound. Rough principal axes give a good one."""
    most = min(sample.shape[1] // 2, len(sample) // 2, _MOST_AXES)
    if most < 8:
        return []
    sample = sample / (np.abs(sample).max() or 1.0)
    # Between two sets of rows, the mean squared product is the sum of the squared variances along the axes.
    few = sample[: _TRIAL[1]]
    if np.vecdot(few, few).mean() ** 2 > 1.5 * most * np.square(few[::2] @ few[1::2].T).mean():
        return []  # The variance lies along too many axes for a few to give a good bound.
    basis = np.linalg.qr((sample.T @ (sample @ (sample.T @ sample[:, :most]))).astype(FLOAT64))[0]
    scores = sample @ basis
    axes = (basis @ np.linalg.eigh(scores.T @ scores)[1][:, ::-1]).astype(FLOAT32)
    counts = (round(most * 1.5**-power) for power in range(8))
    return [_Projection(FLOAT32, axes[:, :count].copy()) for count in counts if count >= 6]


def screen_sparse(best: Shortlists, queries: Values, rows: Values, places: Array, first: int) -> None:
    """`DenseScreen.improve` for CSR queries and rows: in float64, about the origin."""
    flat, width, lengths = flat_pair(queries, rows), rows.shape[1], squared_lengths(queries)
    floors, buffer = _lowered(lengths, lengths, width, FLOAT64), np.empty(_SPARSE_TILE[0] * _SPARSE_TILE[1])
    for tile in slices(len(places), _SPARSE_TILE[1]):
        taken = rows[places[tile]]
        by_column, others = flat_pair(taken.T, queries[:0])[0], squared_lengths(taken)
        require_squares(max(lengths.max(), others.max()))
        halves = _lowered(others, others, width, FLOAT64) / -2
        for part in slices(len(floors), _SPARSE_TILE[0]):
            scores = buffer[: len(floors[part]) * len(halves)].reshape(-1, len(halves))
            sparse_products(flat[0], part.start, by_column, halves, scores)
            _scan(scores, floors, part.start, places[tile], first, *flat, best, best.batch())


def buffer_bytes(queries: int, rows: int, width: int, sparse: bool) -> int:
    """The memory of the tiles in which those queries and rows are compared."""
    tile = _SPARSE_TILE if sparse else _TILE
    rows = min(rows, tile[1])
    return 8 * min(queries, tile[0]) * rows + 16 * (width if sparse else min(rows * width, TILE_CELLS))


def slices(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))


def require_squares(largest: float) -> None:
    if not largest < 1e306:
        raise ValueError("The values are too large to square; rescale them")


def _lowered(lengths: Array, sizes: Array, width: int, dtype: np.dtype) -> Array:
    """`lengths` less each row's share of the worst rounding in the centring, lengths and product."""
    precision = np.finfo(dtype)
    with np.errstate(invalid="ignore"):
        return lengths - 2 * (width + 8) * (float(precision.eps) * sizes + float(precision.tiny))


@kernel
def _scan(
    scores: Array,
    floors: Array,
    top: int,
    places: Array,
    first: int,
    queries: FlatRows,
    rows: FlatRows,
    best: Shortlists,
    batch: Shortlists,
) -> int:
    """Measure and list each row that its score does not rule out. Returns how many there were."""
    measured, count, last = 0, scores.shape[1], best.squares.shape[1] - 1
    for i in range(len(scores)):
        line, limit, floor, queued = scores[i], best.squares[top + i, last], floors[top + i], 0
        least = scores.dtype.type((floor - limit) / 2)
        for start in range(0, count, _RUN):
            if start + _RUN <= count:
                hits = np.int32(0)
                for j in range(_RUN):
                    hits = np.int32(hits + (line[np.uint64(start + j)] >= least))
                if not hits:
                    continue
            for j in range(np.uint64(start), np.uint64(min(start + _RUN, count))):
                if line[j] >= least:
                    measured += 1
                    if len(rows.starts):
                        square = sparse_distance(queries, top + i, rows, places[j])
                    else:
                        square = dense_distance(queries.values, top + i, rows.values, places[j], rows.width)
                    if square <= limit:
                        enqueue(batch, queued, square, first + places[j])
                        queued += 1
                        if queued == len(batch.squares):
                            admit(best, top + i, batch, queued)
                            limit, queued = best.squares[top + i, last], 0
                            least = scores.dtype.type((floor - limit) / 2)
        if queued:
            admit(best, top + i, batch, queued)
    return measured
