"""`Block`: a loaded piece of a matrix, and the operations that depend on how its values are held.

Every operation has a default that works from `dense()`. A new kind of block implements `holds` and `dense`,
and overrides the operations that it can do faster. Its values need `shape`, `dtype` and `copy()`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dml.numerics.arrays import FLOAT64, Array, Values, all_finite, as_dense, exact_dtype
from dml.numerics.observed import Sums, dense_sums
from dml.numerics.products import multiply
from dml.numerics.row_norms import NORMS, normalise_rows
from dml.storage.block import dense_ops
from dml.storage.block.errors import NonFiniteError
from dml.storage.tiles import part_of
from dml.storage.workspace import Workspace

_CELLS_FOR_SHIFT = 65_536
# Every subclass of `Block`, for `Block.of` to choose from.
_KINDS: list[type["Block"]] = []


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

    def __init_subclass__(cls) -> None:
        _KINDS.append(cls)

    @staticmethod
    def of(values: Values, row_start: int, column_start: int, workspace: Workspace) -> "Block":
        """A block of the kind that holds such values."""
        for kind in _KINDS:
            if kind.holds(values):
                return kind(values, row_start, column_start, workspace)
        raise TypeError(f"No kind of block holds a {type(values).__name__}")

    @staticmethod
    @abstractmethod
    def holds(values: Values) -> bool:
        """Whether `values` are of this kind."""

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

    def copy(self) -> "Block":
        """A block whose values are its own, and so outlast the `fold`."""
        return self.holding(self.values.copy())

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
        return Block.of(part_of(self.array, *parts), starts[0], starts[1], self.workspace)

    @abstractmethod
    def dense(self, dtype: DTypeLike | None = None) -> Array:
        """The values as a NumPy array, which may share their memory."""

    @property
    def array(self) -> Values:
        """The values as a NumPy or SciPy array, in whichever layout costs least."""
        return self.dense()

    def by_rows(self) -> Values:
        """`array`, in a layout whose rows are cheap to slice: CSR if it is sparse."""
        return self.dense()

    def by_columns(self) -> Values:
        """`array`, in a layout whose columns are cheap to slice: CSC if it is sparse."""
        return self.dense()

    @property
    def stored(self) -> Array:
        """The values that are held: all of a dense block, and the entries of a sparse one."""
        return self.dense()

    def stored_positions(self, axis: int) -> Array:
        """The local row (axis 0) or column (axis 1) of each stored value. It broadcasts with `stored`."""
        return np.expand_dims(np.arange(self.shape[axis]), 1 - axis)

    def beside_stored(self, by_column: Array) -> Array:
        """From one value for each column of the whole matrix, an array that broadcasts with `stored`."""
        return by_column[self.columns]

    def storing(self, stored: Array) -> "Block":
        """A block with other values in the places of `stored`."""
        return self.holding(stored)

    def indicator(self, where: Array, dtype: DTypeLike) -> Values:
        """One at the stored values that the mask `where` marks, and zero elsewhere."""
        return where.astype(dtype)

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

    def floating(self) -> "Block":
        """The block in a floating type and a layout that products take as they are. See `contiguous`."""
        return self.holding(dense_ops.for_blas(self.dense(), self.workspace))

    def take(self, columns: Array) -> Values:
        """A copy of those local columns."""
        values = self.dense()
        if not values.flags.c_contiguous:
            return values[:, columns]
        # In any other mode, NumPy would write to a buffer first.
        return values.take(columns, 1, self.fresh(values.dtype, len(columns)), "wrap")

    def scattered(self, places: Array, width: int) -> Values:
        """`width` columns, of which those at `places` are the block's and the others are zero."""
        values = np.zeros((self.shape[0], width), self.values.dtype)
        values[:, places] = self.dense()
        return values

    def appended(self, more: Values, axis: int) -> Values:
        """The values followed by `more` rows (axis 0) or columns (axis 1), laid out as by `by_rows`."""
        return np.concatenate([self.dense(), as_dense(more)], axis)

    def normalised_rows(self, norm: str, dtype: np.dtype) -> "Block":
        """Each row divided by its `norm`, one of `NORMS`. Rows of zeros stay."""
        starts = np.arange(self.shape[0] + 1) * self.shape[1]
        return self._normalise(self.contiguous(dtype), starts, norm, self.fresh(dtype, self.shape[1]))

    def column_squares(self, weights: Array) -> Array:
        """`weights @ X**2` in float64, for a `floating` block and one weight vector in each row."""
        return dense_ops.column_squares(self.dense(), weights)

    def observed_sums(self, weights: Array) -> Sums:
        """Each column's weighted sums and range over the values that are not NaN, as from `dense_sums`."""
        return dense_sums(self.contiguous(exact_dtype(self.values.dtype)), weights)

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
            values, factors, weight = self.array, np.ones(self.shape[0]), float(self.shape[0])
        else:
            kept = np.flatnonzero(weights)
            values = self.array if len(kept) == len(weights) else self.array[kept]
            factors, weight = np.sqrt(weights[kept]), float(weights.sum())
        values, sums, squares = self._shift(values, shift, factors, np.dtype(dtype))
        if not np.isfinite(squares).all():
            bad = np.flatnonzero(~np.isfinite(squares))
            self.require_finite(bad[:64], weights)
            raise ValueError(f"Column {self.column_start + bad[0]:,} is too large to square; rescale it")
        return Shifted(values, weight, sums, squares)

    def product(self, right: Array, centre: Array | None = None) -> Array:
        """`(X - centre) @ right` in the type of `right`. Columns whose centre is NaN are left out."""
        values, offset = self.array, None
        if centre is not None:
            shift = self._explicit_part(centre)
            if (implicit := np.where(np.isnan(centre), 0.0, centre - shift)).any():
                offset = -(implicit.astype(right.dtype) @ right)
            centre = shift if shift.any() else None
        if centre is not None and not self._can_centre_in_product(centre):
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
        values = self.array if columns is None else self.array[:, columns]
        rows, found = self._non_finite_places(values)
        if weights is not None:
            rows, found = rows[weights[rows] > 0], found[weights[rows] > 0]
        if len(rows):
            first = np.lexsort((found, rows))[0]
            row, column = int(rows[first]), int(found[first] if columns is None else columns[found[first]])
            raise NonFiniteError(
                float(self.array[row, column]), self.row_start + row, self.column_start + column
            )

    def _columns_to_shift(self, rows: Array) -> tuple[Array | slice, Array]:
        """The columns worth shifting, and their values in `rows` as dense float64."""
        return slice(None), self.dense()[rows].astype(FLOAT64)

    def _explicit_part(self, centre: Array) -> Array:
        """The part of `centre` to subtract from the values themselves, and not from their product."""
        return centre if dense_ops.centre_cancels(self.dense(), centre) else np.zeros(len(centre))

    def _can_centre_in_product(self, centre: Array) -> bool:
        """Whether `multiply` can subtract `centre` as it goes, which spares a shifted copy."""
        return not np.isnan(centre).any()

    def _shift(
        self, values: Values, shift: Array, factors: Array, dtype: np.dtype
    ) -> tuple[Values, Array, Array]:
        """The values, sums and squares of `Shifted`."""
        return dense_ops.shifted(values, shift, factors, dtype, self.workspace)

    def _non_finite_places(self, values: Values) -> tuple[Array, ...]:
        """Row and column indices."""
        finite = np.isfinite(values)
        return np.nonzero(~finite[: 0 if finite.all() else None])

    def _normalise(self, values: Array, starts: Array, norm: str, out: Array) -> "Block":
        """Row `i` is `values.ravel()[starts[i] : starts[i + 1]]`, and `out` is laid out like `values`."""
        if (row := normalise_rows(values.ravel(), starts, NORMS.index(norm), out.ravel())) >= 0:
            self.require_finite()
            raise ValueError(f"The norm of row {self.row_start + row:,} overflows; rescale X")
        return self.storing(out)


class DenseBlock(Block):
    """A NumPy array, with any strides."""

    @staticmethod
    def holds(values: Values) -> bool:
        return isinstance(values, np.ndarray)

    def dense(self, dtype: DTypeLike | None = None) -> Array:
        return np.asarray(self.values, dtype)
