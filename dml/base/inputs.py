"""Turn what users pass for X, vectors and seeds into the engine's terms."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dml.engine.checkpoint.scope import repeatable
from dml.engine.collect import collector
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS, Sample, Weights
from dml.engine.solver import ask
from dml.io.matching import table_column
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.files.data_file import find_file


def as_matrix(X: Any) -> Matrix:
    matrix = open_matrix(X)
    if matrix.source.stored_ndim == 1 and not matrix.transforms:
        raise ValueError(
            f"Expected a 2D array, got a 1D array of {matrix.shape[0]:,} values. Reshape your data with "
            "reshape(-1, 1) if it is one feature, or with reshape(1, -1) if it is one sample."
        )
    return matrix


def in_memory(matrix: Matrix) -> Values:
    """The values of a matrix that is known to be small: a vector, or a view of data already in memory."""
    return drive(ask(matrix, collector(matrix.view)), matrix)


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
    if (file := find_file(sample_weight)) is not None and file.is_table:
        sample_weight = table_column(file, matrix)
    return Weights(as_weights(sample_weight, matrix.shape[0], "sample_weight", "row"))


def as_seed(random_state: Any) -> int:
    """An integer that fixes every draw of one fit."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    drawn = int(check_random_state(random_state).randint(2**31))
    return repeatable(drawn) if random_state is None else drawn
