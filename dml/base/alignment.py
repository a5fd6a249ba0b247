"""Put targets, weights, groups and predictions in the order of a matrix's rows.

Every fit, split, score and scan does so here. Rows are matched by name if both sides have names, and
otherwise by position.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import first_row, for_tasks
from dml.io.lazy_vectors import lazy_vector
from dml.io.vectors import Vector, named_object, open_vector
from dml.numerics.arrays import Array
from dml.storage.files.tables import listing
from dml.storage.naming.matching import ABSENT
from dml.storage.naming.names import LazyNames
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector, values_at

LEAVE_OUT = "Leave those rows out with X[names] (--drop-unlabelled), or give them a weight of zero."


@dataclass(frozen=True)
class RowOrder:
    """The rows that vectors are matched to."""

    count: int
    names: LazyNames
    matrix: Matrix | None = None
    # What the user calls it.
    title: str = "X"

    @staticmethod
    def of(rows: "int | Matrix | RowOrder", title: str = "X") -> "RowOrder":
        if isinstance(rows, Matrix):
            return RowOrder(rows.shape[0], rows.lazy_row_names, rows, title)
        return rows if isinstance(rows, RowOrder) else RowOrder(rows, LazyNames(), None, title)


class NeededWhere(NamedTuple):
    """Targets that may lack a value in the rows that the mask `rows` leaves out."""

    values: Any
    rows: RowValues


@dataclass(frozen=True, eq=False)
class Aligned:
    """A vector in the order of `rows`."""

    rows: RowOrder
    vector: Vector
    # For each row, its position in the vector or `ABSENT`; None if they are matched by position.
    order: Array | None
    # They mean nothing in the rows that are `absent` or `blank`.
    values: Array
    # Masks of the rows that the vector does not name, and of those in which it is masked or None.
    absent: Array
    blank: Array

    @property
    def by_name(self) -> bool:
        return self.order is not None or _has_names_of(self.vector, self.rows)

    @property
    def missing(self) -> Array:
        """A mask of the rows that lack a value for any reason, NaN included."""
        if self.values.dtype.kind != "f":
            return self.absent | self.blank
        return self.absent | self.blank | has_nan(self.values)

    def complete(self, name: str, needed_rows: RowValues | None = None) -> Array:
        """The values, refused if a needed row is absent or blank. Other gaps take a needed row's value."""
        needed = None if needed_rows is None or not self.missing.any() else np.asarray(needed_rows)
        absent, blank = (gaps if needed is None else gaps & needed for gaps in (self.absent, self.blank))
        if absent.any():
            raise _not_named_in(self.vector, name, self.rows, absent)
        if blank.any():
            row, names = int(blank.argmax()), self.rows.names()
            raise ValueError(
                f"{name} is missing at row {row:,}{'' if names is None else f' ({names[row]!r})'}, and in "
                f"{blank.sum():,} of the {len(blank):,} rows in all. {LEAVE_OUT}"
            )
        if needed is None or not (excused := self.missing & ~needed).any():
            return self.values
        values = self.values.copy()
        values[excused] = values[needed.argmax()]
        return values


def read_vector(values: Any, name: str, rows: int | Matrix | RowOrder | None = None) -> Array:
    """Numbers or text of shape (n_rows,) or (n_rows, n_targets), in the order of `rows`.

    Only NaN may stand for a missing value. A wrong length is refused before reading.
    """
    values, needed = values if isinstance(values, NeededWhere) else (values, None)
    return align(values, name, rows).complete(name, needed)


def row_vector(values: Any, name: str, rows: Matrix | RowOrder) -> RowValues:
    """`read_vector`, but a long one is lazy, unless it is text that had to be loaded.

    It is loaded only to be put in another order, or if it is in a file that cannot be read in parts.
    """
    rows, (given, needed) = RowOrder.of(rows), values if isinstance(values, NeededWhere) else (values, None)
    if (X := rows.matrix) is None or X.source.in_memory:
        return read_vector(values, name, rows)
    lazy: Any = given
    if not isinstance(given, RowVector):
        vector = given if isinstance(given, Vector) else open_vector(given, name, X, rows.names)
        order = _order(vector, name, rows)
        in_order = order is None or (vector.length == rows.count and _counts_up(order))
        if not in_order or (lazy := lazy_vector(vector.unread, X)) is None:
            loaded = _load(vector, name, rows, order).complete(name, needed)
            return for_tasks(loaded, X) if loaded.dtype.kind in "biuf" else loaded
    _check_length(len(lazy), name, rows)
    if needed is None or lazy.dtype.kind != "f":
        return lazy
    stand_in = lazy[first_row(X, values_at, needed)[0]]
    return DerivedVector(lazy.shape, lazy.dtype, _with_gaps_filled, (lazy, needed, stand_in))


def has_nan(values: Array) -> Array:
    """A mask of rows."""
    return np.isnan(values).reshape(len(values), -1).any(axis=1)


def _with_gaps_filled(rows: slice, values: RowVector, needed: RowValues, stand_in: Array) -> Array:
    filled = values[rows].copy()
    filled[has_nan(filled) & ~needed[rows]] = stand_in
    return filled


def align(values: Any, name: str, rows: int | Matrix | RowOrder | None = None) -> Aligned:
    """Without `rows`, the vector keeps its own order, and its rows can serve for other vectors."""
    if rows is None:
        return in_own_order(open_vector(values, name), name)
    rows = RowOrder.of(rows)
    vector = open_vector(values, name, rows.matrix, rows.names)
    return _load(vector, name, rows, _order(vector, name, rows))


def in_own_order(vector: Vector, name: str) -> Aligned:
    loaded = _checked(vector.load(), name)
    return _gathered(RowOrder(len(loaded), vector.names, None, name), vector, None, loaded)


def _order(vector: Vector, name: str, rows: RowOrder) -> Array | None:
    """None also for the very same names, which then need no array of positions."""
    order = None if _has_names_of(vector, rows) else vector.order_of(name, rows.names, rows.count, rows.title)
    if order is None:
        _check_length(vector.length, name, rows)
    return order


def _has_names_of(vector: Vector, rows: RowOrder) -> bool:
    return vector.names.exist and vector.names.is_surely(rows.names)


def _counts_up(order: Array) -> bool:
    return np.array_equal(order, np.arange(len(order)))


def _load(vector: Vector, name: str, rows: RowOrder, order: Array | None) -> Aligned:
    loaded = _checked(vector.load(), name)
    if order is None:
        _check_length(len(loaded), name, rows)
    return _gathered(rows, vector, order, loaded)


def row_positions(array: Any, name: str, rows: RowOrder) -> Array | None:
    """Where each of `rows` stands in a matrix, frame or array, which is not read. None means by position."""
    vector = named_object(array, name)
    if (order := _order(vector, name, rows)) is None:
        _check_length(len(array) if vector.length is None else vector.length, name, rows)
    elif (order == ABSENT).any():
        raise _not_named_in(vector, name, rows, order == ABSENT)
    return order


def _not_named_in(vector: Vector, name: str, rows: RowOrder, absent: Array) -> ValueError:
    names, known = np.asarray(rows.names()), np.asarray(vector.names())
    way_out = LEAVE_OUT if name in ("y", "Y") else "Leave those rows out with X[names]."
    return ValueError(
        f"Rows are matched by name, and {absent.sum():,} of the {rows.count:,} rows of {rows.title} are "
        f"not in {vector.place}: {listing(names[absent])}. It has {listing(known)}. {way_out} "
        "To go by position, pass a NumPy array."
    )


def _checked(values: Array, name: str) -> Array:
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} should be a 1d array, got an array of shape {values.shape} instead")
    return values


def _check_length(found: int | None, name: str, rows: RowOrder) -> None:
    if found is not None and found != rows.count:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {rows.title} has {rows.count:,} "
            f"rows, but {name} has {found:,}"
        )


def _gathered(rows: RowOrder, vector: Vector, order: Array | None, loaded: Array) -> Aligned:
    # A broadcast mask takes no memory, however many rows there are.
    absent = blank = np.broadcast_to(False, rows.count)
    if order is not None and not (len(order) == len(loaded) and _counts_up(order)):
        loaded, absent = loaded[order], order == ABSENT
    values = np.ma.getdata(loaded)
    if np.ma.is_masked(loaded):
        blank = np.ma.getmaskarray(loaded).reshape(rows.count, -1).any(axis=1)
    if values.dtype == object:
        cells = (cell is None or (isinstance(cell, float) and cell != cell) for cell in values.flat)
        blank = blank | np.fromiter(cells, bool, values.size).reshape(rows.count, -1).any(axis=1)
    return Aligned(rows, vector, order, values, absent, blank & ~absent if absent.any() else blank)
