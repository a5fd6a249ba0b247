"""Rows of random matrices, each a pure function of (seed, input column).

Saved models hold only the seed, so the values made here must never change.
"""

from functools import cache

import numpy as np
from scipy.special import ndtri

from dml.numerics.arrays import FLOAT32, Array
from dml.numerics.hashing import random_bits
from dml.numerics.jit import kernel

_HASHES_IN_CACHE = 16_384
# Rows that go through the sign map together (shorter loops are unrolled, and then not vectorised), and
# the columns of them that are transposed at a time.
_LANES, _STRIP = 64, 64


def normal_rows(seed: int, columns: Array, width: int) -> Array:
    """Standard normal float32 values of shape (len(columns), width). Each takes 16 random bits."""
    hashes = -(-width // 4)
    out = np.empty((len(columns), width), FLOAT32)
    step = max(_HASHES_IN_CACHE // hashes, 1)
    for top in range(0, len(columns), step):
        bits = _bits(seed, columns[top : top + step], hashes).astype("<u8", copy=False).view("<u2")
        _normal_quantiles().take(bits[:, :width], out=out[top : top + step], mode="wrap")
    return out


@cache
def _normal_quantiles() -> Array:
    # The rounding makes them exact in float32, and independent of the last digits of `ndtri`.
    return (np.round(ndtri((np.arange(2**16) + 0.5) / 2**16) * 2**18) / 2**18).astype(FLOAT32)


def sign_rows(seed: int, columns: Array, width: int, entries: int) -> tuple[Array, Array]:
    """Places and signs of shape (len(columns), entries): one in each of `entries` bands of `width`."""
    bits = _bits(seed, columns, entries)
    edges = (np.arange(entries + 1) * width // entries).astype(np.uint64)
    places = edges[:-1] + ((bits >> np.uint64(32)) * np.diff(edges) >> np.uint64(32))
    return places.astype(np.uint32), 1 - 2 * (bits & np.uint64(1)).astype(FLOAT32)


def _bits(seed: int, columns: Array, count: int) -> Array:
    return random_bits(seed, columns.astype(np.int64)[:, None] * count + np.arange(count))


@kernel
def add_signed(values: Array, first: int, places: Array, signs: Array, out: Array) -> None:
    """`out[:, places[j, e]] += signs[j, e] * values[:, first + j]`, vectorised across rows."""
    strip = np.zeros((_STRIP, _LANES), out.dtype)
    totals = np.empty((out.shape[1], _LANES), out.dtype)
    for top in range(0, len(values), _LANES):
        lanes = min(_LANES, len(values) - top)
        totals[:] = 0
        for left in range(0, len(places), _STRIP):
            count = min(_STRIP, len(places) - left)
            for lane in range(lanes):
                row = values[top + lane, first + left : first + left + count]
                for j in range(count):
                    strip[j, lane] = row[j]
            for j in range(count):
                for entry in range(places.shape[1]):
                    place, sign = places[left + j, entry], signs[left + j, entry]
                    for lane in range(_LANES):
                        totals[place, lane] += sign * strip[j, lane]
        for lane in range(lanes):
            for place in range(out.shape[1]):
                out[top + lane, place] += totals[place, lane]
