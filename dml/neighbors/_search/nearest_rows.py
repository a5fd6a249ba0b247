"""The stored rows that are nearest to each row.

A list of neighbours is a float64 row of (distance, row number) pairs, the nearest first.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
import scipy.sparse

from dml.engine.budget import Budget
from dml.engine.tasks.blas import own_threads
from dml.engine.tasks.planner import even_parts
from dml.engine.view import Form, Reach, Transform
from dml.neighbors._search.nearest import Queries, on_sphere
from dml.neighbors._search.screening import buffer_bytes, slices
from dml.neighbors._search.shortlists import Shortlists
from dml.neighbors._search.stored_rows import StoredRows
from dml.numerics.arrays import FLOAT64, Values
from dml.storage.block import Block
from dml.storage.scratch.kept_array import SHARE_IN_MEMORY

# Beyond this, a larger batch of queries or a larger tree gains little.
_MOST_TASK_BYTES = 256_000_000
# Fewer pairs are not worth a thread.
_PAIRS_A_THREAD = 2_000_000


@dataclass(frozen=True, eq=False)
class NearestRows(Transform):
    """Lists of `k` neighbours. Each batch of queries reads the stored rows once."""

    stored: StoredRows
    k: int
    cosine: bool
    queries: Form
    budget: Budget

    reach = Reach.ROWS
    nested = True

    def apply(self, block: Block) -> Block:
        block.require_finite()
        queries = block.by_rows()
        lists = np.empty((block.shape[0], 2 * self.k))
        for span in even_parts(range(len(lists)), self._batch):
            rows = slice(span.start, span.stop)
            squares, lists[rows, 1::2] = self._search(queries[rows])
            lists[rows, ::2] = np.minimum(squares / 2, 2) if self.cosine else np.sqrt(squares)
        return block.holding(lists, column_start=0)

    def _search(self, queries: Values) -> Shortlists:
        stored, count = self.stored, queries.shape[0]
        queries = on_sphere(queries, as_queries=True) if self.cosine else queries
        best = Shortlists.empty(count, self.k)
        with own_threads(count * stored.present // _PAIRS_A_THREAD) as (threads, run):
            parts = slices(count, -(-count // threads))
            groups = [Queries(best.part(part), queries[part], stored.present) for part in parts]
            if self._cached_bytes:
                list(run(Queries.scan_all, groups, repeat(stored.cached_searches(self.cosine))))
            else:
                for search in stored.searches(self.cosine, self._task_bytes):
                    list(run(Queries.scan, groups, repeat(search)))
        return best

    @property
    def _task_bytes(self) -> int:
        """The bytes that a task may give to its queries, and again to the stored rows that it searches."""
        return min(self.budget.limit // (12 * self.budget.threads), _MOST_TASK_BYTES)

    @property
    def _query_bytes(self) -> float:
        copies = 6 if self.cosine else 3
        return (
            copies * self.queries.shape[1] * max(self.queries.cell_bytes, 4 * (not self.stored.sparse))
            + 24 * self.k
            + 32
        )

    @property
    def _batch(self) -> int:
        return int(np.clip(self._task_bytes // self._query_bytes, 1, self.queries.shape[0]))

    @cached_property
    def _cached_bytes(self) -> int:
        """Searches of rows in memory are kept if they are small. Otherwise this is zero."""
        size = int(self.stored.search_bytes(self.cosine).sum())
        return size if self.stored.is_resident and size <= SHARE_IN_MEMORY * self.budget.limit else 0

    @property
    def held_bytes(self) -> int:
        stored, whole = self.stored, self.stored.search_bytes(self.cosine) + self.stored.sizes
        searched = 0 if self._cached_bytes else min(self._task_bytes + 2 * whole.max(), whole.sum())
        buffers = buffer_bytes(self._batch, int(np.diff(stored.edges).max()), stored.shape[1], stored.sparse)
        each = self._batch * self._query_bytes + searched + buffers
        return int(stored.resident_bytes + self._cached_bytes + self.budget.threads * each)

    def apply_bytes(self, form: Form) -> int:
        return int(self.stored.sizes.sum())

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 2 * self.k), FLOAT64)

    def fusion_key(self) -> Hashable:
        return id(self.stored), self.cosine


@dataclass(frozen=True)
class WithoutOwnRow(Transform):
    """Drop each row from its own list or, if duplicates of it fill the list, drop the last entry."""

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        pairs = block.values.reshape(block.shape[0], -1, 2)
        own = pairs[:, :, 1] == np.arange(block.rows.start, block.rows.stop)[:, None]
        own[:, -1] = ~own[:, :-1].any(axis=1)
        return block.holding(pairs[~own].reshape(len(pairs), -1))

    def form(self, form: Form) -> Form:
        return form._replace(shape=(form.shape[0], form.shape[1] - 2))


@dataclass(frozen=True)
class NeighbourGraph(Transform):
    """A sparse row with `width` columns from each list: its distances, zeros included, or ones."""

    width: int
    distances: bool
    dtype: np.dtype

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        distances, numbers = block.values[:, ::2], block.values[:, 1::2]
        data = (distances if self.distances else np.ones_like(distances)).astype(self.dtype).ravel()
        index = scipy.sparse.get_index_dtype(maxval=max(self.width, len(data)))
        parts = (
            data,
            numbers.astype(index).ravel(),
            np.arange(0, len(data) + 1, numbers.shape[1], dtype=index),
        )
        return block.holding(scipy.sparse.csr_array(parts, (len(numbers), self.width)).sorted_indices())

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.width), self.dtype, form.shape[1] / 2 / self.width)
