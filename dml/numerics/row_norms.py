"""Bring rows to unit length."""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

NORMS = ("l1", "l2", "max")


@kernel
def normalise_rows(values: Array, starts: Array, norm: int, out: Array) -> int:
    """Row `i` is `values[starts[i]:starts[i + 1]]`. Returns the first row whose norm is not finite, or -1."""
    for i in range(len(starts) - 1):
        row, scaled, length = values[starts[i] : starts[i + 1]], out[starts[i] : starts[i + 1]], 0.0
        if norm == 1:
            for j in range(len(row)):
                length += np.float64(row[j]) ** 2
            length = np.sqrt(length)
        else:
            # The sum also finds a NaN, which comparisons would skip.
            for j in range(len(row)):
                length += abs(row[j])
        if not np.isfinite(length):
            return i
        if norm == 2:
            length = 0.0
            for j in range(len(row)):
                length = max(length, abs(row[j]))
        length = length if length > 0 else 1.0
        for j in range(len(row)):
            scaled[j] = row[j] / length
    return -1
