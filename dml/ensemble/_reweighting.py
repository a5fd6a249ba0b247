"""AdaBoost's arithmetic for a slice of rows. The vectors are arrays or lazy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dml.engine.sample import Sample
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.row_vectors import RowValues

# Of an error relative to the largest.
LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda relative: relative,
    "square": np.square,
    "exponential": lambda relative: -np.expm1(-relative),
}
_EPS = np.finfo(FLOAT64).eps


def shares(rows: slice, weights: RowValues, total: float, sample: Sample) -> Array:
    """They have a floor, because a row whose weight underflowed to zero would never come back."""
    given = sample.weights(rows)
    return np.maximum(weights[rows] / total, _EPS if given is None else _EPS * (given > 0))


def drawn(rows: slice, weights: RowValues, size: int, seed: int) -> Array:
    """A Poisson bootstrap that expects `size` of all the rows. The draws depend on where the slice starts."""
    return np.random.default_rng([seed, rows.start]).poisson(weights[rows] * size)


def wrong(rows: slice, predicted: RowValues, codes: RowValues) -> Array:
    return np.not_equal(predicted[rows], codes[rows]).astype(FLOAT64)


def errors(rows: slice, predicted: RowValues, y: RowValues, sample: Sample) -> Array:
    found, given = np.abs(predicted[rows] - y[rows]), sample.weights(rows)
    return found if given is None else np.where(given > 0, found, 0.0)


def largest(rows: slice, values: RowValues) -> float:
    return float(values[rows].max())


def relative_losses(rows: slice, errors: RowValues, largest: float, loss: str) -> Array:
    return LOSSES[loss](errors[rows] / largest)


def loss_and_weight(rows: slice, losses: RowValues, weights: RowValues) -> Array:
    return np.array([(weights[rows] * losses[rows]).sum(), weights[rows].sum()])


def raised(rows: slice, weights: RowValues, losses: RowValues, largest: float, alpha: float) -> Array:
    """The next weights, but for a common factor that keeps them from overflowing."""
    return weights[rows] * np.exp(alpha * (losses[rows] - largest))
