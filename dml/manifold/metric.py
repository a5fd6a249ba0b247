"""Distances from rows to reference rows, under any of scikit-learn's metrics or read from a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances

from dml.manifold._numerics.geodesics import Edges
from dml.neighbors._search.nearest import RowSearch
from dml.numerics import costs
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.numerics.distances import as_operand, squared_distances

_TAKE_SPARSE = ("cityblock", "cosine", "l1", "manhattan")


@dataclass(frozen=True, eq=False)
class Metric:
    name: Any
    parameters: dict[str, Any]

    @property
    def precomputed(self) -> bool:
        """Then a row holds its distances to the reference rows, and there is no `reference`."""
        return self.name == "precomputed"

    @property
    def euclidean(self) -> bool:
        if self.name == "minkowski":
            return self.parameters in ({}, {"p": 2})
        return self.name in ("euclidean", "l2") and not self.parameters

    def pair_seconds(self, width: float) -> float:
        """The time for one distance between rows that store that many values."""
        if self.precomputed:
            return costs.KERNEL_VALUE_SECONDS
        if callable(self.name):
            return costs.PYTHON_PAIR_SECONDS
        product = self.euclidean or self.name == "cosine"
        cell = 16 * costs.DENSE_FLOP_SECONDS if product else costs.METRIC_CELL_SECONDS
        return costs.KERNEL_VALUE_SECONDS + width * cell

    def check(self, width: int) -> None:
        """Refuse an unknown name or wrong parameters now, and not after a pass."""
        if not (self.precomputed or self.euclidean or callable(self.name)):
            rows = np.random.default_rng(0).random((2, width))
            pairwise_distances(rows[:1], rows[1:], metric=self.name, **self.parameters)

    def distances(self, rows: Values, reference: Values) -> Array:
        """In float64, with a column for each reference row. Precomputed ones may be `rows` itself."""
        if self.precomputed:
            return np.asarray(rows, FLOAT64)
        if self.euclidean:
            distances = squared_distances(rows, reference)
            np.sqrt(distances, out=distances)
        else:
            # Given one array twice, scikit-learn would fit a metric's scales to whichever rows those are.
            sides = (as_operand(side, self.name in _TAKE_SPARSE) for side in (rows, reference))
            distances = pairwise_distances(*sides, metric=self.name, **self.parameters)
        if not np.isfinite(distances.max()):
            raise ValueError(
                f"metric={self.name!r} gives a distance of {distances.max()}; leave out the rows that it "
                "cannot compare, such as constant or huge ones"
            )
        return distances

    def among(self, rows: Values) -> Array:
        distances = self.distances(rows, rows)
        np.fill_diagonal(distances, 0)
        return distances


@dataclass(frozen=True, eq=False)
class NeighborEdges:
    """Finds a row's `count` nearest reference rows, or those within `radius` (and at least the nearest)."""

    metric: Metric
    reference: Values
    count: int | None
    radius: float | None

    @property
    def searches(self) -> bool:
        """Whether a neighbour search finds the edges, with no full table of distances."""
        return self.metric.euclidean and self.count is not None

    @cached_property
    def _search(self) -> RowSearch:
        return RowSearch(self.reference)

    def edges(self, rows: Values) -> Edges:
        if self.count is not None and self.searches:
            lengths, heads = self._search.nearest(rows, self.count)
            return Edges(np.arange(len(heads)).repeat(self.count), heads.ravel(), lengths.ravel())
        distances = self.metric.distances(rows, self.reference)
        if self.count is None:
            reach = np.maximum(distances.min(axis=1, keepdims=True), self.radius or 0)
            tails, heads = np.nonzero(distances <= reach)
        else:
            tails = np.arange(len(distances)).repeat(self.count)
            heads = np.argpartition(distances, self.count - 1, axis=1)[:, : self.count].ravel()
        return Edges(tails, heads, distances[tails, heads])
