"""Turn what users pass for X, vectors and seeds into the engine's terms."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dml.base.alignment import NeededWhere, RowOrder, row_vector
from dml.engine.checkpoint.scope import repeatable
from dml.engine.drive import in_memory
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import first_row, is_long
from dml.engine.sample import ALL_ROWS, Sample, Weights
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.row_vectors import RowValues, RowVector, column_of, constant, mapped


def as_matrix(X: Any) -> Matrix:
    matrix = open_matrix(X)
    if matrix.source.stored_ndim == 1 and not matrix.transforms:
        raise ValueError(
            f"Expected a 2D array, got a 1D array of {matrix.shape[0]:,} values. Reshape your data with "
            "reshape(-1, 1) if it is one feature, or with reshape(1, -1) if it is one sample."
        )
    return matrix


def as_weights(values: Any, length: int, name: str, unit: str) -> Array:
    """One finite, non-negative float64 weight for each row or column."""
    is_one = isinstance(values, Real)
    weights = np.full(length, float(values)) if is_one else _as_float64(values, length, name, unit)
    _check_weights(weights, name, unit)
    return weights


def _as_float64(values: Any, length: int, name: str, unit: str) -> Array:
    opened = open_matrix(values)
    shape = opened.shape[:1] if opened.source.stored_ndim == 1 or opened.shape[1] == 1 else opened.shape
    if shape != (length,):
        raise ValueError(f"{name} has shape {shape}, but X has {length:,} {unit}s; expected ({length},)")
    column = in_memory(opened)
    return np.asarray(column if opened.form.density is None else column.toarray(), FLOAT64).ravel()


def _check_weights(weights: RowValues, name: str, unit: str, X: Matrix | None = None) -> int:
    """How many of them are above zero."""
    position, count = first_row(X, _bad_weights, weights)
    if count:
        raise ValueError(
            f"{name} is {weights[position]} at {unit} {position:,}; weights must be finite and not negative"
        )
    if not (count := first_row(X, _above_zero, weights)[1]):
        raise ValueError(f"Every {name} is zero; at least one weight must be non-zero")
    return count


def _bad_weights(rows: slice, weights: RowValues) -> Array:
    return ~(np.isfinite(weights[rows]) & (weights[rows] >= 0))


def _above_zero(rows: slice, weights: RowValues) -> Array:
    return weights[rows] > 0


def as_sample(sample_weight: Any, matrix: Matrix) -> Sample:
    return with_sample(None, sample_weight, matrix)[1]


def weighted(y: Any, sample_weight: Any, rows: Matrix | RowOrder) -> tuple[Any, RowValues | None]:
    """The float64 weights of the rows, if there are any, and `y`, which needs no value where they are zero.

    Long weights are a `RowVector`.
    """
    if sample_weight is None:
        return y, None
    rows = RowOrder.of(rows)
    weights = _row_weights(sample_weight, rows)
    if _check_weights(weights, "sample_weight", "row", rows.matrix) == rows.count or y is None:
        return y, weights
    return NeededWhere(y, mapped(weights, bool, np.greater, 0)), weights


def _row_weights(sample_weight: Any, rows: RowOrder) -> RowValues:
    if isinstance(sample_weight, Real):
        is_lazy = rows.matrix is not None and is_long(rows.matrix)
        weights = constant(float(sample_weight), rows.count)
        return weights if is_lazy else np.asarray(weights)
    values = row_vector(sample_weight, "sample_weight", rows)
    if isinstance(values, RowVector) and values.size == len(values) and values.dtype.kind in "biuf":
        return mapped(values if values.ndim == 1 else column_of(values, 0), FLOAT64, np.asarray)
    return _as_float64(np.asarray(values), rows.count, "sample_weight", "row")


def with_sample(y: Any, sample_weight: Any, matrix: Matrix) -> tuple[Any, Sample]:
    """`weighted`, with the weights as a sample."""
    y, weights = weighted(y, sample_weight, matrix)
    return y, ALL_ROWS if weights is None else Weights(weights)


def as_seed(random_state: Any) -> int:
    """An integer that fixes every draw of one fit."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    drawn = int(check_random_state(random_state).randint(2**31))
    return repeatable(drawn) if random_state is None else drawn
