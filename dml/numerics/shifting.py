"""Subtract a shift from each column and take the sums of what is left, in one sweep."""

import numpy as np

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.numerics.jit import kernel


def shift_columns(values: Array, shift: Array, row_factors: Array, out: Array) -> tuple[Array, Array]:
    """Set `out = row_factors[:, None] * (values - shift)`, and to zero where `shift` is NaN.

    `values` and `out` are both C-ordered or both F-ordered. Returns `row_factors @ out` and the column
    sums of `out ** 2`, taken in float64 before `out` is rounded.
    """
    sums, squares = np.zeros(len(shift)), np.zeros(len(shift))
    if values.flags.c_contiguous:
        _shift_by_rows(values, shift, row_factors, out, sums, squares)
    else:
        _shift_by_columns(values.T, shift, row_factors, out.T, sums, squares)
    return sums, squares


def weight_entries(values: Values, row_factors: Array, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """As `shift_columns` with no shift, for CSR or CSC. The first result is the new entries, in `dtype`."""
    sums, squares = np.zeros(values.shape[1]), np.zeros(values.shape[1])
    data = values.data.astype(FLOAT64)
    starts, places = values.indptr.astype(np.uint64), unsigned(values.indices)
    _weight_entries(starts, places, data, values.format == "csr", row_factors, sums, squares)
    with np.errstate(over="ignore"):
        return data.astype(dtype, copy=False), sums, squares


def unsigned(indices: Array) -> Array:
    """A view that kernels index with, free of checks for negative positions."""
    return np.require(indices, requirements=["C", "A", "W"]).view(f"u{indices.itemsize}")


@kernel
def _weight_entries(
    starts: Array, places: Array, data: Array, by_rows: bool, factors: Array, sums: Array, squares: Array
) -> None:
    for line in range(np.uint64(len(starts) - 1)):
        for entry in range(starts[line], starts[line + np.uint64(1)]):
            row, column = (line, np.uint64(places[entry])) if by_rows else (np.uint64(places[entry]), line)
            data[entry] = value = factors[row] * data[entry]
            sums[column] += factors[row] * value
            squares[column] += value * value


@kernel
def _shift_by_rows(
    rows: Array, shift: Array, factors: Array, out: Array, sums: Array, squares: Array
) -> None:
    for i in range(rows.shape[0]):
        factor = factors[i]
        for j in range(rows.shape[1]):
            value = factor * (rows[i, j] - shift[j])
            value = value if shift[j] == shift[j] else 0.0
            out[i, j] = value
            sums[j] += factor * value
            squares[j] += value * value


@kernel
def _shift_by_columns(
    columns: Array, shift: Array, factors: Array, out: Array, sums: Array, squares: Array
) -> None:
    for j in range(columns.shape[0]):
        offset = shift[j]
        if offset != offset:
            out[j] = 0.0
            continue
        total = total_square = 0.0
        for i in range(columns.shape[1]):
            value = factors[i] * (columns[j, i] - offset)
            out[j, i] = value
            total += factors[i] * value
            total_square += value * value
        sums[j], squares[j] = total, total_square
