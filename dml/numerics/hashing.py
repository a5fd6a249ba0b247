"""Random bits as a pure function of (key, counter), so that any slice can be made anywhere."""

import numpy as np

from dml.numerics.arrays import Array


def random_bits(key: int, counters: Array) -> Array:
    """64 well-mixed bits for each counter: the output of SplitMix64 at that position."""
    with np.errstate(over="ignore"):
        return _mix(
            _mix(np.uint64(key % 2**64)) + (counters.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        )


def random_uniform(key: int, counters: Array) -> Array:
    """Numbers in [0, 1)."""
    return (random_bits(key, counters) >> np.uint64(11)) * 2.0**-53


def _mix(bits: Array | np.uint64) -> Array:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
