"""Sums and extremes of each column's values, leaving out NaN."""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# Per column: a shift, which is one of its values; the weight of its values; their weighted sums about the
# shift, and of the squares; the lowest and the highest; and the weight of its NaN.
Sums = tuple[Array, Array, Array, Array, Array, Array, Array]


@kernel
def dense_sums(values: Array, weights: Array) -> Sums:
    width = values.shape[1]
    shift, unset = np.full(width, np.nan), width
    weight, sums, squares, missing = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    low, high = np.full(width, np.inf, values.dtype), np.full(width, -np.inf, values.dtype)
    for i in range(len(values)):
        row, share = values[i], weights[i]
        if share == 0:
            continue
        if unset:
            unset = 0
            for j in range(width):
                shift[j] = shift[j] if shift[j] == shift[j] else row[j]
                unset += shift[j] != shift[j]
        # Short loops over few arrays vectorise; one long one does not.
        for j in range(width):
            step = row[j] - shift[j] if row[j] == row[j] else 0.0
            sums[j] += share * step
            squares[j] += share * step * step
        for j in range(width):
            weight[j] += share if row[j] == row[j] else 0.0
            missing[j] += 0.0 if row[j] == row[j] else share
        for j in range(width):
            low[j] = row[j] if row[j] < low[j] else low[j]
            high[j] = row[j] if row[j] > high[j] else high[j]
    return shift, weight, sums, squares, low.astype(np.float64), high.astype(np.float64), missing


@kernel
def sparse_sums(
    data: Array, indices: Array, starts: Array, by_rows: bool, weights: Array, width: int
) -> Sums:
    """Of a CSR or CSC matrix, with the zeros that it does not store."""
    shift, entries = np.full(width, np.nan), np.zeros(width, np.int64)
    weight, sums, squares, missing = np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width)
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for line in range(len(starts) - 1):
        for entry in range(starts[line], starts[line + 1]):
            j = indices[entry] if by_rows else line
            value, share = data[entry], weights[line if by_rows else indices[entry]]
            if share == 0:
                continue
            entries[j] += 1
            if value != value:
                missing[j] += share
                continue
            if weight[j] == 0:
                shift[j] = value
            weight[j] += share
            sums[j] += share * (value - shift[j])
            squares[j] += share * (value - shift[j]) ** 2
            low[j], high[j] = min(low[j], value), max(high[j], value)
    rows, total = np.count_nonzero(weights), weights.sum()
    for j in range(width):
        if entries[j] < rows:
            # Move the shift to zero, about which the unstored values add nothing.
            if weight[j] > 0:
                squares[j] += shift[j] * (2 * sums[j] + weight[j] * shift[j])
                sums[j] += weight[j] * shift[j]
            shift[j], weight[j] = 0.0, total - missing[j]
            low[j], high[j] = min(low[j], 0.0), max(high[j], 0.0)
    return shift, weight, sums, squares, low, high, missing
