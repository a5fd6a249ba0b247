"""Exact k-nearest-neighbour search among rows in memory.

For each query `q` it finds the `k` rows `x_i` with the least `(|q - x_i|², i)`: the squared Euclidean
distance, and then the row number. Cosine distance is reduced to this by `on_sphere`.

A k-d tree is chosen for 600 or more dense rows of at most 32 columns, if they have at most 4 columns or there
are over `300 * 2**d` of them, where `d` is the width or an estimate of the intrinsic dimension. Other rows
are screened by matrix products. Either route only proposes candidates, which are then measured from their
differences in float64, so the answer depends neither on the route nor on how the rows are cut.

The lists take 16 bytes for each query and neighbour. `nearest_rows.py` searches rows that are on disk.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy.sparse

from dml.engine import settings
from dml.neighbors._search.kd_tree import KDTree
from dml.neighbors._search.screening import (
    ROUTES,
    TILE_CELLS,
    DenseScreen,
    require_squares,
    screen_sparse,
    slices,
)
from dml.neighbors._search.shortlists import VACANT, Shortlists
from dml.numerics.arrays import FLOAT64, Array, Values, as_dense, row_major
from dml.numerics.distances import squared_lengths
from dml.numerics.row_norms import NORMS, normalise_rows

# No tree is tried on more columns.
TREE_COLUMNS = 32
# A tree beats products from about this many rows for each of the 2 ** dimension cells around a query.
_ROWS_A_CELL = 300
_PROBES, _PROBED_ROWS = 32, 32_768
# Lists from this length are capped as they fill, if there are enough of them to repay the rounds.
_LONG_LIST, _MANY_LISTS = 32, 128


class RowSearch:
    """Finite reference rows, dense or sparse. Reuse it, to build its tree once. Threads may share it.

    Only the rows at `places` (default: all) are searched. They are numbered from `first`.
    """

    def __init__(self, reference: Values, places: Array | None = None, first: int = 0) -> None:
        self.sparse = scipy.sparse.issparse(reference)
        self.rows = row_major(reference)
        self.places, self.first = np.arange(reference.shape[0]) if places is None else places, first
        forced = settings.forced_route("neighbors", ROUTES)
        by_tree = self._suits_tree() if forced is None else forced == "tree" and not self.sparse
        self.tree = KDTree(self.rows[self.places], first + self.places) if by_tree else None

    def nearest(self, queries: Values, k: int) -> tuple[Array, Array]:
        """Euclidean distances in float64 and row numbers, both (n_queries, k), the nearest first."""
        if not 1 <= k <= len(self.places):
            raise ValueError(f"Cannot find {k} neighbours among {len(self.places):,} rows")
        best = Shortlists.empty(queries.shape[0], k)
        if queries.shape[0]:
            Queries(best, queries, len(self.places)).scan_all([self])
        return np.sqrt(best.squares), best.numbers

    @cached_property
    def shuffled(self) -> Array:
        """`places` in random order. In sorted data each row could displace the last from a list."""
        return np.random.default_rng(0).permutation(self.places)

    def _suits_tree(self) -> bool:
        count, width = len(self.places), self.rows.shape[1]
        if self.sparse or width > TREE_COLUMNS or count < 2 * _ROWS_A_CELL:
            return False
        if width <= 4 or count > _ROWS_A_CELL * 2**width:
            return True
        # The rows may lie near a surface, whose dimension shows in how fast distance grows with rank.
        best, probes = Shortlists.empty(_PROBES, 16), self.rows[self.shuffled[:_PROBES]]
        DenseScreen(best, probes, 0).improve(self.rows, self.shuffled[_PROBES:_PROBED_ROWS], 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            dimension = 2 / np.log(best.squares[:, -1:] / best.squares[:, :-1]).mean()
        # A tree's cuts follow the columns, not the surface, so the dimension counts for more.
        return bool(0 < 1.3 * dimension < np.log2(count / _ROWS_A_CELL))


class Queries:
    """One or more finite queries, compared with `total` rows part by part. `best` keeps the nearest."""

    def __init__(self, best: Shortlists, queries: Values, total: int) -> None:
        self._best, self._total, self._sparse = best, total, scipy.sparse.issparse(queries)
        self._queries = scipy.sparse.csr_array(queries) if self._sparse else queries

    def scan_all(self, searches: Sequence[RowSearch]) -> None:
        """`scan` each of the searches, which together hold all the rows.

        Most rows that enter a long list are pushed out again. So the rows come in random shares, and each
        share caps the distance that the last neighbour is likely to have. A list left short starts again.
        """
        best, again = self._best, self
        count, k = best.squares.shape
        worth_capping = k >= _LONG_LIST and count >= _MANY_LISTS
        if worth_capping and all(each.tree is None and each.sparse >= self._sparse for each in searches):
            rounds = (self._total // max(64, 16 * len(searches))).bit_length() or 1
            for start, stop in pairwise([0.0, *0.5 ** np.arange(rounds)[::-1]]):
                for search in searches:
                    self.scan(search, slice(int(start * len(search.places)), int(stop * len(search.places))))
                best.cap(_likely_rank(stop * k))
            short = np.flatnonzero(best.numbers[:, -1] == VACANT)
            if not len(short):
                return
            again = Queries(Shortlists.empty(len(short), k), self._queries[short], self._total)
        for search in searches:
            again.scan(search)
        if again is not self:
            best.squares[short], best.numbers[short] = again._best

    def scan(self, search: RowSearch, share: slice = slice(None)) -> None:
        """Improve the lists from those rows. A search without a tree can take just a `share` of them."""
        best, queries = self._best, self._queries
        if search.sparse:
            places = search.shuffled[share]
            screen_sparse(best, scipy.sparse.csr_array(queries), search.rows, places, search.first)
        elif self._sparse:
            for part in slices(queries.shape[0], -(-TILE_CELLS // queries.shape[1])):
                Queries(best.part(part), as_dense(queries[part]), len(search.places)).scan(search)
        elif search.tree is not None:
            with np.errstate(over="ignore"):
                require_squares(
                    np.square(max(np.abs(queries).max(), np.abs(search.tree.boxes[1]).max()), dtype=float)
                )
            search.tree.improve(best, queries)
        else:
            self._screen.improve(search.rows, search.shuffled[share], search.first)

    @cached_property
    def _screen(self) -> DenseScreen:
        return DenseScreen(self._best, self._queries, self._total)


def _likely_rank(expected: float) -> int:
    """A share that should hold `expected` of the neighbours seldom holds more than this."""
    return int(expected + 4 * expected**0.5 + 4)


def on_sphere(rows: Values, present: Array | None = None, as_queries: bool = False) -> Values:
    """Float64 rows whose squared distances are twice the cosine distances. Only those `present` are read.

    Two more columns put a row of zeros at right angles to all others, a query of zeros included.
    """
    (count, width), column = rows.shape, rows.shape[1] + as_queries
    absent = np.zeros(count, bool) if present is None else ~present
    if sparse := scipy.sparse.issparse(rows):
        rows = scipy.sparse.csr_array(rows, dtype=FLOAT64, copy=True)
        values, starts = rows.data, rows.indptr.astype(np.int64)
        values[absent.repeat(np.diff(starts))] = 0
    else:
        rows, dense = np.zeros((count, width + 2)), rows
        rows[:, :width] = dense
        rows[absent] = 0
        values, starts = rows.reshape(-1), np.arange(count + 1) * (width + 2)
    if normalise_rows(values, starts, NORMS.index("l2"), values) >= 0:
        require_squares(np.inf)
    blank = np.flatnonzero(squared_lengths(rows) == 0)
    if not sparse:
        rows[blank, column] = 1
        return rows
    rows.resize(count, width + 2)
    return rows + scipy.sparse.csr_array(
        (np.ones(len(blank)), (blank, np.full_like(blank, column))), rows.shape
    )
