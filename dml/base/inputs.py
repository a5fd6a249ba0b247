"""Turn what users pass for X, vectors and seeds into the engine's terms."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dml.base.alignment import NeededWhere, RowOrder, read_vector
from dml.engine.checkpoint.scope import repeatable
from dml.engine.drive import in_memory
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS, Sample, Weights
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import FLOAT64, Array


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
    if isinstance(values, Real):
        weights = np.full(length, float(values))
    else:
        opened = open_matrix(values)
        shape = opened.shape[:1] if opened.source.stored_ndim == 1 or opened.shape[1] == 1 else opened.shape
        if shape != (length,):
            raise ValueError(f"{name} has shape {shape}, but X has {length:,} {unit}s; expected ({length},)")
        column = in_memory(opened)
        weights = np.asarray(column if opened.form.density is None else column.toarray(), FLOAT64).ravel()
    for position in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))[:1]:
        raise ValueError(
            f"{name} is {weights[position]} at {unit} {position:,}; weights must be finite and not negative"
        )
    if not weights.any():
        raise ValueError(f"Every {name} is zero; at least one weight must be non-zero")
    return weights


def as_sample(sample_weight: Any, matrix: Matrix) -> Sample:
    if sample_weight is None:
        return ALL_ROWS
    return Weights(row_weights(sample_weight, matrix))


def row_weights(sample_weight: Any, rows: Matrix | RowOrder) -> Array:
    rows = RowOrder.of(rows)
    if not isinstance(sample_weight, Real):
        sample_weight = read_vector(sample_weight, "sample_weight", rows)
    return as_weights(sample_weight, rows.count, "sample_weight", "row")


def weighted(y: Any, sample_weight: Any, rows: Matrix | RowOrder) -> tuple[Any, Array | None]:
    """The weights of the rows, if there are any, and `y`, which needs no value where they are zero."""
    if sample_weight is None:
        return y, None
    weights = row_weights(sample_weight, rows)
    return (y if y is None or weights.all() else NeededWhere(y, weights > 0)), weights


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
