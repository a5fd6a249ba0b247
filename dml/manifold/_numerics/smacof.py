"""Multidimensional scaling by stress majorisation (SMACOF; de Leeuw, 1977).

    minimise over Y:  sum_{i < j} w_i w_j (|Y[i] - Y[j]| - t_ij)**2

`Y` has a row of coordinates for each of `m` landmarks, and `w` holds their weights. The targets `t` are the
given distances or, in non-metric scaling, the isotonic regression of the current distances on their order
(Kruskal, 1964). Each step is a Guttman transform, which cannot raise the stress; it finds a local minimum.
`MDS` always uses it, and places other rows by the same sum with the anchors held fixed.

It reads no data, and takes `O(m**2)` memory, and that much time for each axis in a step. Pairs are condensed,
in the order of SciPy's `pdist`.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import pdist, squareform

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# The map from dissimilarity to disparity is kept at this many points, to place new rows.
_KNOTS = 256
# Equal distances differ by up to this share, from the rounding of their computation.
_TIED = 1e-12
# A placed row stops when its step is this share of its root mean square distance to the anchors.
_STEP_TOLERANCE = 1e-4
_MOST_PLACING_STEPS = 200


class Configuration(NamedTuple):
    points: Array
    stress: float
    # The sum of the points' squared distances, which normalises the stress.
    squared_distances: float
    iterations: int
    # The distances that were aimed at.
    targets: Array


class Ranking:
    """Non-metric scaling keeps only the order of the dissimilarities. Those of zero are not ranked."""

    def __init__(self, dissimilarities: Array, weights: Array) -> None:
        ranked = np.flatnonzero(dissimilarities)
        if not len(ranked):
            raise ValueError("Non-metric MDS needs a distance above zero, but all the rows are equal")
        self._given, self._order = dissimilarities, ranked[np.argsort(dissimilarities[ranked])]
        rising = dissimilarities[self._order]
        self._ties = np.flatnonzero(np.diff(rising, prepend=0.0) > _TIED * rising)
        self._counts = np.diff(self._ties, append=len(ranked))
        self._weights = squareform(np.outer(weights, weights), checks=False)[self._order]
        self._tie_weights = np.add.reduceat(self._weights, self._ties)
        self._pairs = (weights.sum() ** 2 - weights @ weights) / 2

    def disparities(self, distances: Array) -> Array:
        """The nearest values to `distances` that keep the order and the ties, with a mean square of one."""
        means, tied = distances[self._order], len(self._ties) < len(self._order)
        if tied:
            means = np.add.reduceat(means * self._weights, self._ties) / self._tie_weights
        levels = isotonic_regression(means, weights=self._tie_weights).x
        levels *= np.sqrt(self._pairs / np.einsum("i,i,i", levels, levels, self._tie_weights))
        disparities = np.zeros(len(distances))
        disparities[self._order] = levels.repeat(self._counts) if tied else levels
        return disparities

    def curve(self, disparities: Array) -> Array:
        """Knots, of shape (2, n), of the map from dissimilarity to disparity; proportional past its ends."""
        pairs = self._order[self._ties[np.unique(np.linspace(0, len(self._ties) - 1, _KNOTS).astype(int))]]
        knots = np.stack([self._given[pairs], disparities[pairs]])
        return np.column_stack([np.zeros(2), knots, 1e9 * knots[:, -1]])


def smacof(
    dissimilarities: Array, start: Array, weights: Array, ranking: Ranking | None, max_iter: int, eps: float
) -> Configuration:
    """Descend from `start` until the stress falls by less than `eps` times `squared_distances`."""
    targets = dissimilarities if ranking is None else ranking.disparities(dissimilarities)
    moved, before, iterations = _guttman(np.array(start.T, float, order="C"), targets, weights)[0], np.inf, 0
    while True:
        axes, iterations = moved, iterations + 1
        moved, stress, squared_distances = _guttman(axes, targets, weights)
        if iterations == max_iter or before - stress < eps * squared_distances or not squared_distances:
            return Configuration(axes.T.copy(), stress, squared_distances, iterations, targets)
        before = stress
        if ranking is not None:
            targets = ranking.disparities(pdist(axes.T))
            moved = _guttman(axes, targets, weights)[0]


def _guttman(axes: Array, targets: Array, weights: Array) -> tuple[Array, float, float]:
    """The next points, and the stress and `squared_distances` of these. Points are columns of `axes`."""
    moved = np.zeros_like(axes)
    stress, squared_distances = _sweep_pairs(axes, targets, weights, moved, np.empty(len(weights)))
    return moved / weights.sum(), stress, squared_distances


@kernel
def _sweep_pairs(axes: Array, targets: Array, weights: Array, moved: Array, line: Array) -> tuple[float, ...]:
    stress, squared_distances, first = 0.0, 0.0, 0
    for i in range(len(weights) - 1):
        # Indexing slices from zero lets numba vectorise these loops.
        later = weights[i + 1 :]
        wanted, weight = targets[first : first + len(later)], weights[i]
        first += len(later)
        for j in range(len(later)):
            line[j] = 0.0
        for axis in range(len(axes)):
            own, others = axes[axis, i], axes[axis, i + 1 :]
            for j in range(len(later)):
                line[j] += (own - others[j]) ** 2
        for j in range(len(later)):
            distance = np.sqrt(line[j])
            stress += weight * later[j] * (distance - wanted[j]) ** 2
            squared_distances += weight * later[j] * line[j]
            line[j] = wanted[j] / distance if distance > 0 else 0.0
        for axis in range(len(axes)):
            own, others, pushed, total = axes[axis, i], axes[axis, i + 1 :], moved[axis, i + 1 :], 0.0
            for j in range(len(later)):
                push = line[j] * (own - others[j])
                total += later[j] * push
                pushed[j] -= weight * push
            moved[axis, i] += total
    return stress, squared_distances


def place_by_stress(targets: Array, anchors: Array, weights: Array, starts: Array) -> Array:
    """For each row of `targets`, a point whose distances to the fixed `anchors` have locally least stress."""
    points, shares = np.array(starts, float, order="C"), weights / weights.sum()
    axes, targets = np.array(anchors.T, float, order="C"), np.require(targets, float, ["C", "A", "W"])
    tolerances = _STEP_TOLERANCE**2 * np.einsum("ij,ij,j->i", targets, targets, shares)
    _descend(points, targets, axes, shares, axes @ shares, tolerances, np.empty(len(shares)))
    return points


@kernel
def _descend(
    points: Array, targets: Array, axes: Array, shares: Array, centre: Array, tolerances: Array, line: Array
) -> None:
    for row in range(len(points)):
        # An anchor within rounding of the point gives no direction.
        touching = 1e-16 * tolerances[row]
        for _ in range(_MOST_PLACING_STEPS):
            for j in range(len(line)):
                line[j] = 0.0
            for axis in range(len(axes)):
                own = points[row, axis]
                for j in range(len(line)):
                    line[j] += (own - axes[axis, j]) ** 2
            for j in range(len(line)):
                line[j] = shares[j] * targets[row, j] / np.sqrt(line[j]) if line[j] > touching else 0.0
            length = 0.0
            for axis in range(len(axes)):
                own, push = points[row, axis], 0.0
                for j in range(len(line)):
                    push += line[j] * (own - axes[axis, j])
                step = centre[axis] + push - own
                # Any multiple below 2 of the majorising step lowers the stress; a long one is faster.
                points[row, axis] += 1.7 * step
                length += step**2
            if length <= tolerances[row]:
                break
