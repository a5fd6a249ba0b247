"""How many rows' worth of evidence each step of a weighted selection has.

    count = sum(w r**2) * sum(w (1 - h)) / sum(w**2 r**2)

`w` holds the weights, and `r` and `h` a model's residuals and leverages. A column of noise is expected to
take one part in `count` of that model's residual sum of squares, whatever the weights mean. For inverse
variances this is about the number of rows. For survey weights, which say nothing of the noise, it is about
Kish's `sum(w)**2 / sum(w**2)`. The weights' scale cancels.

The sums over `w**2` take one pass over the columns that were tried, and only if the weights are unequal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import observations, over_rows
from dml.engine.sample import AllRows, Sample, weights_in
from dml.engine.solver import Solver
from dml.linear_model._greedy.path import Criterion, GreedyPath, Rule
from dml.linear_model._shared.regression_moments import RegressionSide, from_moments
from dml.numerics.arrays import Array
from dml.solvers.precision import Precision
from dml.storage.row_vectors import RowValues
from dml.transforms.columns import select_columns


@dataclass(frozen=True, eq=False)
class _Squared(Sample):
    sample: Sample
    unit: float

    def weights(self, rows: slice) -> Array:
        return (weights_in(rows, self.sample) / self.unit) ** 2


def _extremes(rows: slice, sample: Sample) -> Array:
    """Minus the least weight above zero, and the greatest."""
    weights = weights_in(rows, sample)
    return np.array([-weights.min(initial=np.inf, where=weights > 0), weights.max()])


def step_counts(
    X: Matrix, y: RowValues, sample: Sample, criterion: Criterion | None, paths: Sequence[GreedyPath]
) -> Solver[list[Array] | None]:
    """For each path to the vector `y`, a count for each step. None if the number of rows is the count."""
    if criterion is None or isinstance(sample, AllRows) or not any(paths):
        return None
    negated_least, unit = over_rows(X, _extremes, sample, merge=np.maximum)
    if unit == -negated_least:
        return None
    columns = np.unique(np.concatenate([path.columns for path in paths]))
    side = RegressionSide.of(select_columns(X, columns), y, _Squared(sample, unit))
    squared, _ = yield from from_moments(side, lambda found: (found, True), [Precision.TSQR])
    assert squared.factor is not None
    weight, counts = observations(X, sample)[1] / unit, []
    for path in paths:
        places = np.append(np.searchsorted(columns, path.columns), len(columns))
        shift = squared.origin[places] - np.append(path.means, path.target_mean)
        factor = np.vstack([squared.factor[:, places], squared.weight**0.5 * shift])
        residuals = factor[:, -1:] - factor[:, :-1] @ path.coefficients()
        # `sum(w h)`, and the number of coefficients that were fitted together.
        absorbed, fitted = (
            criterion.intercept * squared.weight / weight,
            criterion.intercept + 0 * path.sizes[1:],
        )
        if path.rule is not Rule.MATCHING:
            gains = np.array([step.gain**2 or np.inf for step in path.steps]) / unit
            absorbed = absorbed + np.cumsum(np.square(np.diff(residuals)).sum(axis=0) / gains)
            fitted += path.sizes[1:]
        spread = np.square(residuals[:, 1:]).sum(axis=0)
        found = path.rss[1:] / unit * (weight - absorbed) / np.where(spread > 0, spread, np.inf)
        # Equal weights give the rows less the coefficients, where the criterion counts all the rows.
        found *= criterion.count / np.maximum(criterion.count - fitted, 1)
        counts.append(np.clip(np.where(spread > 0, found, np.inf), 1, criterion.count))
    return counts
