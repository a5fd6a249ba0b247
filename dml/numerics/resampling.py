"""How often a row is drawn, as a pure function of (seed, replicate, row)."""

import math
from functools import lru_cache

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.hashing import random_bits
from dml.numerics.jit import kernel

_RANGE = 2.0**53


def draw_counts(seed: int, replicate: int, rate: float, replace: bool, start: int, stop: int) -> Array:
    """int32 counts of mean `rate` for rows start to stop: Poisson, or 0 and 1 without `replace`."""
    counts = np.empty(stop - start, np.int32)
    _draw(_stream(seed, replicate), start, _cumulative(rate, replace), counts)
    return counts


@lru_cache(maxsize=4096)
def _stream(seed: int, replicate: int) -> np.uint64:
    return np.uint64(random_bits(seed, np.array([replicate]))[0])


@lru_cache(maxsize=64)
def _cumulative(rate: float, replace: bool) -> Array:
    """P(count <= k) in units of 2**-53. No draw reaches the last four entries."""
    if replace:
        counts = range(int(rate + 10 * math.sqrt(rate)) + 20)
        masses = [math.exp(k * math.log(rate) - rate - math.lgamma(k + 1)) for k in counts]
    else:
        masses = [max(1 - rate, 0.0)]
    return (np.append(np.minimum(np.cumsum(masses), 1), np.ones(4)) * _RANGE).astype(np.int64)


@kernel
def scramble(bits: np.uint64) -> np.uint64:
    """One step of SplitMix64, for kernels."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _draw(stream: np.uint64, start: int, cumulative: Array, counts: Array) -> None:
    for i in range(len(counts)):
        bits = scramble(stream + np.uint64(start + i) * np.uint64(0x9E3779B97F4A7C15))
        draw = np.int64(bits >> np.uint64(11))
        count = 0
        for k in range(4):  # the usual counts cost no branch
            count += draw >= cumulative[k]
        while draw >= cumulative[count]:
            count += 1
        counts[i] = count
