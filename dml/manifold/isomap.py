"""Isomap (Tenenbaum, de Silva and Langford, 2000), and its landmark form (de Silva and Tenenbaum, 2003)."""

from typing import Any

import numpy as np
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.validation import check_is_fitted

from dml._kernels.growth import MOST_GROWTH, Cost, Growth, doublings, error_left, is_exact, require
from dml._kernels.kernel_axes import KernelAxes, axes_matrices
from dml._kernels.landmarks import count_rows
from dml.base.parameters import check_number
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.rows.kept_rows import rows_of
from dml.engine.sample import Sample
from dml.engine.settings import forced_route
from dml.engine.solver import Solver
from dml.manifold._numerics.classical_scaling import classical_scaling
from dml.manifold._numerics.geodesics import Edges, shortest_paths
from dml.manifold.anchored import on_growing_anchors, triangulated
from dml.manifold.drawing import PROBES, find_priorities, gather, weights_of
from dml.manifold.embedding import ANCHORS_PER_AXIS, DrawnLandmarks, Embedding
from dml.manifold.graph import EDGE_BYTES, PIECE_ROWS, joined_graph
from dml.manifold.metric import Metric, NeighborEdges
from dml.manifold.placing import AlongGraph
from dml.numerics.arrays import Array, Values
from dml.numerics.costs import ALL_PATHS_SECONDS, PATH_SECONDS
from dml.numerics.spectra import component_signs

# Memory goes to nodes first: too few anchors blur an embedding, but too few nodes fold it.
_FEWEST_ANCHORS, _MOST_ANCHORS = 128, 2048
# On so few columns a tree finds neighbours without comparing all pairs.
_TREE_COLUMNS = 4


class Isomap(Embedding):
    """Classical scaling of the shortest paths along a neighbour graph.

    The landmarks are the graph's nodes. An exact fit takes one pass and `O(n_samples**2)` memory. Otherwise
    paths are measured from a few hundred nodes, the anchors, in `O(n_landmarks * n_anchors)` memory. By
    default every row is still a node, as far as memory and time allow; past that the nodes grow,
    with the passes of `ClassicalMDS`.

    Parameters
    ----------
    n_neighbors : int or None
    radius : float or None
        Join the rows within this distance instead; `n_neighbors` must then be None.
    n_components : int
    metric, metric_params, n_landmarks, random_state
        As in `ClassicalMDS`.
    p : float
        The power of the "minkowski" metric.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_landmarks, n_components)
    landmark_indices_ : ndarray of shape (n_landmarks,)
    n_landmarks_ : int
    eigenvalues_ : ndarray of shape (n_components,)
        As in `ClassicalMDS`.
    dist_matrix_ : float64 ndarray of shape (n_landmarks, n_anchors)
        Path lengths. In an exact fit every row is an anchor.
    n_connected_components_ : int
        Of the graph, before its parts were joined by their shortest links.
    report_ : dml.Report
        `solver` is "isomap" or "landmark_isomap". If the anchors grew, `error_estimate` is how much less
        strain an exact fit may have.
    """

    _method = "isomap"

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = None,
        n_components: int = 2,
        metric: Any = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | str | None = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.n_components = n_components
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def _metric(self) -> Metric:
        power = {"p": self.p} if self.metric == "minkowski" else {}
        return Metric(self.metric, power | (self.metric_params or {}))

    def _check_parameters(self, count: int) -> None:
        super()._check_parameters(count)
        check_number(self.p, "p", least=1)
        if (self.n_neighbors is None) == (self.radius is None):
            raise ValueError("Give one of n_neighbors and radius, and set the other to None")
        if self.n_neighbors is None:
            check_number(self.radius, "radius")
            return
        check_number(self.n_neighbors, "n_neighbors", least=1, integer=True)
        if self.n_neighbors >= count:
            raise ValueError(f"n_neighbors={self.n_neighbors} must be below the graph's {count:,} rows")

    def _seconds(self, count: int) -> float:
        return super()._seconds(count) + ALL_PATHS_SECONDS * count**2

    def _rows_bytes(self, X: Matrix, count: int) -> int:
        return super()._rows_bytes(X, count) + EDGE_BYTES * count * (self.n_neighbors or 0)

    def _first_anchors(self, nodes: int, wanted: int) -> int:
        return max(min(wanted, nodes // 8), ANCHORS_PER_AXIS * self.n_components)

    def _graph_memory(self, X: Matrix, nodes: int, anchors: int) -> int:
        """The paths, beside those of half as many anchors, or the distances that the graph is made from."""
        held = max(12 * anchors, 24 * min(nodes, PIECE_ROWS)) + 64 * self.n_components
        scaling = (
            8 * anchors * ((axes_matrices(anchors, self.n_components) + 1) * anchors + 4 * min(nodes, PROBES))
        )
        needed = self._rows_bytes(X, nodes) + held * nodes + scaling
        return require(needed, f"A graph on {nodes:,} of {X.shape[0]:,} rows (set n_landmarks)")

    def _growth(self, X: Matrix) -> Growth:
        """Of the nodes. A single step has every row."""
        name, rows, exact = type(self).__name__, X.shape[0], self._exact_cost(X)
        least = min(2 * max(ANCHORS_PER_AXIS * self.n_components, self.n_neighbors or 0) + 2, rows)
        if is_exact(rows, exact) or least == rows:
            return Growth(name)
        quick = self._metric().euclidean and self.radius is None and X.shape[1] <= _TREE_COLUMNS
        pair = 0 if quick else self._pair_seconds(X)
        graph = Cost(
            lambda nodes: self._graph_memory(X, nodes, self._first_anchors(nodes, _FEWEST_ANCHORS)),
            lambda nodes: nodes * (PATH_SECONDS * self._least_anchors + pair * nodes),
        )
        in_time = exact.most_in_time(rows)
        # A radius reaches equally far among any rows, and its edges grow as their square.
        first = in_time if self.radius is not None else max(in_time, graph.most_in_time(rows))
        if route := forced_route("isomap-graph", ("all rows", "drawn rows")):
            first = rows if route == "all rows" else max(rows // 2, least)
        most = min(MOST_GROWTH * first, rows)
        last = max(graph.most_in_memory(most), least)
        graph.memory(last)
        # Two steps on drawn rows would take as long as one on all of them.
        first = last if last < 1.5 * first else first
        counts = (rows,) if first == rows else (first // 2, *doublings(first, last)[first == last :])
        shortage = graph.shortage(min(2 * last, rows) if last < most else rows)
        if last < rows and shortage is None:
            # Past a reasonable time, a graph that still changes is settled only by taking every row.
            counts = *counts, rows
        return Growth(name, counts, False, exact.most_in_memory(in_time), shortage, patience=last)

    def _anchor_growth(self, X: Matrix, nodes: int) -> Growth:
        first, fewest = (self._first_anchors(nodes, each) for each in (self._least_anchors, _FEWEST_ANCHORS))
        cost = Cost(lambda anchors: self._graph_memory(X, nodes, anchors), lambda anchors: 0)
        wanted = max(_MOST_ANCHORS, 4 * first)
        most = max(cost.most_in_memory(wanted), fewest)
        shortage = cost.shortage(2 * most) if most < wanted else None
        return Growth("Isomap", doublings(min(first, most) // 2, most), False, 0, shortage, unit="anchors")

    def _grown_needs(self, X: Matrix, growth: Growth) -> tuple[int, int]:
        nodes = growth.counts[-1]
        memory = self._graph_memory(X, nodes, self._anchor_growth(X, nodes).counts[-1])
        return 1 if len(growth.counts) == 1 else 4, memory

    def _grown(self, X: Matrix, sample: Sample, growth: Growth, **options: Any) -> Solver[float | None]:
        if not growth.counts:
            return None
        metric, seed, present = self._metric(), self._seed(), count_rows(X, sample)
        log_rejected("Isomap", "an exact fit", f"it suits at most {growth.largest_exact:,} rows")
        anchors, before = self._anchor_growth(X, growth.counts[-1]), None
        if drawn := present > growth.counts[:2][-1]:
            most = max(count for count in growth.counts if count < present)
            (priorities,) = yield from find_priorities(X, sample, metric, (most,), seed)
        for count in growth.counts if drawn else [present]:
            if count < present:
                rows, weights, _ = priorities.draw(count).in_order()
            else:
                rows = rows_of(sample, X.shape[0])
                weights = weights_of(sample, rows)
            values = yield from gather(X, sample, metric, rows, checked=drawn)
            if before is not None:
                known = values[:, np.searchsorted(rows, before)] if metric.precomputed else values
                coarse = self._placing()[0].place_all(known).astype(float)
                del known, self.dist_matrix_
            found, axes, error = on_growing_anchors(
                self._graph(values, True), weights, self.n_components, anchors, seed
            )
            self.dist_matrix_, self._anchors = found.paths, found.anchors.rows
            self._reference = None if metric.precomputed else values.copy()
            self._keep(X, rows, points := self._rotated(axes, weights))
            if count >= present:
                log_taken("Isomap", "a graph on all the rows", f"{present:,} are within the memory limit")
                return error
            if before is not None:
                gain, margin = found.gain(coarse, points)
                # Two graphs that both cut across folds gain little on each other, so any doubt counts.
                change = abs(gain) + margin
                error += error_left(change, len(before), count, present)
                if growth.suffices(count, error, change):
                    break
            before = rows
            del found, values
        return error

    def _graph(self, values: Values, every_pair: bool) -> Edges:
        # One more neighbour is asked for, because each row finds itself first.
        neighbors = NeighborEdges(
            self._metric(), values, self.n_neighbors and self.n_neighbors + 1, self.radius
        )
        edges, self.n_connected_components_ = joined_graph(neighbors, every_pair)
        return edges

    def _embed(self, drawn: DrawnLandmarks, **options: Any) -> Array:
        paths = shortest_paths(self._graph(drawn.values, drawn.exact), len(drawn.rows), drawn.anchors)
        self.dist_matrix_ = paths = paths if drawn.exact else paths.T.copy()
        self._reference, self._anchors = drawn.reference(self._metric()), drawn.anchors
        among_anchors = paths if drawn.exact else paths[drawn.anchors]
        axes = classical_scaling(among_anchors, self.n_components, drawn.weights[drawn.anchors])
        self.eigenvalues_, self._projection, self._offset = axes.values, axes.projection, axes.offset
        return axes.embedding if drawn.exact else self._rotated(axes, drawn.weights)

    def _rotated(self, axes: KernelAxes, weights: Array) -> Array:
        """Move from the anchors' principal axes to those of all the landmarks."""
        points = triangulated(self.dist_matrix_, axes)
        centre = np.average(points, 0, weights)
        points -= centre
        _, lengths, rotation = np.linalg.svd(np.sqrt(weights)[:, None] * points, full_matrices=False)
        rotation = rotation.T * component_signs(rotation @ points.T)
        self.eigenvalues_ = lengths**2
        self._projection, self._offset = axes.projection @ rotation, -centre @ rotation
        return points @ rotation

    def _placing(self) -> tuple[AlongGraph, Array]:
        parts = self._metric(), self._reference, self.embedding_, self._projection, self._offset
        neighbors = NeighborEdges(self._metric(), self._reference, self.n_neighbors, self.radius)
        return AlongGraph(*parts, self.dist_matrix_, neighbors), self.landmark_indices_

    def reconstruction_error(self) -> float:
        """The root mean square difference between the anchors' centred kernel and that of their embedding."""
        check_is_fitted(self)
        left = -0.5 * self.dist_matrix_[self._anchors] ** 2
        points = self.embedding_[self._anchors].astype(float)
        left -= points @ points.T
        centred = KernelCenterer().set_output(transform="default").fit(left).transform(left, copy=False)
        return float(np.linalg.norm(centred) / len(left))
