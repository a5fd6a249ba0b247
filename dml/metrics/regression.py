"""Errors of numeric predictions. `y_true` is held in memory, and `y_pred` is read once, block by block."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from dml.base.alignment import RowOrder
from dml.base.inputs import as_weights, weighted
from dml.base.parameters import check_choice
from dml.base.targets import as_numbers
from dml.engine.drive import drive
from dml.engine.solver import ask
from dml.io.opening import open as open_matrix
from dml.io.vectors import open_vector
from dml.metrics._totals import ErrorTotals
from dml.numerics.arrays import Array


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """The share of the variance that is explained. Shapes are (n_samples,) or (n_samples, n_targets)."""
    truth, weights, (squares, _) = _errors(y_true, y_pred, sample_weight)
    total_squares = total_sum_of_squares(truth, weights)
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        multioutput = total_squares if total_squares.any() else "uniform_average"
    return _averaged(explained(squares, total_squares, len(truth), force_finite), multioutput)


def mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Shapes are (n_samples,) or (n_samples, n_targets)."""
    return _averaged(_mean_errors(y_true, y_pred, sample_weight)[0], multioutput)


def root_mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Shapes are (n_samples,) or (n_samples, n_targets)."""
    return _averaged(np.sqrt(_mean_errors(y_true, y_pred, sample_weight)[0]), multioutput)


def mean_absolute_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Shapes are (n_samples,) or (n_samples, n_targets)."""
    return _averaged(_mean_errors(y_true, y_pred, sample_weight)[1], multioutput)


def total_sum_of_squares(truth: Array, weights: Array | None) -> Array:
    """Each target's weighted sum of squares about its mean: exactly zero for a constant."""
    shifted = (truth - truth[0]).reshape(len(truth), -1)
    squares = np.square(shifted - np.average(shifted, axis=0, weights=weights))
    return squares.sum(axis=0) if weights is None else weights @ squares


def explained(squares: Array, total_squares: Array, rows: int, force_finite: bool = True) -> Array:
    """R² of each target."""
    if rows < 2:
        warnings.warn("R² is not defined for fewer than two rows", UndefinedMetricWarning, stacklevel=3)
        return np.full(len(total_squares), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = 1 - squares / total_squares
    return np.where(total_squares == 0, squares == 0, shares) if force_finite else shares


def truth_for(y_true: Any, sample_weight: Any, predicted: RowOrder) -> tuple[Any, Array | None, RowOrder]:
    """`weighted`, and the rows to read `y_true` in: those of the predictions, unless only it has names."""
    if sample_weight is not None and not predicted.names.exist and not predicted.names.lost():
        predicted = replace(predicted, names=open_vector(y_true, "y_true").names)
    y_true, weights = weighted(y_true, sample_weight, predicted)
    return y_true, None if weights is None else np.asarray(weights), predicted


def _errors(y_true: Any, y_pred: Any, sample_weight: Any) -> tuple[Array, Array | None, Array]:
    predictions = open_matrix(y_pred)
    y_true, weights, rows = truth_for(y_true, sample_weight, RowOrder.of(predictions, "y_pred"))
    truth = as_numbers(y_true, rows, several=True)
    if truth.size != np.prod(predictions.shape):
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has shape {predictions.shape}")
    return truth, weights, drive(ask(predictions, ErrorTotals(truth, weights)), predictions)


def _mean_errors(y_true: Any, y_pred: Any, sample_weight: Any) -> Array:
    truth, weights, totals = _errors(y_true, y_pred, sample_weight)
    return totals / (len(truth) if weights is None else weights.sum())


def _averaged(values: Array, multioutput: Any) -> Any:
    if not isinstance(multioutput, str):
        return float(
            np.average(values, weights=as_weights(multioutput, len(values), "multioutput", "target"))
        )
    check_choice(multioutput, "multioutput", ("raw_values", "uniform_average"))
    return values if multioutput == "raw_values" else float(values.mean())
