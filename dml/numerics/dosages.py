"""From the allele indices of genotype calls to counts of alternate alleles."""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

_MISSING, _PADDING = -1, -2


@kernel
def count_alternates(alleles: Array, ploidy: int, out: Array) -> None:
    """`alleles` has `ploidy` values for each of `out`. A call with a missing allele, or with none, is NaN."""
    if ploidy == 2:
        # A fixed stride vectorises.
        for call in range(len(out)):
            first, second = alleles[2 * call], alleles[2 * call + 1]
            unknown = (first == _MISSING) | (second == _MISSING) | (max(first, second) == _PADDING)
            out[call] = np.float32(np.nan) if unknown else np.float32(first > 0) + np.float32(second > 0)
        return
    for call in range(len(out)):
        count = called = missing = 0
        for place in range(call * ploidy, (call + 1) * ploidy):
            count += alleles[place] > 0
            called += alleles[place] >= 0
            missing += alleles[place] == _MISSING
        out[call] = count if called and not missing else np.nan


@kernel
def standardise(
    values: Array, by_variants: bool, mean: Array, factor: Array, ploidy: float, out: Array
) -> int:
    """Set `out` to `(values - mean) * factor`, with 0 for NaN. Counts values outside 0 to `ploidy`.

    A variant is a row if `by_variants`, and otherwise a column.
    """
    invalid = 0
    for i in range(len(values)):
        for j in range(values.shape[1]):
            value = values[i, j]
            invalid += (value < 0) | (value > ploidy)
        if by_variants:
            centre, scale = mean[i], factor[i]
            for j in range(values.shape[1]):
                value = values[i, j]
                out[i, j] = ((value if value == value else centre) - centre) * scale
        else:
            for j in range(values.shape[1]):
                value, centre = values[i, j], mean[j]
                out[i, j] = ((value if value == value else centre) - centre) * factor[j]
    return invalid
