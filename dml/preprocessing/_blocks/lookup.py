"""Find values among each column's own sorted levels."""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel


@kernel
def find_levels(values: Array, levels: Array, starts: Array) -> Array:
    """Positions in `levels`, or -1. Column `j` has `levels[starts[j]:starts[j + 1]]`, with any NaN last."""
    found = np.empty(values.shape, np.intp)
    for i in range(len(values)):
        for j in range(values.shape[1]):
            value, place, length = values[i, j], starts[j], starts[j + 1] - starts[j]
            if value != value:
                place += length - 1
                found[i, j] = place if levels[place] != levels[place] else -1
                continue
            while length > 1:
                half = length // 2
                place += half * (levels[place + half] <= value)
                length -= half
            found[i, j] = place if levels[place] == value else -1
    return found
