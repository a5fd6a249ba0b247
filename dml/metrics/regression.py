"""Errors of numeric predictions. `y_pred` is read once, block by block, beside its rows of `y_true`."""

from typing import Any, NamedTuple

import numpy as np

from dml.base.alignment import RowOrder
from dml.base.inputs import as_weights
from dml.base.parameters import check_choice
from dml.base.scores import error_totals, explained, total_squares
from dml.base.targets import as_numbers
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.solver import ask
from dml.io.opening import open as open_matrix
from dml.metrics._inputs import total_weight, truth_for
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """The share of the variance that is explained. Shapes are (n_samples,) or (n_samples, n_targets)."""
    compared = _compared(y_true, y_pred, sample_weight)
    squares, totals = compared.errors()[0], total_squares(*compared)
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        multioutput = totals if totals.any() else "uniform_average"
    return _averaged(explained(squares, totals, len(compared.truth), force_finite), multioutput)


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


class _Compared(NamedTuple):
    predictions: Matrix
    truth: RowValues
    weights: RowValues | None

    def errors(self) -> Array:
        """The weighted sums of the squared and of the absolute errors, of shape (2, n_targets)."""
        return drive(ask(self.predictions, error_totals(*self)), self.predictions)


def _compared(y_true: Any, y_pred: Any, sample_weight: Any) -> _Compared:
    predictions = open_matrix(y_pred)
    y_true, weights, rows = truth_for(y_true, sample_weight, RowOrder.of(predictions, "y_pred"))
    return _Compared(predictions, as_numbers(y_true, rows, several=True, lazy=True), weights)


def _mean_errors(y_true: Any, y_pred: Any, sample_weight: Any) -> Array:
    compared = _compared(y_true, y_pred, sample_weight)
    return compared.errors() / total_weight(compared.predictions, compared.weights)


def _averaged(values: Array, multioutput: Any) -> Any:
    if not isinstance(multioutput, str):
        return float(
            np.average(values, weights=as_weights(multioutput, len(values), "multioutput", "target"))
        )
    check_choice(multioutput, "multioutput", ("raw_values", "uniform_average"))
    return values if multioutput == "raw_values" else float(values.mean())
