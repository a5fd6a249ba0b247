"""The scan behind every working-set solver: which columns fit these residuals best, and their values.

    for each residual r, find the column x that maximises |x'r|, or |x'r| / |x|

`ColumnQuery` defines the score exactly. The winners come back with about `keep` other high-scoring columns,
so that the solver can go on in memory. Wide lasso, greedy and L1 logistic fits use it.

If column panels fit, `TopColumns` does this in one pass, and holds about `keep` columns of n rows. If they do
not, or one panel is most of a large matrix, `TopScores` ranks the columns from tiles, holding p products for
each residual, and a second pass fetches the values. If that does not fit either, the matrix is copied once to
scratch space in column panels.
"""

from dataclasses import dataclass

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.collect import Collect
from dml.engine.drive import estimate
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._shared.column_scores import ColumnQuery
from dml.linear_model._shared.route_log import log_plan
from dml.linear_model._shared.top_columns import BestColumns, TopColumns
from dml.linear_model._shared.top_scores import TopScores
from dml.numerics.arrays import as_dense
from dml.transforms.columns import select_columns

# Candidates get at most this many bytes, and this share of the memory limit.
_CANDIDATE_BYTES = 32_000_000
_CANDIDATE_SHARE = 1 / 16
# Above this size, a second pass is better than one thread loading most of the matrix at once.
_LARGE_PANEL_BYTES = 256_000_000
_SUBJECT = "Column search"


def candidate_count(X: Matrix, budget: Budget) -> int:
    """How many columns a scan brings back. Solvers in lockstep share one scan if they agree on it."""
    allowed = min(_CANDIDATE_BYTES, int(budget.shared_limit * _CANDIDATE_SHARE))
    return min(allowed // (X.shape[0] * max(X.dtype.itemsize, 4)), X.shape[1])


def _panel_is_most_of(X: Matrix) -> bool:
    """Whether one thread would load a large matrix nearly whole, though its tiles are smaller."""
    source = X.source.in_panels(1)
    share = np.diff(source.edges[1]).max() / source.shape[1]
    return len(source.edges[0]) > 2 and share > 0.5 and share * X.view.forms[0].nbytes > _LARGE_PANEL_BYTES


@dataclass(frozen=True, eq=False)
class ColumnSearch:
    """Make one with `planned`, then `yield from search.find(query)` as often as needed."""

    X: Matrix
    keep: int
    # No column panel fits, so one pass ranks the columns and another fetches them.
    by_tiles: bool
    # Passes spent once on a scratch copy, and the peak memory of a search.
    copies: int
    memory: int

    @staticmethod
    def planned(X: Matrix, vectors: int, held_bytes: int = 0, keep: int | None = None) -> "ColumnSearch":
        """For queries of up to `vectors` rows (with their basis), from a solver that holds `held_bytes`.

        It reads column panels if they fit, else tiles if their products fit, else a scratch copy.
        Raises `MemoryLimitError` if nothing fits.
        """
        budget = Budget.of(X.source)
        keep = candidate_count(X, budget) if keep is None else keep
        queries = (ColumnQuery(np.broadcast_to(0.0, (vectors, X.shape[0]))),)
        copies, memory = estimate(
            Request(X, TopColumns(queries, keep, X.shape[1]), held_bytes=held_bytes), budget
        )
        if copies or _panel_is_most_of(X):
            held_bytes += X.shape[0] * (16 * vectors + 2 * keep * X.dtype.itemsize)
            try:
                tile_copies, tile_memory = estimate(
                    Request(X, TopScores(queries, keep), held_bytes=held_bytes), budget
                )
            except MemoryLimitError as error:
                log_rejected(_SUBJECT, "tiles", error)
            else:
                if not tile_copies:
                    reason = "they need a scratch copy" if copies else "one holds most of a large matrix"
                    log_rejected(_SUBJECT, "column panels", reason)
                    return ColumnSearch(X, keep, True, 0, tile_memory)._logged()
                log_rejected(_SUBJECT, "tiles", "they need a scratch copy")
        return ColumnSearch(X, keep, False, copies, memory)._logged()

    def _logged(self) -> "ColumnSearch":
        route = f"{'tiles' if self.by_tiles else 'column panels'} for {self.keep:,} candidates"
        log_plan(_SUBJECT, self.X, Plan(route, self.passes(1), self.memory))
        return self

    def passes(self, searches: int) -> int:
        return self.copies + searches * (1 + self.by_tiles)

    def find(self, query: ColumnQuery, held_bytes: int = 0) -> Solver[BestColumns]:
        X = self.X
        if not self.by_tiles:
            (found,) = yield from ask(X, TopColumns((query,), self.keep, X.shape[1]), held_bytes=held_bytes)
            return found
        (ranked,) = yield from ask(X, TopScores((query,), self.keep), held_bytes=held_bytes)
        if not len(ranked.columns):
            return BestColumns(*ranked, np.empty((0, X.shape[0]), X.dtype))
        values = yield from ask(select_columns(X, ranked.columns), Collect(), held_bytes=held_bytes)
        return BestColumns(*ranked, as_dense(values).T)
