"""Blocks of CSR or CSC values. Only `dense` and `contiguous` fill in their zeros."""

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dml.numerics.arrays import FLOAT64, Array, Values, exact_dtype
from dml.numerics.observed import Sums, sparse_sums
from dml.numerics.shifting import weight_entries
from dml.storage.block.base import Block
from dml.storage.tiles import compressed


class SparseBlock(Block):
    """Only columns whose mean dwarfs their spread are shifted, because they have hardly any zeros to fill."""

    @staticmethod
    def holds(values: Values) -> bool:
        return scipy.sparse.issparse(values)

    def dense(self, dtype: DTypeLike | None = None) -> Array:
        return self.values.astype(self.values.dtype if dtype is None else dtype, copy=False).toarray()

    @property
    def array(self) -> Values:
        return self.values

    def by_rows(self) -> Values:
        return self.values.tocsr()

    def by_columns(self) -> Values:
        return self.values.tocsc()

    @property
    def stored(self) -> Array:
        return self.values.data

    def stored_positions(self, axis: int) -> Array:
        entries = self.values.tocoo(copy=False)
        return entries.col if axis else entries.row

    def beside_stored(self, by_column: Array) -> Array:
        own, values = by_column[self.columns], self.values
        return own.take(values.indices) if values.format == "csr" else own.repeat(np.diff(values.indptr))

    def storing(self, stored: Array) -> Block:
        parts = stored, self.values.indices.copy(), self.values.indptr.copy()
        return self.holding(type(self.values)(parts, shape=self.shape))

    def indicator(self, where: Array, dtype: DTypeLike) -> Values:
        ones = self.storing(where.astype(dtype)).values
        ones.eliminate_zeros()
        return ones

    def floating(self) -> Block:
        return self.holding(self.values.astype(FLOAT64, copy=False))

    def take(self, columns: Array) -> Values:
        return self.values[:, columns]

    def scattered(self, places: Array, width: int) -> Values:
        entries, shape = self.values.tocoo(), (self.shape[0], width)
        return scipy.sparse.csr_array((entries.data, (entries.row, places[entries.col])), shape=shape)

    def appended(self, more: Values, axis: int) -> Values:
        return (scipy.sparse.hstack if axis else scipy.sparse.vstack)([self.values, more], format="csr")

    def normalised_rows(self, norm: str, dtype: np.dtype) -> Block:
        rows = self.holding(self.by_rows())
        values, starts = rows.stored.astype(dtype, copy=False), rows.values.indptr.astype(np.intp)
        return rows._normalise(values, starts, norm, rows.fresh(dtype))

    def column_squares(self, weights: Array) -> Array:
        return weights @ self.values.power(2)

    def observed_sums(self, weights: Array) -> Sums:
        values = self.values
        entries = values.data.astype(exact_dtype(values.dtype), copy=False), values.indices, values.indptr
        return sparse_sums(*entries, values.format == "csr", weights, self.shape[1])

    def _columns_to_shift(self, rows: Array) -> tuple[Array | slice, Array]:
        sampled = self.values[rows]
        full = np.flatnonzero(sampled.count_nonzero(axis=0) == len(rows))
        values = sampled[:, full].toarray().astype(FLOAT64)
        with np.errstate(invalid="ignore", over="ignore"):
            far = ~(np.abs(values[0]) <= 2 * np.ptp(values, axis=0))
        return full[far], values[:, far]

    def _explicit_part(self, centre: Array) -> Array:
        return np.where((self.shift_near_mean() != 0) | np.isnan(centre), centre, 0.0)

    def _can_centre_in_product(self, centre: Array) -> bool:
        return False

    def _shift(
        self, values: Values, shift: Array, factors: Array, dtype: np.dtype
    ) -> tuple[Values, Array, Array]:
        if shift.any():
            ones = scipy.sparse.csr_array(np.ones((values.shape[0], 1)))
            values = values.astype(FLOAT64) - ones @ scipy.sparse.csr_array(np.nan_to_num(shift)[None, :])
            values.sort_indices()
            values.data[np.isnan(shift)[values.tocoo(copy=False).col]] = 0.0
        data, sums, squares = weight_entries(values, factors, dtype)
        return compressed(type(values), values.shape, data, values.indices, values.indptr), sums, squares

    def _non_finite_places(self, values: Values) -> tuple[Array, ...]:
        entries = values.tocoo()
        bad = ~np.isfinite(entries.data)
        return entries.row[bad], entries.col[bad]
