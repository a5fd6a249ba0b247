"""Summaries of `X.T @ X` that can be built for any split of the rows and then combined."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.numerics.arrays import FLOAT64, Array, Values
from dml.numerics.gram import add_sparse_cross_product, cross_product


class Summary(ABC):
    """What to keep of some rows, and how to put two such things together."""

    # Whether totals add, so that the mean's part can be subtracted later. If not, rows must be centred.
    additive = True
    # The rows from `add_row` are kept one by one.
    keeps_rows = False

    @abstractmethod
    def of(self, values: Values, start: int) -> Any:
        """The summary of rows numbered from `start`. It shares no memory with `values`."""

    def combine(self, first: Any, second: Any) -> Any:
        """Changes neither."""
        return np.add(first, second, dtype=FLOAT64)

    def add(self, total: Any, values: Values, start: int) -> Any:
        """Include more rows; `total` may be None, and may be changed."""
        part = self.of(values, start)
        if total is None or not self.additive:
            return part if total is None else self.combine(total, part)
        total = total.astype(FLOAT64, copy=False)
        total += part
        return total

    def add_row(self, total: Any, row: Array, sign: float = 1.0) -> Any:
        """Include one float64 row, or with a negative sign take it away. `total` may be changed."""
        return self.add(total, row[None, :], 0)

    @abstractmethod
    def nbytes(self, width: int) -> int: ...

    def swept_bytes(self, width: int) -> int:
        """The part of `nbytes` that every `add` goes over."""
        return self.nbytes(width)

    def operations(self, width: int, density: float | None) -> float:
        """The floating-point operations for each stored value."""
        return 0.0


def add_outer(total: Array, left: Array, right: Array) -> Array:
    """`total + outer(left, right)` in float64, in place if it can be, through small temporaries."""
    total = total.astype(FLOAT64, copy=False)
    step = max(32_768 // max(len(right), 1), 1)
    for top in range(0, len(left), step):
        total[top : top + step] += left[top : top + step, None] * right
    return total


@dataclass(frozen=True)
class Gram(Summary):
    """`X.T @ X` itself."""

    def of(self, values: Values, start: int) -> Array:
        return cross_product(values)

    def add(self, total: Array | None, values: Values, start: int) -> Array:
        if total is None or isinstance(values, np.ndarray):
            return super().add(total, values, start)
        return add_sparse_cross_product(total, values)

    def add_row(self, total: Array, row: Array, sign: float = 1.0) -> Array:
        return add_outer(total, sign * row, row)

    def nbytes(self, width: int) -> int:
        return 8 * width * width

    def operations(self, width: int, density: float | None) -> float:
        return width * (density or 1.0)

    def bordered(self, total: Array, cross: Array, corner: Array) -> Array:
        """The total for `[X Y]`, from that for `X`, `cross = Y.T @ X` and `corner = Y.T @ Y`."""
        return np.block([[total, cross.T], [cross, corner]])


@dataclass(frozen=True)
class GramBand(Gram):
    """The rows `start:stop` of `X.T @ X`, from the diagonal on, for dense values."""

    start: int
    # None in the last band.
    stop: int | None

    @staticmethod
    def covering(width: int, count: int) -> list["GramBand"]:
        """Bands with about equal parts of the upper triangle, so that they take equally long."""
        starts = [int(width * (1 - (1 - band / count) ** 0.5)) for band in range(count)]
        return list(map(GramBand, starts, [*starts[1:], None]))

    @staticmethod
    def joined(bands: Sequence[Array]) -> Array:
        """The whole Gram, from the totals of the bands that cover it."""
        whole, start = np.empty((bands[0].shape[1],) * 2), 0
        for band in bands:
            stop = start + len(band)
            whole[start:stop, start:] = band
            whole[stop:, start:stop] = band[:, len(band) :].T
            start = stop
        return whole

    def of(self, values: Values, start: int) -> Array:
        own, later = values[:, self.start : self.stop], values[:, self.start :]
        count = own.shape[1]
        out = np.empty((count, later.shape[1]), values.dtype)
        # On its own, the symmetric part takes half the arithmetic.
        np.matmul(own.T, own, out=out[:, :count])
        np.matmul(own.T, later[:, count:], out=out[:, count:])
        return out

    def add_row(self, total: Array, row: Array, sign: float = 1.0) -> Array:
        return add_outer(total, sign * row[self.start : self.stop], row[self.start :])

    def nbytes(self, width: int) -> int:
        return 8 * len(range(width)[self.start : self.stop]) * (width - self.start)

    def operations(self, width: int, density: float | None) -> float:
        left = 0 if self.stop is None else width - self.stop
        return ((width - self.start) ** 2 - left**2) / width

    def bordered(self, total: Array, cross: Array, corner: Array) -> Array:
        if self.stop is None:
            return super().bordered(total, cross[:, self.start :], corner)
        return np.hstack([total, cross[:, self.start : self.stop].T])


@dataclass(frozen=True, eq=False)
class GramTimes(Summary):
    """`(X.T @ X @ vectors).T`, without the Gram."""

    vectors: Array

    def of(self, values: Values, start: int) -> Array:
        return (values @ self.vectors).T @ values

    def add_row(self, total: Array, row: Array, sign: float = 1.0) -> Array:
        return add_outer(total, sign * (row @ self.vectors), row)

    def nbytes(self, width: int) -> int:
        return 8 * self.vectors.size

    def operations(self, width: int, density: float | None) -> float:
        return 4 * self.vectors.shape[1]


@dataclass(frozen=True)
class Triangle(Summary):
    """The factor R of `X = QR`, with at most as many rows as columns. It does not square the condition."""

    additive = False

    def of(self, values: Values, start: int) -> Array:
        rows, width = values.shape
        batch = max(16 * width, 1024)
        if width <= 128 and rows >= 2 * batch:
            # Narrow factorisations are bound by memory traffic, so do them in pieces that stay in cache.
            whole = rows - rows % batch
            factors = np.linalg.qr(values[:whole].reshape(-1, batch, width), mode="r")
            return self.of(np.concatenate([factors.reshape(-1, width), values[whole:]]), start)
        return np.linalg.qr(values, mode="r")

    def combine(self, first: Array, second: Array) -> Array:
        return np.linalg.qr(np.concatenate([first, second]), mode="r")

    def nbytes(self, width: int) -> int:
        # Combining stacks two factors, and LAPACK works on a copy of the stack.
        return 24 * width * width

    def operations(self, width: int, density: float | None) -> float:
        # Twice a Gram's, at a quarter of its speed.
        return 8 * width


@dataclass(frozen=True)
class KeptRows(Summary):
    """The rows themselves, for a few rows that are in memory already."""

    additive = False

    def of(self, values: Values, start: int) -> Array:
        return values.copy()

    def combine(self, first: Array, second: Array) -> Array:
        return np.concatenate([first, second], dtype=first.dtype)

    def nbytes(self, width: int) -> int:
        return 0
