"""Views that place each row in a fitted embedding, by its distances to reference rows."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dml.engine.view import Form, Reach, Transform
from dml.manifold._numerics.geodesics import extend_paths
from dml.manifold._numerics.smacof import place_by_stress
from dml.manifold.metric import Metric, NeighborEdges
from dml.manifold.table import ROUNDING
from dml.numerics.arrays import Array, Values, result_dtype
from dml.storage.block import Block

# Rows are placed some at a time, because each needs a distance to every reference row.
_CELLS_AT_ONCE = 1_000_000
# A row this near a reference row, as a share of its greatest distance, is taken to be that row.
_ZERO = 1e-12


@dataclass(frozen=True, eq=False)
class Placing(Transform):
    metric: Metric
    # None for precomputed distances.
    reference: Values
    # The reference rows' coordinates.
    points: Array

    reach = Reach.ROWS

    @abstractmethod
    def place(self, rows: Values) -> Array: ...

    @property
    def _width(self) -> int:
        """How many distances each row needs."""
        return len(self.points)

    def apply(self, block: Block) -> Block:
        block.require_finite()
        if self.metric.precomputed:
            negative = block.values.min(axis=1) < -ROUNDING * block.values.max(axis=1)
            for row in np.flatnonzero(negative)[:1] + block.row_start:
                raise ValueError(f"A distance from row {row:,} is below zero; distances cannot be negative")
        return block.holding(self.place_all(block.by_rows()), 0)

    def place_all(self, rows: Values) -> Array:
        placed = np.empty((rows.shape[0], self.points.shape[1]), result_dtype(rows.dtype))
        step = max(_CELLS_AT_ONCE // max(self._width, rows.shape[1]), 256)
        for top in range(0, len(placed), step):
            placed[top : top + step] = self.place(rows[top : top + step])
        return placed

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.points.shape[1]), result_dtype(form.dtype))

    @property
    def held_bytes(self) -> int:
        arrays = [getattr(value, "data", None) for value in vars(self).values()]
        return sum(array.nbytes for array in arrays if array is not None)

    def apply_bytes(self, form: Form) -> int:
        copy = Form((len(self.points), form.shape[1]), np.dtype(float), form.density).nbytes
        return 16 * max(
            _CELLS_AT_ONCE, 256 * max(self._width, form.shape[1] * (form.density is None))
        ) + copy * (not self.metric.precomputed)


@dataclass(frozen=True, eq=False)
class Triangulated(Placing):
    """Gower's formula: the coordinates are linear in the squared distances."""

    projection: Array
    offset: Array

    def _lengths(self, rows: Values) -> Array:
        return self.metric.distances(rows, self.reference)

    def place(self, rows: Values) -> Array:
        lengths = self._lengths(rows)
        return (
            np.square(lengths, out=None if self.metric.precomputed else lengths) @ self.projection
            + self.offset
        )


@dataclass(frozen=True, eq=False)
class AlongGraph(Triangulated):
    """Distances are those of the shortest paths to the anchors, through a row's neighbours."""

    paths: Array
    neighbors: NeighborEdges

    @property
    def _width(self) -> int:
        return self.paths.shape[1] if self.neighbors.searches else len(self.points)

    def _lengths(self, rows: Values) -> Array:
        return extend_paths(self.neighbors.edges(rows), rows.shape[0], self.paths)


@dataclass(frozen=True, eq=False)
class LeastStress(Placing):
    """A row starts at its nearest reference row, and stays there if it is that row."""

    weights: Array
    # Knots of the map from distance to disparity, in non-metric scaling.
    curve: Array | None

    def place(self, rows: Values) -> Array:
        distances = self.metric.distances(rows, self.reference)
        starts = self.points[distances.argmin(axis=1)]
        known = distances.min(axis=1) <= _ZERO * distances.max(axis=1)
        targets = distances if self.curve is None else np.interp(distances, self.curve[0], self.curve[1])
        return np.where(known[:, None], starts, place_by_stress(targets, self.points, self.weights, starts))
