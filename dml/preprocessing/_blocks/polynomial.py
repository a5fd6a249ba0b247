"""Products of columns."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, Values, result_dtype
from dml.preprocessing._blocks.polynomials import dense_terms, first_factors, sparse_terms, term_count
from dml.storage.block import Block, SparseBlock


@dataclass(frozen=True)
class Polynomial(Transform):
    """The terms with degrees from `lowest` (at least 1) to `highest`, after a column of ones if `bias`."""

    columns: int
    lowest: int
    highest: int
    distinct: bool
    bias: bool

    reach = Reach.ROWS

    def _count(self, degree: int, columns: int | None = None) -> int:
        return term_count(self.columns if columns is None else columns, degree, self.distinct)

    @property
    def width(self) -> int:
        return self._count(self.highest) - self._count(self.lowest - 1) + self.bias

    @property
    def held_bytes(self) -> int:
        return 40 * self._count(self.highest - 1)

    @cached_property
    def _firsts(self) -> Array:
        return first_factors(self.columns, self.highest, self.distinct)

    def apply(self, block: Block) -> Block:
        block.require_finite()
        dtype, skipped = result_dtype(block.values.dtype), self._count(self.lowest - 1) - self.bias
        if isinstance(block, SparseBlock):
            terms = self._sparse_terms(block.by_rows(), dtype)
            if self.bias and skipped:
                return block.holding(
                    scipy.sparse.hstack([terms[:, :1], terms[:, skipped + 1 :]], format="csr")
                )
            return block.holding(terms[:, skipped:] if skipped else terms)
        terms = block.fresh(dtype, self._count(self.highest))
        dense_terms(block.contiguous(dtype), self._firsts, terms)
        if self.bias:
            terms[:, skipped] = 1
        return block.holding(terms[:, skipped:])

    def _sparse_terms(self, values: Values, dtype: np.dtype) -> Values:
        lengths, places = np.unique(np.diff(values.indptr), return_inverse=True)
        counts = np.array([self._count(self.highest, length) for length in lengths.tolist()])[places]
        shape, starts = (values.shape[0], self._count(self.highest)), np.append(0, np.cumsum(counts))
        index = scipy.sparse.get_index_dtype(maxval=max(starts[-1], shape[1]))
        data, terms = np.empty(starts[-1], dtype), np.empty(starts[-1], index)
        bases = 1 + np.cumsum(self.columns - self._firsts) - self.columns
        entries = values.data.astype(dtype, copy=False), values.indices, values.indptr
        sparse_terms(*entries, self._firsts, bases, data, terms)
        return scipy.sparse.csr_array((data, terms, starts.astype(index)), shape=shape)

    def form(self, form: Form) -> Form:
        density = None
        if form.density is not None:
            density = min(self._count(self.highest, math.ceil(form.density * self.columns)) / self.width, 1.0)
        return Form((form.shape[0], self.width), result_dtype(form.dtype), density)
