"""Subtract a shift from each column and take the sums of what is left, in one sweep."""

import numpy as np

from dml.numerics.arrays import Array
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
