"""How often each distinct value, or combination of values, occurs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml.numerics.arrays import Array


def distinct(values: Array) -> tuple[Array, Array]:
    """The sorted distinct values of a vector, and the position of each value among them."""
    if values.dtype.kind in "bi" and len(values):
        low = int(values.min())
        if int(values.max()) - low < len(values):
            # Labels are mostly small numbers, which need no sort.
            offsets = np.subtract(values, low, dtype=np.int64)
            seen = np.bincount(offsets) > 0
            return (np.flatnonzero(seen) + low).astype(values.dtype), (np.cumsum(seen) - 1)[offsets]
    return np.unique(values, return_inverse=True)


@dataclass(frozen=True, eq=False)
class Tally:
    """Combination `i` is `[key[i] for key in keys]`. They are sorted, and tallies of other rows add to it."""

    keys: tuple[Array, ...]
    totals: Array

    @staticmethod
    def of(vectors: Sequence[Array], weights: Array | None = None) -> "Tally":
        """Combinations whose weights are all zero are still listed."""
        values, codes = zip(*map(distinct, vectors), strict=True)
        shape = tuple(map(len, values))
        if not math.prod(shape):
            return Tally(values, np.zeros(0, np.int64))
        seen, places = distinct(np.ravel_multi_index(codes, shape))  # type: ignore[arg-type]
        keys = (known[at] for known, at in zip(values, np.unravel_index(seen, shape), strict=True))
        return Tally(tuple(keys), np.bincount(places, weights))

    def __add__(self, other: "Tally") -> "Tally":
        keys = [np.concatenate(pair) for pair in zip(self.keys, other.keys, strict=True)]
        return Tally.of(keys, np.concatenate([self.totals, other.totals]))
