"""Open the arguments of a metric."""

from dataclasses import replace
from typing import Any

from dml.base.alignment import RowOrder
from dml.base.inputs import weighted
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import is_long, sample_totals
from dml.engine.sample import Weights
from dml.io.lazy_vectors import rows_matrix
from dml.io.opening import open as open_matrix
from dml.io.vectors import Vector, open_vector
from dml.storage.row_vectors import RowValues


def truth_for(y_true: Any, sample_weight: Any, predicted: RowOrder) -> tuple[Any, RowValues | None, RowOrder]:
    """`weighted`, and the rows to read `y_true` in: those of the predictions, unless only it has names."""
    names = predicted.names
    if sample_weight is not None and not (names.exist or names.implied or names.lost()):
        predicted = replace(predicted, names=open_vector(y_true, "y_true").names)
    return *weighted(y_true, sample_weight, predicted), predicted


def total_weight(X: Matrix, weights: RowValues | None) -> float:
    return X.shape[0] if weights is None else sample_totals(X, [Weights(weights)])[1][0]


def long_numbers(predicted: Vector) -> Matrix | None:
    """Them as a matrix, if they are lazy numbers that are too long to load."""
    if long_rows(predicted) is None or predicted.unread.dtype.kind not in "biuf":
        return None
    return open_matrix(predicted.unread).with_names(predicted.names)


def long_rows(predicted: Vector) -> Matrix | None:
    """Their `rows_matrix`, if they are too long to load."""
    rows = rows_matrix(predicted)
    return rows if rows is not None and is_long(rows, rows.shape[1]) else None
