"""Landmark Isomap (de Silva and Tenenbaum, 2003): paths through a whole graph, from a few of its nodes.

Those anchors are scaled, and every node is placed by its paths to them. They double until that stops lowering
the strain of a draw of nodes. It reads no data, and holds `O(n_nodes * n_anchors)` path lengths.
"""

from typing import NamedTuple

import numpy as np

from dml._kernels.growth import TOLERANCE, Growth, error_left
from dml._kernels.kernel_axes import KernelAxes
from dml._kernels.landmarks import draw_rows
from dml._kernels.priorities import Draw, Priorities
from dml.engine.sample import Weights
from dml.manifold._numerics.classical_scaling import classical_scaling
from dml.manifold._numerics.geodesics import Edges, fill_paths, undirected
from dml.manifold._numerics.misfit import measured_gain, strain
from dml.manifold.drawing import BULK_ROWS, PROBES
from dml.numerics.arrays import Array


class Anchored(NamedTuple):
    # A column for each of `anchors`.
    paths: Array
    anchors: Draw
    probes: Draw

    def axes(self, anchors: Draw, n_components: int) -> KernelAxes:
        """Of those anchors, which are the first."""
        return classical_scaling(self.paths[anchors.rows, : len(anchors.rows)], n_components, anchors.weights)

    def gain(self, before: Array, after: Array) -> tuple[float, float]:
        """The `measured_gain` of the second coordinates of the nodes on the first."""
        table, down, across = self.paths[self.probes.rows], self.probes, self.anchors
        first, second = (
            strain(table, points[down.rows], points[across.rows], down.weights, across.weights)
            for points in (before, after)
        )
        return measured_gain(first, second, down.chances)


def triangulated(paths: Array, axes: KernelAxes) -> Array:
    """The nodes' coordinates, up to a shift, with no copy of `paths`."""
    used = paths[:, : len(axes.projection)]
    return np.column_stack([np.einsum("ij,ij,j->i", used, used, column) for column in axes.projection.T])


def on_growing_anchors(
    edges: Edges, weights: Array, n_components: int, growth: Growth, seed: int
) -> tuple[Anchored, KernelAxes, float]:
    """The paths, the anchors' axes and the error. `growth` counts anchors."""
    size = len(weights)
    graph, paths = undirected(edges, size), np.empty((size, min(BULK_ROWS, size)))
    fill_paths(graph, draw_rows(size, Weights(weights), BULK_ROWS, seed), paths)
    squares, paths = np.median(paths, axis=1) ** 2, np.empty((size, 0))
    priorities = Priorities.of(growth.counts[-1], seed + 2, weights, squares)
    probes, before = Priorities.of(PROBES, seed + 3, weights, squares).draw(PROBES), growth.counts[0]
    for count in growth.counts[1:]:
        anchors, known = priorities.draw(count), paths.shape[1]
        paths = np.pad(paths, ((0, 0), (0, len(anchors.rows) - known)))
        fill_paths(graph, anchors.rows[known:], paths[:, known:])
        found = Anchored(paths, anchors, probes)
        axes = found.axes(anchors, n_components)
        if count >= size:
            return found, axes, 0.0
        coarse = found.axes(priorities.draw(before), n_components)
        gain, margin = found.gain(triangulated(paths, coarse), triangulated(paths, axes))
        error = error_left(abs(gain) + margin, before, count, size)
        # Half of the tolerance is left for the graph.
        if growth.suffices(count, error, gain - margin, settled=error <= TOLERANCE / 2):
            break
        before = count
    return found, axes, error
