"""Isomap (Tenenbaum, de Silva and Langford, 2000), and its landmark form (de Silva and Tenenbaum, 2003)."""

import warnings
from typing import Any

import numpy as np
from sklearn.preprocessing import KernelCenterer
from sklearn.utils.validation import check_is_fitted

from dml.base.parameters import check_number
from dml.engine.budget import Budget
from dml.manifold._numerics.classical_scaling import classical_scaling
from dml.manifold._numerics.geodesics import Edges, bridges, graph_parts, shortest_paths
from dml.manifold.embedding import DrawnLandmarks, Embedding
from dml.manifold.metric import Metric, NeighborEdges
from dml.manifold.placing import AlongGraph
from dml.numerics.arrays import Array
from dml.numerics.spectra import component_signs

# Joining the parts takes time and memory for each pair of them.
_MOST_PARTS = 500
# An edge, with the copies that are made to sort and symmetrise the graph.
_EDGE_BYTES = 160


class Isomap(Embedding):
    """Classical scaling of the shortest paths along a neighbour graph.

    It takes one pass and `O(n_landmarks**2)` memory. It is exact up to `n_landmarks` rows. Past that the
    graph joins a random `n_landmarks`, and paths are measured to some of those, the anchors.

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
    eigenvalues_ : ndarray of shape (n_components,)
        The landmarks' sum of squares along each axis.
    dist_matrix_ : float64 ndarray of shape (n_landmarks, n_anchors)
        Path lengths. In an exact fit every row is an anchor.
    n_connected_components_ : int
        Of the graph, before its parts were joined by their shortest links.
    report_ : dml.Report
        `solver` is "isomap" or "landmark_isomap".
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
        n_landmarks: int | None = 4000,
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

    def _graph(self, drawn: DrawnLandmarks) -> Edges:
        metric, values = self._metric(), drawn.values
        # One more neighbour is asked for, because each row finds itself first.
        nearest = self.n_neighbors and self.n_neighbors + 1
        edges = NeighborEdges(metric, values, nearest, self.radius).edges(values)
        Budget.here().require(_EDGE_BYTES * len(edges.tails), f"A graph of {len(edges.tails):,} neighbours")
        parts = graph_parts(edges, len(drawn.rows))
        self.n_connected_components_ = count = int(parts.max()) + 1
        if count == 1:
            return edges
        largest = np.bincount(parts).max()
        found = (
            f"The neighbour graph is disconnected: it has {count:,} parts, of which the largest holds "
            f"{largest:,} of {len(parts):,} rows"
        )
        advice = f"Raise {'n_neighbors' if self.radius is None else 'radius'}"
        if count > _MOST_PARTS:
            raise ValueError(f"{found}. {advice}")
        # A random draw often leaves a few landmarks on their own, which says nothing of the data.
        if drawn.exact or largest < 0.99 * len(parts):
            warnings.warn(
                f"{found}. They were joined by their shortest links. {advice} to avoid that.", stacklevel=2
            )
        # Joining every pair, as scikit-learn does, could make a short cut across a fold of the manifold.
        return edges.joined(bridges(parts, lambda rows: metric.distances(values[rows], values), drawn.exact))

    def _embed(self, drawn: DrawnLandmarks, **options: Any) -> Array:
        paths, anchors = shortest_paths(self._graph(drawn), len(drawn.rows), drawn.anchors), drawn.anchors
        self.dist_matrix_ = paths = paths if drawn.exact else paths.T.copy()
        self._reference, self._anchors = drawn.reference(self._metric()), anchors
        among_anchors = paths if drawn.exact else paths[anchors]
        axes = classical_scaling(among_anchors, self.n_components, drawn.weights[anchors])
        self.eigenvalues_, self._projection, self._offset = axes.values, axes.projection, axes.offset
        return axes.embedding if drawn.exact else self._rotated(np.square(paths) @ axes.projection)

    def _rotated(self, points: Array) -> Array:
        """Move from the anchors' principal axes to those of all the landmarks."""
        centre = points.mean(axis=0)
        _, lengths, rotation = np.linalg.svd(points - centre, full_matrices=False)
        rotation = rotation.T * component_signs(rotation @ (points - centre).T)
        self.eigenvalues_, self._projection, self._offset = (
            lengths**2,
            self._projection @ rotation,
            -centre @ rotation,
        )
        return (points - centre) @ rotation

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
