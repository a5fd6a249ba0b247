"""Multiply by a random matrix whose rows are made from a seed, where they are needed."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT32, Array, Values, all_finite
from dml.numerics.products import multiply
from dml.random_projection._random_maps import add_signed, normal_rows, sign_rows
from dml.storage.block import Block, SparseBlock
from dml.storage.tiles import csr_of

_PIECE_ENTRIES = 2**20
# A sign map with at least this share of its cells filled is multiplied faster as a dense matrix.
_DENSE_SHARE = 1 / 6


@dataclass(frozen=True)
class SeededProduct(Transform):
    """`X @ R` in `dtype`, where `R` has `width` columns. NaN and infinity are refused."""

    seed: int
    width: int
    dtype: np.dtype

    reach = Reach.SUM

    @property
    @abstractmethod
    def row_entries(self) -> int:
        """The stored values in each row of `R`. They are scaled by one over its square root."""

    @abstractmethod
    def unscaled_rows(self, columns: Array) -> Values:
        """The rows of `R` for those input columns."""

    @abstractmethod
    def _unscaled_product(self, block: Block) -> Values: ...

    def apply(self, block: Block) -> Block:
        with np.errstate(invalid="ignore", over="ignore"):
            product = block.holding(self._unscaled_product(block), column_start=0)
        stored = product.stored
        stored *= self.row_entries**-0.5
        # Every input reaches some output, and the output is the smaller one to check.
        if not all_finite(stored):
            block.require_finite()
            raise ValueError(f"The projection overflows {self.dtype} from row {block.row_start:,}; rescale X")
        return product

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], self.width), self.dtype)

    def apply_bytes(self, form: Form) -> int:
        return 16 * form.shape[1] * self.row_entries

    def _pieces(self, count: int, entries: int) -> list[slice]:
        step = max(entries // self.row_entries, 1)
        return [slice(start, start + step) for start in range(0, max(count, 1), step)]

    def _piecewise_products(self, block: Block) -> Iterator[Values]:
        """Terms that add up to the product. The empty columns of a sparse block need no random numbers."""
        columns = np.arange(block.shape[1])
        if block.stored.size < 2 * len(columns):
            columns = np.unique(block.stored_positions(1))
            block = block.holding(block.take(columns))
        pieces = self._pieces(len(columns), _PIECE_ENTRIES)
        values = block.by_columns() if len(pieces) > 1 else block.by_rows()
        for piece in pieces:
            part = values if len(pieces) == 1 else values[:, piece]
            rows = self.unscaled_rows(block.column_start + columns[piece])
            yield part.astype(self.dtype, copy=False) @ rows.astype(self.dtype, copy=False)

    def _piecewise_product(self, block: Block) -> Values:
        terms = self._piecewise_products(block)
        total = next(terms)
        for term in terms:
            total += term
        return total


@dataclass(frozen=True)
class GaussianProduct(SeededProduct):
    # The number of input columns, if each process is to make all of `R` once and keep it.
    kept_rows: int = 0

    @property
    def row_entries(self) -> int:
        return self.width

    @property
    def held_bytes(self) -> int:
        return self.kept_rows * self.width * self.dtype.itemsize

    @cached_property
    def _kept(self) -> Array:
        return self.unscaled_rows(np.arange(self.kept_rows)).astype(self.dtype, copy=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_kept"}

    def unscaled_rows(self, columns: Array) -> Array:
        return normal_rows(self.seed, columns, self.width)

    def _unscaled_product(self, block: Block) -> Array:
        if self.kept_rows:
            return multiply(block.array, self._kept[block.columns], block.fresh(self.dtype, self.width))
        return self._piecewise_product(block)


@dataclass(frozen=True)
class SignProduct(SeededProduct):
    entries: int
    sparse_output: bool = False

    @property
    def row_entries(self) -> int:
        return self.entries

    def unscaled_rows(self, columns: Array) -> Values:
        places, signs = sign_rows(self.seed, columns, self.width, self.entries)
        index = scipy.sparse.get_index_dtype(maxval=max(places.size, self.width))
        starts = np.arange(0, places.size + 1, self.entries, dtype=index)
        parts = signs.ravel(), places.ravel().astype(index), starts
        return scipy.sparse.csr_array(parts, shape=(len(columns), self.width), dtype=FLOAT32)

    def _is_nearly_dense(self, block: Block) -> bool:
        """Whether a dense map, and a dense product, waste little."""
        small = block.shape[1] * self.width <= min(_PIECE_ENTRIES, block.stored.size)
        filled = block.stored.size * self.entries >= block.shape[0] * self.width
        return small and filled and self.entries >= _DENSE_SHARE * self.width

    def _unscaled_product(self, block: Block) -> Values:
        if self._is_nearly_dense(block):
            right = self.unscaled_rows(np.arange(block.columns.start, block.columns.stop)).toarray()
            product = multiply(block.array, right.astype(self.dtype), block.fresh(self.dtype, self.width))
            return csr_of(product) if self.sparse_output else product
        if isinstance(block, SparseBlock):
            product = self._piecewise_product(block)
            # The round trip sorts the indices, in linear time.
            return product.tocsc().tocsr() if self.sparse_output else product.toarray()
        values, product = block.contiguous(self.dtype), np.zeros((block.shape[0], self.width), self.dtype)
        columns = np.arange(block.columns.start, block.columns.stop)
        # Making an entry takes some 40 bytes, and small pieces cost this kernel nothing.
        for piece in self._pieces(len(columns), _PIECE_ENTRIES // 16):
            rows = sign_rows(self.seed, columns[piece], self.width, self.entries)
            add_signed(values, piece.start, *rows, product)
        return csr_of(product) if self.sparse_output else product

    def form(self, form: Form) -> Form:
        filled = min((form.density or 0) * form.shape[1] * self.entries / self.width, 1.0)
        return super().form(form)._replace(density=filled if self.sparse_output else None)
