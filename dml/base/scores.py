"""Compare predictions with the truth block by block: for `score`, and for `dml.metrics`."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from dml.base.alignment import RowOrder, row_vector
from dml.base.targets import Labels, labels_of
from dml.engine.drive import drive, in_memory
from dml.engine.long_vectors import is_long
from dml.engine.matrix import Matrix
from dml.engine.passes.to_dask import through_dask
from dml.engine.sample import ALL_ROWS, Weights
from dml.engine.solver import ask
from dml.numerics.arrays import Array
from dml.reductions.target_moments import target_moments
from dml.reductions.totals import ErrorTotals
from dml.storage.memory import MemorySource
from dml.storage.row_vectors import RowValues, column_of


def in_whole_rows(predictions: Matrix) -> Matrix:
    """The same values, without asking for whole rows of the matrix behind them, which may be far wider."""
    if not is_long(predictions, predictions.shape[1]):
        return Matrix(MemorySource(in_memory(predictions)))
    return Matrix(through_dask(predictions.view)) if len(predictions.source.edges[1]) > 2 else predictions


def error_totals(predictions: Matrix, truth: RowValues, weights: RowValues | None) -> Array:
    """The weighted sums of the squared and of the absolute errors, of shape (2, n_targets)."""
    if truth.size != np.prod(predictions.shape):
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has shape {predictions.shape}")
    return drive(ask(predictions, ErrorTotals(truth, weights)), predictions)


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
    if vector.size != len(vector):
        raise ValueError(f"{name} should hold one label for each row, but has shape {vector.shape}")
    return labels_of(vector if vector.ndim == 1 else column_of(vector, 0), X)
