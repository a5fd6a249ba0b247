"""Hold the working set of a lasso, and find the columns that should join it.

    group g may stay at zero  if  |X[:, g]'r| / weight[g] <= l1

`r` is a model's residual, and `l1` its penalty. The left side is the group's dual norm. A scan finds the
groups with the largest dual norms, for several residuals at once. Each column's product is first reduced by
what the residual's rounding could give a column of its length.

`_ByBestColumns` serves the plain lasso on dense data with so few rows that a scan can bring back hundreds of
columns with their values. A round is then one search (see `column_search`). `_ByProducts` serves the rest:
one pass forms `X'r`, which takes p numbers for each residual, and another reads the chosen columns. If those
need over half of the memory limit, their Gram and their predictions take a pass each instead.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.drive import estimate
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.solver import Request, Solver, ask
from dml.linear_model._lasso.penalty_range import PenaltyRange
from dml.linear_model._lasso.tall import SparseRoute, descent_gram
from dml.linear_model._shared.column_products import ColumnProducts
from dml.linear_model._shared.column_scores import ColumnQuery, centred
from dml.linear_model._shared.column_search import ColumnSearch, candidate_count
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide
from dml.linear_model._shared.route import Penalties
from dml.linear_model._shared.route_log import LINEAR
from dml.numerics.arrays import Array, Values
from dml.solvers.precision import Precision
from dml.storage.block import Block
from dml.storage.workspace import Workspace
from dml.transforms.columns import select_columns
from dml.transforms.linear_combination import LinearCombination

# A scan that brings back fewer columns than this is not worth the pass that it saves.
_FEWEST_CANDIDATES, _MOST_CANDIDATES = 256, 2048


class Scan(NamedTuple):
    """The groups' dual norms for some residuals, each divided by that residual's limit."""

    # For each residual, the largest ratio outside the set. It is exact if it is above one.
    worst: Array
    # For each residual whose `worst` is above one, the group that has that ratio.
    violators: Array
    # Candidates for the next set, from inside this one or outside, largest ratio first.
    ranking: Array
    # Of a scan with no limits, whose one residual is the target.
    penalty_range: PenaltyRange | None


@dataclass(eq=False)
class WorkingSet(ABC):
    route: SparseRoute
    # How many sets share the memory.
    set_count: int
    columns: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    # `X[:, columns]` as stored; None if it is too large, and is read again when needed.
    values: Values = None

    @abstractmethod
    def needs(self, rounds: int, residuals: int) -> tuple[int, int]:
        """The passes and the memory."""

    @abstractmethod
    def scan(self, residuals: Array, limits: Array | None = None, error: float = 0.0) -> Solver[Scan]:
        """`error` is the length of a residual's rounding error.

        With no `limits`, dual norms are not divided, and any that is above zero is exact.
        """

    def move_to(self, columns: Array) -> Solver[None]:
        self.columns, self.values = columns, None
        if len(columns) and self._fits(len(columns)):
            self.values = yield from ask(self._view(), Collect())
        elif len(columns):
            needed = self._bytes(len(columns)) / 1e6
            reason = f"{len(columns):,} columns need {needed:,.1f} MB, over half of the memory limit"
            log_rejected(LINEAR, "holding the working set", reason)

    def cross_product(self, penalties: Penalties) -> Solver[tuple[Array, Array]]:
        """`[X y]'[X y]` for these columns, as `descent_gram` gives it, and its origin."""
        route = self.route
        if not len(self.columns):
            return np.diag(route.targets.squares), route.targets.means
        side = RegressionSide.of(self._view(), route.y, route.sample, route.centre)
        request = Precision.FLOAT64.request(side)
        if self.values is None:
            (summed,) = yield [request]
        else:
            reduction = request.reduction
            summed = reduction.finish(reduction.seal(reduction.fold(None, self._block())))
        moments = RegressionMoments.of(side, summed, Precision.FLOAT64)
        return descent_gram(moments, penalties), moments.origin

    def fitted(self, coefs: Array) -> Solver[Array]:
        """For each row of `coefs`, its centred and weighted predictions."""
        used = np.flatnonzero(coefs.any(axis=0))
        if not len(used):
            return np.zeros((len(coefs), self.route.X.shape[0]))
        combination = LinearCombination(used, coefs[:, used].T, np.zeros(1), checked=False)
        if self.values is None:
            predictions = yield from ask(self._view().then(combination), Collect())
        else:
            predictions = combination.apply(self._block()).values
        return centred(predictions.T, self.route.weights, self.route.centre).values

    def _view(self) -> Matrix:
        return select_columns(self.route.X, self.columns)

    def _block(self) -> Block:
        return Block.of(self.values, 0, 0, Workspace())

    @staticmethod
    def bytes_of(X: Matrix, set_count: int, count: int) -> int:
        """For that many columns: every set's values, and the float64 copies of the one being solved."""
        return int(count * X.shape[0] * (2 * set_count * X.form.cell_bytes + 16 * (X.form.density or 1)))

    def _bytes(self, count: int) -> int:
        return self.bytes_of(self.route.X, self.set_count, count)

    def _fits(self, count: int) -> bool:
        return self._bytes(count) <= Budget.of(self.route.X.source).shared_limit // 2

    @property
    def _held_bytes(self) -> int:
        count = 0 if self.values is None else len(self.columns)
        return int(count * self.route.X.shape[0] * self.route.X.form.cell_bytes)


class _ByProducts(WorkingSet):
    """One pass multiplies every column by the residuals, and another reads the chosen columns."""

    def needs(self, rounds: int, residuals: int) -> tuple[int, int]:
        X = self.route.X
        request = self._request(np.broadcast_to(0.0, (self.set_count * residuals, X.shape[0])))
        copies, memory = estimate(request, Budget.of(X.source))
        return copies + 1 + (rounds - 1) * (2 if self._fits(_MOST_CANDIDATES // 2) else 3), memory

    def scan(self, residuals: Array, limits: Array | None = None, error: float = 0.0) -> Solver[Scan]:
        route = self.route
        (found,) = yield [self._request(residuals)]
        products, squares = found.about(route.centre)
        if not route.settings.positive:
            np.abs(products, out=products)
        products -= error * np.sqrt(squares)
        dual_norms = route.groups.dual_norms(products, positive=True)
        ceilings = np.sqrt(squares) * np.linalg.norm(residuals[0])
        reach = route.range_from(products[0], ceilings) if limits is None else None
        del products, ceilings
        dual_norms /= 1.0 if limits is None else limits[:, None]
        scores = dual_norms.max(axis=0)
        dual_norms[:, route.groups.labels[self.columns]] = 0.0
        worst, ranking = dual_norms.max(axis=1), np.argsort(-scores, kind="stable")
        violators = dual_norms.argmax(axis=1)[worst > (limits is not None)]
        return Scan(worst, violators, ranking[scores[ranking] > 0], reach)

    def _request(self, residuals: Array) -> Request:
        X = self.route.X
        reduction = ColumnProducts(residuals, self.route.sample, len(X.source.edges[0]) > 2)
        return Request(X, reduction, held_bytes=self._held_bytes + 8 * len(residuals) * sum(X.shape))


@dataclass(eq=False)
class _ByBestColumns(WorkingSet):
    """For the lasso on few rows: the scan brings the best columns with it, so a round is one pass."""

    search: ColumnSearch = field(kw_only=True)
    # The columns that the last scan ranked, and their values as rows.
    pool: Any = None

    def needs(self, rounds: int, residuals: int) -> tuple[int, int]:
        return self.search.passes(rounds), max(self.search.memory, self._bytes(self.search.keep))

    def scan(self, residuals: Array, limits: Array | None = None, error: float = 0.0) -> Solver[Scan]:
        route, floor = self.route, float(limits is not None)
        vectors, errors = (
            (residuals, None) if limits is None else (residuals / limits[:, None], error / limits)
        )
        query = ColumnQuery(
            vectors,
            route.weights,
            route.centre,
            False,
            route.settings.positive,
            floor,
            self.columns,
            errors=errors,
        )
        found = yield from self.search.find(query, self._held_bytes + vectors.nbytes)
        columns, values = found.columns, found.values
        if self.values is not None:
            columns, first = np.unique(np.concatenate([self.columns, columns]), return_index=True)
            values = np.concatenate([self._block().dense().T, values])[first]
        scores, squares = np.zeros((2, len(columns)))
        for start in range(0, len(columns), _FEWEST_CANDIDATES):
            part = slice(start, start + _FEWEST_CANDIDATES)
            strip = centred(values[part], route.weights, route.centre)
            scores[part], squares[part] = query.exact_scores(strip).max(axis=0), strip.squares
        self.pool = columns, values
        ranking, ceilings = (
            columns[np.argsort(-scores, kind="stable")],
            np.sqrt(squares) * np.linalg.norm(residuals[0]),
        )
        reach = PenaltyRange.of(found.scores[0], scores, ceilings, route.X.shape) if limits is None else None
        return Scan(found.scores, found.winners[found.winners >= 0], ranking, reach)

    def move_to(self, columns: Array) -> Solver[None]:
        (known, values), self.pool = self.pool, None
        if self._fits(len(columns)) and np.isin(columns, known).all():
            self.columns, self.values = columns, values[np.searchsorted(known, columns)].T
        else:
            yield from super().move_to(columns)


def working_set(route: SparseRoute, set_count: int, residuals: int) -> WorkingSet:
    """An empty set, for scans of up to that many residuals."""
    X = route.X
    keep = min(candidate_count(X, Budget.of(X.source)), _MOST_CANDIDATES)
    if route.target_count > 1:
        # Each target keeps candidates of its own.
        keep = min(keep, Budget.of(X.source).shared_limit // (2 * WorkingSet.bytes_of(X, set_count, 1) + 1))
    if not route.groups.plain or X.form.density is not None:
        reason = "it brings back dense columns, and knows nothing of groups"
    elif keep < _FEWEST_CANDIDATES:
        reason = f"it would bring back {keep:,} columns, under {_FEWEST_CANDIDATES}"
    else:
        search = ColumnSearch.planned(X, set_count * residuals, keep=keep)
        return _ByBestColumns(route, set_count, search=search)
    log_rejected(LINEAR, "column search", reason)
    return _ByProducts(route, set_count)
