"""Multidimensional scaling by least stress."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.utils import check_array

from dml._kernels.growth import require
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_flag, check_number
from dml.manifold._numerics.classical_scaling import classical_scaling
from dml.manifold._numerics.misfit import misfit
from dml.manifold._numerics.smacof import Ranking, smacof
from dml.manifold.drawing import PROBES
from dml.manifold.embedding import DrawnLandmarks, Embedding
from dml.manifold.placing import LeastStress
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.costs import RANKED_SMACOF_SECONDS, SMACOF_SECONDS


class MDS(Embedding):
    """Coordinates whose distances fit the given ones by least squares, found by SMACOF.

    It embeds the landmarks, with the passes and memory of `ClassicalMDS`, and `transform` gives each row its
    least stress against those.

    Parameters
    ----------
    n_components : int
    metric_mds : bool
        False fits only the order of the distances.
    n_init : int
        How many random starts to take the best of.
    init : {"classical_mds", "random"}
    max_iter : int
    eps : float
        Stop when the stress falls by less than this share of the sum of squared distances.
    random_state : int, RandomState or None
        Draws the starts and the landmarks. With None, the landmarks are those of 0.
    metric, metric_params, n_landmarks
        As in `ClassicalMDS`.
    normalized_stress : bool or "auto"
        Report Kruskal's Stress-1. "auto" does so for non-metric scaling.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_landmarks, n_components)
    landmark_indices_ : ndarray of shape (n_landmarks,)
    n_landmarks_ : int
    stress_ : float
        Over the pairs of landmarks; if they grew, an estimate for all pairs of rows.
    n_iter_ : int
    report_ : dml.Report
        `solver` is "smacof" or "landmark_smacof". If the landmarks grew, `error_estimate` is how much less
        stress an exact fit may have, as a share of the sum of squared distances.
    """

    _method = "smacof"
    # A row is placed by a mean over the anchors, which needs more of them than Isomap's triangulation.
    _least_anchors = 512

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric_mds: bool = True,
        n_init: int = 1,
        init: str = "classical_mds",
        max_iter: int = 300,
        eps: float = 1e-6,
        random_state: Any = None,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        normalized_stress: bool | str = "auto",
        n_landmarks: int | str | None = "auto",
    ) -> None:
        self.n_components = n_components
        self.metric_mds = metric_mds
        self.n_init = n_init
        self.init = init
        self.max_iter = max_iter
        self.eps = eps
        self.random_state = random_state
        self.metric = metric
        self.metric_params = metric_params
        self.normalized_stress = normalized_stress
        self.n_landmarks = n_landmarks

    def fit(self, X: Any, y: Any = None, init: Any = None) -> Self:
        """Fit to features or distances. `init`, of shape (n_samples, n_components), is where to start."""
        matrix = self._open(X)
        if init is not None:
            init = check_array(init, dtype=FLOAT64, input_name="init")
            if init.shape != (shape := (matrix.shape[0], self.n_components)):
                raise ValueError(f"init has shape {init.shape}; expected {shape}")
        return self._fit(matrix, init=init)

    def _check_parameters(self, count: int) -> None:
        super()._check_parameters(count)
        check_flag(self.metric_mds, "metric_mds")
        check_number(self.n_init, "n_init", least=1, integer=True)
        check_choice(self.init, "init", ("classical_mds", "random"))
        check_number(self.max_iter, "max_iter", least=1, integer=True)
        check_number(self.eps, "eps")
        check_choice(self.normalized_stress, "normalized_stress", ("auto", True, False))
        if self.init == "random":
            require(8 * int(self.n_init) * min(count, PROBES) * self.n_components, f"n_init={self.n_init}")

    def _matrices_held(self, count: int) -> int:
        return super()._matrices_held(count) if self.metric_mds else 7

    def _seconds(self, count: int) -> float:
        starts = self.n_init if self.init == "random" else 1
        return starts * (SMACOF_SECONDS if self.metric_mds else RANKED_SMACOF_SECONDS) * count**2

    def _misfit(self, distances: Array, points: Array, weights: Array) -> Array:
        found = pdist(points)
        if not self.metric_mds:
            distances = squareform(Ranking(squareform(distances, checks=False), weights).disparities(found))
        return misfit(distances, squareform(found), weights, weights)

    def _starts(self, drawn: DrawnLandmarks, distances: Array, init: Array | None) -> Iterator[Array]:
        if init is not None:
            yield init[drawn.rows]
        elif self.init == "classical_mds":
            yield classical_scaling(distances, self.n_components, drawn.weights).embedding
        else:
            random = np.random.RandomState(as_seed(self.random_state))
            yield from random.uniform(size=(self.n_init, len(distances), self.n_components))

    def _embed(self, drawn: DrawnLandmarks, **options: Any) -> Array:
        distances = self._metric().among(drawn.values)
        starts = list(self._starts(drawn, distances, options.get("init")))
        distances = squareform(distances, checks=False)
        ranking = None if self.metric_mds else Ranking(distances, drawn.weights)
        runs = (smacof(distances, start, drawn.weights, ranking, self.max_iter, self.eps) for start in starts)
        normalised = not self.metric_mds if self.normalized_stress == "auto" else self.normalized_stress

        def stress(run: Any) -> float:
            return float(
                np.sqrt(run.stress / run.squared_distances)
                if normalised and run.squared_distances
                else run.stress
            )

        best = min(runs, key=stress)
        self.stress_, self.n_iter_ = stress(best), best.iterations
        self._curve = None if ranking is None else ranking.curve(best.targets)
        self._anchors, self._weights = drawn.anchors, drawn.weights[drawn.anchors]
        self._reference = drawn.reference(self._metric(), drawn.anchors)
        return best.points

    def _placing(self) -> tuple[LeastStress, Array]:
        parts = self._metric(), self._reference, self.embedding_[self._anchors], self._weights, self._curve
        return LeastStress(*parts), self.landmark_indices_[self._anchors]
