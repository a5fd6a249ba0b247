"""Products with standardised columns and a column of ones, neither of which is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dml.numerics.arrays import FLOAT64, Array, Values, exact_dtype
from dml.numerics.gram import cross_product
from dml.numerics.jit import kernel
from dml.numerics.shifting import unsigned

# The cells that stay in the second-level cache between the two products of a sweep.
_CACHED_CELLS = 100_000
_GRAM_CELLS = 2_000_000

# Given some positions among the rows and their scores, returns their residuals.
Link = Callable[[slice, Array], Array]


@dataclass(frozen=True, eq=False)
class Design(ABC):
    """`A = [(values[rows] - centre) * multipliers, 1]`; the ones are there only with `intercept`."""

    values: Values
    rows: Array
    centre: Array
    multipliers: Array
    intercept: bool

    @staticmethod
    def of(values: Values, rows: Array, centre: Array, multipliers: Array, intercept: bool) -> "Design":
        if not scipy.sparse.issparse(values):
            return _Dense(values, rows, centre, multipliers, intercept)
        values = values if len(rows) == values.shape[0] else values[rows]
        return _Sparse(values.astype(FLOAT64, copy=False), rows, centre, multipliers, intercept)

    @property
    def width(self) -> int:
        return len(self.centre) + self.intercept

    @abstractmethod
    def sweep(self, coefficients: Array, link: Link, norms: Array | None) -> Array:
        """`link(A @ coefficients.T).T @ A`, in float64. Fills `norms` with the rows' squared lengths."""

    @abstractmethod
    def gram(self, positions: Array, weights: Array, dtype: np.dtype) -> Array:
        """`B.T @ diag(weights) @ B` for `B = A[positions]`, from products in `dtype` or better."""

    @abstractmethod
    def powers(self, weights: Array) -> Array:
        """`weights.T @ abs(A)**k` for k of 2 and 3, without the ones."""


class _Dense(Design):
    def sweep(self, coefficients: Array, link: Link, norms: Array | None) -> Array:
        if len(coefficients) == 1:
            return self._sweep_one(coefficients[0], link, norms)[None]
        step = min(max(_CACHED_CELLS // self.width, 4 * len(coefficients)), len(self.rows))
        buffer, ones, total = np.empty((step, self.width)), np.ones(step), 0.0
        norms = np.empty(len(self.rows)) if norms is None else norms
        for top in range(0, len(self.rows), step):
            part = slice(top, top + step)
            rows = self._standardised(self.rows[part], ones, buffer, norms[part])
            total += link(part, rows @ coefficients.T).T @ rows
        return np.asarray(total)

    def _sweep_one(self, coefficients: Array, link: Link, norms: Array | None) -> Array:
        """For one vector, standardise inside the products: storing the rows would cost more than they do."""
        width, step = len(self.centre), max(2 * _CACHED_CELLS // self.width, 1)
        slopes, offset = coefficients[:width] * self.multipliers, coefficients[width:].sum()
        norms, total = np.empty(0) if norms is None else norms, np.zeros(width + 1)
        for top in range(0, len(self.rows), step):
            part = slice(top, top + step)
            values, rows = self._readable(self.rows[part])
            scores = _times(values, rows, self.centre, self.multipliers, slopes, offset, norms[part])
            _add_combination(values, rows, self.centre, link(part, scores), total)
        total[:width] *= self.multipliers
        return total[: self.width]

    def gram(self, positions: Array, weights: Array, dtype: np.dtype) -> Array:
        step = min(max(_GRAM_CELLS // self.width, 2 * self.width), len(positions))
        buffer, norms = np.empty((step, self.width), dtype), np.empty(step)
        total: Any = 0.0
        for top in range(0, len(positions), step):
            part = slice(top, top + step)
            rows = self._standardised(self.rows[positions[part]], np.sqrt(weights[part]), buffer, norms)
            total += cross_product(rows)
        return np.asarray(total)

    def powers(self, weights: Array) -> Array:
        step = min(max(_CACHED_CELLS // self.width, 1), len(self.rows))
        buffer, ones, norms = np.empty((step, len(self.centre))), np.ones(step), np.empty(step)
        total = np.zeros((2, weights.shape[1], len(self.centre)))
        for top in range(0, len(self.rows), step):
            part = slice(top, top + step)
            sizes = np.abs(self._standardised(self.rows[part], ones, buffer, norms))
            squares = sizes * sizes
            total += weights[part].T @ squares, weights[part].T @ (squares * sizes)
        return total

    def _standardised(self, rows: Array, factors: Array, buffer: Array, norms: Array) -> Array:
        out = buffer[: len(rows)]
        _standardise(*self._readable(rows), factors, self.centre, self.multipliers, out, norms)
        return out

    def _readable(self, rows: Array) -> tuple[Array, Array]:
        """Values of a kind that the kernels are compiled for, and where those rows are in them."""
        values = self.values
        if not (values.flags.c_contiguous and values.flags.aligned and values.dtype.char in "fd"):
            values, rows = np.ascontiguousarray(values[rows], exact_dtype(values.dtype)), np.arange(len(rows))
        values = values.view()
        values.flags.writeable = False
        return values, rows


@kernel
def _times(
    values: Array, rows: Array, centre: Array, multipliers: Array, slopes: Array, offset: float, norms: Array
) -> Array:
    scores = np.empty((len(rows), 1))
    for i in range(len(rows)):
        row, score, norm = values[rows[i]], offset, 1.0
        for j in range(len(centre)):
            score += (row[j] - centre[j]) * slopes[j]
        scores[i, 0] = score
        if len(norms):
            for j in range(len(centre)):
                norm += ((row[j] - centre[j]) * multipliers[j]) ** 2
            norms[i] = norm
    return scores


@kernel
def _add_combination(values: Array, rows: Array, centre: Array, residuals: Array, total: Array) -> None:
    """Two rows at a time, which halves the stores. The last entry of `total` is for the column of ones."""
    for i in range(0, len(rows), 2):
        other = min(i + 1, len(rows) - 1)
        first, second = values[rows[i]], values[rows[other]]
        a, b = residuals[i, 0], residuals[other, 0] * (other > i)
        for j in range(len(centre)):
            total[j] += a * (first[j] - centre[j]) + b * (second[j] - centre[j])
        total[len(centre)] += a + b


@kernel
def _standardise(
    values: Array, rows: Array, factors: Array, centre: Array, multipliers: Array, out: Array, norms: Array
) -> None:
    width = len(centre)
    for i in range(len(rows)):
        row, target, factor, norm = values[rows[i]], out[i], factors[i], 1.0
        for j in range(width):
            value = (row[j] - centre[j]) * multipliers[j]
            target[j] = factor * value
            norm += value * value
        if len(target) > width:
            target[width] = factor
        norms[i] = norm


class _Sparse(Design):
    """Centring comes after the products, so the caller shifts any column whose mean dwarfs its spread."""

    def sweep(self, coefficients: Array, link: Link, norms: Array | None) -> Array:
        slopes = coefficients[:, : len(self.centre)] * self.multipliers
        scores = _product(self.values, slopes.T, transposed=False)
        scores += (coefficients[:, -1] if self.intercept else 0.0) - slopes @ self.centre
        residuals = link(slice(0, len(self.rows)), scores)
        if norms is not None:
            norms[:] = 1 + self._with_data(self.values, self.values.data**2) @ self.multipliers**2
        sums = residuals.sum(axis=0)[:, None]
        total = (_product(self.values, residuals, transposed=True).T - sums * self.centre) * self.multipliers
        return np.hstack([total, sums]) if self.intercept else total

    def gram(self, positions: Array, weights: Array, dtype: np.dtype) -> Array:
        rows, roots, width = self.values[positions].tocsr(), np.sqrt(weights), len(self.centre)
        rows = self._with_data(rows, rows.data * np.repeat(roots, np.diff(rows.indptr)))
        sums, weight = roots @ rows, weights.sum()
        total = np.empty((self.width, self.width))
        inner = total[:width, :width]
        inner[:] = cross_product(rows)
        centred_sums = sums - weight * self.centre
        inner -= np.column_stack([sums, self.centre]) @ np.vstack([self.centre, centred_sums])
        inner *= self.multipliers
        inner *= self.multipliers[:, None]
        if self.intercept:
            total[-1] = total[:, -1] = np.append(centred_sums * self.multipliers, weight)
        return total

    def powers(self, weights: Array) -> Array:
        rows = self.values.tocsr()
        sizes = np.abs(rows.data - self.centre[rows.indices]) * self.multipliers[rows.indices]
        empty = np.abs(self.centre) * self.multipliers
        # The weight of the cells that are not stored, which all have one value.
        absent = np.maximum(
            weights.sum(axis=0)[:, None] - weights.T @ self._with_data(rows, np.ones(rows.nnz)), 0
        )
        return np.array([weights.T @ self._with_data(rows, sizes**k) + absent * empty**k for k in (2, 3)])

    @staticmethod
    def _with_data(values: Values, data: Array) -> Values:
        return type(values)((data, values.indices, values.indptr), shape=values.shape)


def _product(values: Values, right: Array, transposed: bool) -> Array:
    """For one vector a kernel is faster than SciPy, whose transpose of a slab is a copy."""
    if right.shape[1] > 1:
        return (values.T if transposed else values) @ right
    out = np.zeros(values.shape[transposed])
    vector, data = (np.require(array, FLOAT64, ["C", "A", "W"]) for array in (right[:, 0], values.data))
    gathers = (values.format == "csr") != transposed
    _sparse_times(values.indptr.astype(np.uint64), unsigned(values.indices), data, gathers, vector, out)
    return out[:, None]


@kernel
def _sparse_times(
    starts: Array, places: Array, data: Array, gathers: bool, vector: Array, out: Array
) -> None:
    for line in range(len(starts) - 1):
        if gathers:
            total = 0.0
            for entry in range(starts[line], starts[line + 1]):
                total += data[entry] * vector[places[entry]]
            out[line] = total
        else:
            factor = vector[line]
            for entry in range(starts[line], starts[line + 1]):
                out[places[entry]] += factor * data[entry]
