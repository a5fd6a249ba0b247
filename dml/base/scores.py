"""Compare predictions with the truth block by block: for `score`, and for `dml.metrics`."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from dml.base.alignment import RowOrder, row_vector
from dml.base.targets import Labels, check_classes, coded
from dml.engine.drive import drive, in_memory
from dml.engine.matrix import Matrix
from dml.engine.passes.to_dask import through_dask
from dml.engine.rows.long_vectors import is_long
from dml.engine.sample import ALL_ROWS, Weights
from dml.engine.solver import ask
from dml.numerics.arrays import Array
from dml.reductions.target_moments import target_moments
from dml.reductions.totals import ErrorTotals, PredictionTotals
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues, column_of
from dml.storage.workspace import Workspace


def reduce_predictions(predictions: Matrix, totals: PredictionTotals) -> Any:
    """In one pass that asks for no whole rows of the matrix behind them, which may be very wide."""
    if not is_long(predictions, predictions.shape[1]):
        return totals.fold(None, Block.of(in_memory(predictions), 0, 0, Workspace()))
    if len(predictions.source.edges[1]) > 2:
        predictions = Matrix(through_dask(predictions.view))
    return drive(ask(predictions, totals), predictions)


def error_totals(predictions: Matrix, truth: RowValues, weights: RowValues | None) -> ErrorTotals:
    if truth.size != np.prod(predictions.shape):
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has shape {predictions.shape}")
    return ErrorTotals(truth, weights)


def total_squares(X: Matrix, truth: RowValues, weights: RowValues | None) -> Array:
    """Each target's weighted sum of squares about its mean."""
    return target_moments(X, truth, [ALL_ROWS if weights is None else Weights(weights)]).squares[0]


def explained(squares: Array, total_squares: Array, rows: int, force_finite: bool = True) -> Array:
    """R² of each target."""
    if rows < 2:
        warnings.warn("R² is not defined for fewer than two rows", UndefinedMetricWarning, stacklevel=3)
        return np.full(len(total_squares), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = 1 - squares / total_squares
    return np.where(total_squares == 0, squares == 0, shares) if force_finite else shares


def labels_to_score(values: Any, name: str, rows: Matrix | RowOrder) -> Labels:
    """One label for each row, which may come as a column."""
    return as_one_label(row_vector(values, name, rows), name, RowOrder.of(rows).matrix)


def as_one_label(vector: RowValues, name: str, X: Matrix | None) -> Labels:
    """It is left to scikit-learn's metric to refuse classes that are measurements."""
    if vector.size != len(vector):
        raise ValueError(f"{name} should hold one label for each row, but has shape {vector.shape}")
    return coded(vector if vector.ndim == 1 else column_of(vector, 0), X, name, check_classes)
