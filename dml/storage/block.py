"""A loaded piece of a matrix. Dense and sparse differ here, and nowhere above."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dml.numerics.arrays import FLOAT64, Array, Values, all_finite
from dml.numerics.products import multiply
from dml.numerics.shifting import shift_columns, weight_entries
from dml.storage.tiles import compressed, part_of
from dml.storage.workspace import Workspace

_CELLS_FOR_SHIFT = 65_536
_ROWS_FOR_SPREAD = 16


class NonFiniteError(ValueError):
    """A NaN or an infinity, with its place in the whole matrix."""

    # A transform counts the columns of its own input. Once the value is traced to the source, `column` and
    # `source_width` are the source's.
    in_transform = False
    source_width: int | None = None

    def __init__(self, value: float, row: int, column: int, name: str | None = None) -> None:
        super().__init__(value, row, column, name)
        self.value, self.row, self.column, self.name = value, row, column, name

    def name_from_source(self, names: Array | None) -> "NonFiniteError":
        """The same error, with the column's name if it is one of these, the source's."""
        if names is None or self.source_width != len(names):
            return self
        return NonFiniteError(self.value, self.row, self.column, names[self.column])

    def __str__(self) -> str:
        place = f"row {self.row:,}, column {self.column:,}" + (f" ({self.name})" if self.name else "")
        if np.isnan(self.value):
            return f"NaN at {place}; impute the missing values or leave out their rows"
        return f"Infinite value ({self.value}) at {place}; replace it or leave out its row"


class Shifted(NamedTuple):
    """`values = sqrt(w)[:, None] * (X - shift)` over the rows whose weight `w` is not zero."""

    # Dense values live in the workspace until the next `shifted`; the caller may write to them.
    values: Values
    weight: float
    # Per column, in float64: the weighted sums of (X - shift) and of its square.
    sums: Array
    squares: Array


@dataclass
class Block(ABC):
    """Values that know their place in the whole matrix. They are read-only, and last for one `fold`."""

    values: Values
    row_start: int
    column_start: int
    workspace: Workspace
    # Where the next transform's result will be kept, if the pass knows. See `fresh`.
    room: Array | None = field(default=None, repr=False)

    @staticmethod
    def of(values: Values, row_start: int, column_start: int, workspace: Workspace) -> "Block":
        kind = SparseBlock if scipy.sparse.issparse(values) else DenseBlock
        return kind(values, row_start, column_start, workspace)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def rows(self) -> slice:
        return slice(self.row_start, self.row_start + self.shape[0])

    @property
    def columns(self) -> slice:
        return slice(self.column_start, self.column_start + self.shape[1])

    def holding(self, values: Values, column_start: int | None = None) -> "Block":
        """A block of the same rows with other values."""
        start = self.column_start if column_start is None else column_start
        return Block.of(values, self.row_start, start, self.workspace)

    def fresh(self, dtype: DTypeLike, width: int | None = None) -> Array:
        """Memory for a transform's result: `width` C-ordered columns, or else laid out like `stored`.

        The last transform of a view gets the final place of its result, which spares a copy.
        """
        shape = self.stored.shape if width is None else (self.shape[0], width)
        if (room := self.room) is not None and room.shape == shape and room.dtype == dtype:
            self.room = None
            return room
        return np.empty_like(self.stored, dtype) if width is None else np.empty(shape, dtype)

    def within(self, rows: range | None, columns: range | None) -> "Block | None":
        """The part inside those global rows and columns (None means all), if there is any."""
        starts, parts = [self.row_start, self.column_start], [slice(0, length) for length in self.shape]
        for axis, wanted in enumerate((rows, columns)):
            if wanted is not None:
                first = max(wanted.start - starts[axis], 0)
                parts[axis] = slice(first, min(wanted.stop - starts[axis], self.shape[axis]))
                starts[axis] += first
        if any(part.stop <= part.start for part in parts):
            return None
        return Block.of(part_of(self.values, *parts), starts[0], starts[1], self.workspace)

    @abstractmethod
    def dense(self, dtype: DTypeLike | None = None) -> Array:
        """The values as a NumPy array, which may share their memory."""

    @property
    def stored(self) -> Array:
        """The values that are held: all of a dense block, and the entries of a sparse one."""
        return self.values

    def beside_stored(self, by_column: Array) -> Array:
        """From one value for each column of the whole matrix, an array that broadcasts with `stored`."""
        return by_column[self.columns]

    def storing(self, stored: Array) -> "Block":
        """A block with other values in the places of `stored`."""
        return self.holding(stored)

    def refuse_infinity(self, weights: Array | None = None) -> None:
        """Like `require_finite`, but NaN is allowed."""
        if self.values.dtype.kind == "f" and (infinite := np.isinf(self.stored)).any():
            self.storing(np.where(infinite, self.stored, 0)).require_finite(weights=weights)

    def contiguous(self, dtype: DTypeLike) -> Array:
        """The values as an aligned C-ordered array, as kernels take them. It lasts until the next call."""
        values = self.dense()
        if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
            return values
        copy = self.workspace.array("contiguous", values.shape, dtype)
        copy[...] = values
        return copy

    def take(self, columns: Array) -> Values:
        """A copy of those local columns."""
        by_rows = isinstance(self.values, np.ndarray) and self.values.flags.c_contiguous
        if not by_rows:
            return self.values[:, columns]
        # In any other mode, NumPy would write to a buffer first.
        return self.values.take(columns, 1, self.fresh(self.values.dtype, len(columns)), "wrap")

    def shift_near_mean(self, weights: Array | None = None) -> Array:
        """A shift after which products do not cancel. It turns a constant column into exact zeros.

        It is NaN for a column whose first value is NaN, and always finite for the others.
        """
        kept = np.arange(self.shape[0]) if weights is None else np.flatnonzero(weights)
        count = min(max(_CELLS_FOR_SHIFT // max(self.shape[1], 1), 16), 64)
        kept = kept[:: -(-len(kept) // count)]
        columns, rows = self._columns_to_shift(kept)
        with np.errstate(invalid="ignore", over="ignore"):
            shares = np.ones(len(kept)) if weights is None else weights[kept]
            step = shares / shares.sum() @ (rows - rows[0])
            near = np.nan_to_num(rows[0] + step, nan=0.0, posinf=0.0, neginf=0.0)
        shift = np.zeros(self.shape[1])
        shift[columns] = np.where(np.isnan(rows[0]), np.nan, near)
        return shift

    def shifted(self, shift: Array, weights: Array | None = None, dtype: DTypeLike = FLOAT64) -> Shifted:
        """Shift, weight and convert the values, refusing NaN and infinity. A NaN shift blanks its column."""
        if weights is None:
            values, factors, weight = self.values, np.ones(self.shape[0]), float(self.shape[0])
        else:
            kept = np.flatnonzero(weights)
            values = self.values if len(kept) == len(weights) else self.values[kept]
            factors, weight = np.sqrt(weights[kept]), float(weights.sum())
        values, sums, squares = self._shift(values, shift, factors, np.dtype(dtype))
        if not np.isfinite(squares).all():
            bad = np.flatnonzero(~np.isfinite(squares))
            self.require_finite(bad[:64], weights)
            raise ValueError(f"Column {self.column_start + bad[0]:,} is too large to square; rescale it")
        return Shifted(values, weight, sums, squares)

    def product(self, right: Array, centre: Array | None = None) -> Array:
        """`(X - centre) @ right` in the type of `right`. Columns whose centre is NaN are left out."""
        values, offset = self.values, None
        if centre is not None:
            shift = self._explicit_part(centre)
            if (implicit := np.where(np.isnan(centre), 0.0, centre - shift)).any():
                offset = -(implicit.astype(right.dtype) @ right)
            centre = shift if shift.any() else None
        if centre is not None and (scipy.sparse.issparse(values) or np.isnan(centre).any()):
            values, centre = self.shifted(centre, None, right.dtype).values, None
        product = multiply(
            values, right, self.fresh(right.dtype, right.shape[1]), centre=centre, offset=offset
        )
        # NaN and infinity spread to their whole row of the product, which is usually the smaller to check.
        if not all_finite(product):
            self.require_finite()
            raise ValueError(f"The product overflows {right.dtype} from row {self.row_start:,}; rescale X")
        return product

    def require_finite(self, columns: Array | None = None, weights: Array | None = None) -> None:
        """Refuse the first NaN or infinity, in those local columns and in rows of non-zero weight."""
        if self.values.dtype.kind != "f" or (columns is None and all_finite(self.stored)):
            return
        values = self.values if columns is None else self.values[:, columns]
        rows, found = self._non_finite_places(values)
        if weights is not None:
            rows, found = rows[weights[rows] > 0], found[weights[rows] > 0]
        if len(rows):
            first = np.lexsort((found, rows))[0]
            row, column = int(rows[first]), int(found[first] if columns is None else columns[found[first]])
            raise NonFiniteError(
                float(self.values[row, column]), self.row_start + row, self.column_start + column
            )

    @abstractmethod
    def _columns_to_shift(self, rows: Array) -> tuple[Array | slice, Array]:
        """The columns worth shifting, and their values in `rows` as dense float64."""

    @abstractmethod
    def _explicit_part(self, centre: Array) -> Array:
        """The part of `centre` to subtract from the values themselves."""

    @abstractmethod
    def _shift(
        self, values: Values, shift: Array, factors: Array, dtype: np.dtype
    ) -> tuple[Values, Array, Array]:
        """The values, sums and squares of `Shifted`."""

    @abstractmethod
    def _non_finite_places(self, values: Values) -> tuple[Array, ...]:
        """Row and column indices."""


class DenseBlock(Block):
    def dense(self, dtype: DTypeLike | None = None) -> Array:
        return np.asarray(self.values, dtype)

    def _columns_to_shift(self, rows: Array) -> tuple[Array | slice, Array]:
        return slice(None), self.values[rows].astype(FLOAT64)

    def _explicit_part(self, centre: Array) -> Array:
        if self.shape[0] < 32 * _ROWS_FOR_SPREAD:
            return centre
        # A centre that is smaller than most distances from it, in every column, cancels no digits.
        rows = self.values[:: self.shape[0] // _ROWS_FOR_SPREAD]
        with np.errstate(invalid="ignore", over="ignore"):
            outside = np.count_nonzero(np.abs(rows - centre) >= np.abs(centre), axis=0)
        return np.zeros(len(centre)) if (2 * outside > len(rows)).all() else centre

    def _shift(
        self, values: Values, shift: Array, factors: Array, dtype: np.dtype
    ) -> tuple[Values, Array, Array]:
        # The kernels take contiguous values, and are compiled for the common types only.
        kind = values.dtype if values.dtype.char in "fdb" else np.result_type(values.dtype, dtype)
        kind = kind if kind.itemsize <= 8 else FLOAT64
        if kind != values.dtype or not (values.flags.forc and values.flags.aligned):
            copy = self._buffer_like(values, "contiguous", kind)
            copy[...] = values
            values = copy
        out = self._buffer_like(values, "shifted", dtype)
        return out, *shift_columns(values, shift, factors, out)

    def _buffer_like(self, values: Array, name: str, dtype: np.dtype) -> Array:
        if values.strides[0] < values.strides[1] and not values.flags.c_contiguous:
            return self.workspace.array(name, values.shape[::-1], dtype).T
        return self.workspace.array(name, values.shape, dtype)

    def _non_finite_places(self, values: Values) -> tuple[Array, ...]:
        finite = np.isfinite(values)
        return np.nonzero(~finite[: 0 if finite.all() else None])


class SparseBlock(Block):
    """Only columns whose mean dwarfs their spread are shifted. They have hardly any zeros to fill in."""

    def dense(self, dtype: DTypeLike | None = None) -> Array:
        return self.values.astype(self.values.dtype if dtype is None else dtype, copy=False).toarray()

    @property
    def stored(self) -> Array:
        return self.values.data

    def beside_stored(self, by_column: Array) -> Array:
        own, values = by_column[self.columns], self.values
        return own.take(values.indices) if values.format == "csr" else own.repeat(np.diff(values.indptr))

    def storing(self, stored: Array) -> Block:
        parts = stored, self.values.indices.copy(), self.values.indptr.copy()
        return self.holding(type(self.values)(parts, shape=self.shape))

    def _columns_to_shift(self, rows: Array) -> tuple[Array | slice, Array]:
        sampled = self.values[rows]
        full = np.flatnonzero(sampled.count_nonzero(axis=0) == len(rows))
        values = sampled[:, full].toarray().astype(FLOAT64)
        with np.errstate(invalid="ignore", over="ignore"):
            far = ~(np.abs(values[0]) <= 2 * np.ptp(values, axis=0))
        return full[far], values[:, far]

    def _explicit_part(self, centre: Array) -> Array:
        return np.where((self.shift_near_mean() != 0) | np.isnan(centre), centre, 0.0)

    def _shift(
        self, values: Values, shift: Array, factors: Array, dtype: np.dtype
    ) -> tuple[Values, Array, Array]:
        if shift.any():
            spread = scipy.sparse.csr_array(np.ones((values.shape[0], 1)))
            values = values.astype(FLOAT64) - spread @ scipy.sparse.csr_array(np.nan_to_num(shift)[None, :])
            values.sort_indices()
            values.data[np.isnan(shift)[values.tocoo(copy=False).col]] = 0.0
        data, sums, squares = weight_entries(values, factors, dtype)
        return compressed(type(values), values.shape, data, values.indices, values.indptr), sums, squares

    def _non_finite_places(self, values: Values) -> tuple[Array, ...]:
        entries = values.tocoo()
        bad = ~np.isfinite(entries.data)
        return entries.row[bad], entries.col[bad]
