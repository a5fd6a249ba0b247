"""The moments of the targets in several samples, from one reading of the vectors alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import over_rows
from dml.engine.sample import Sample
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues


class TargetMoments(NamedTuple):
    """Weights of shape (n_samples, 1), and the others (n_samples, n_targets)."""

    weights: Array
    # The mean is `shifts + offsets`, so that a large one loses no digits.
    shifts: Array
    offsets: Array
    # About the mean, and exactly zero for a constant.
    squares: Array


def target_moments(X: Matrix, y: RowValues, samples: Sequence[Sample]) -> TargetMoments:
    return over_rows(X, _moments, y, samples, merge=_merged)


def _moments(rows: slice, y: RowValues, samples: Sequence[Sample]) -> TargetMoments:
    targets = y[rows].reshape(rows.stop - rows.start, -1)
    found = TargetMoments(np.zeros((len(samples), 1)), *np.zeros((3, len(samples), targets.shape[1])))
    for number, sample in enumerate(samples):
        weights = sample.weights(rows)
        kept = slice(None) if weights is None else weights > 0
        own, weights = targets[kept], np.ones(len(targets)) if weights is None else weights[kept]
        if len(own):
            shifted = own - own[0]
            found.weights[number], found.shifts[number] = weights.sum(), own[0]
            found.offsets[number] = weights @ shifted / found.weights[number]
            found.squares[number] = weights @ np.square(shifted - found.offsets[number])
    return found


def _merged(first: TargetMoments, second: TargetMoments) -> TargetMoments:
    weights = first.weights + second.weights
    shifts = np.where(first.weights > 0, first.shifts, second.shifts)
    step = (second.shifts - shifts) + (second.offsets - first.offsets)
    share = second.weights / np.where(weights > 0, weights, 1)
    squares = first.squares + second.squares + first.weights * share * step * step
    return TargetMoments(weights, shifts, first.offsets + share * step, squares)
