"""Where each column's values lie: a summary of all rows that does not depend on their order.

The line is cut into cells of width `2**level`, at the lowest level where the column occupies at most 255 of
them. A cell's "span" is its least and its greatest value. Empty cells cost nothing, so a far value does not
blur the rest. At the level `EXACT` each distinct value is a cell. The cells of one level nest in those of the
next, so two summaries merge into exactly the summary of all their rows.
"""

import math
from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.intrinsics import read_only
from dml.numerics.jit import exact_kernel

MOST_SPANS = 255
# A column's spans are kept in a hash table this long.
SLOTS = 512
EXACT = -1024
# A change of level is slow, so while rows are added a table fills this far first.
_CROWDED = 416
_ROWS_TOGETHER = 256
# Within so short a range, cells are counted faster by marking them than in a table.
_MARKED_CELLS = 8200
# Added to a whole number, this puts it in the lowest bits of the float.
_TO_LOW_BITS = 1.5 * 2.0**52


class Spans(NamedTuple):
    # Columns x SLOTS x (least, greatest). An empty slot holds NaN.
    tables: Array
    counts: Array
    levels: Array

    @staticmethod
    def empty(columns: int, dtype: np.dtype) -> "Spans":
        tables = np.full((columns, SLOTS, 2), np.nan, dtype)
        return Spans(tables, np.zeros(columns, np.int64), np.full(columns, EXACT, np.int64))

    def note(self, values: Array, first_column: int) -> bool:
        """Add rows in place. Stops, and gives False, at an infinite value."""
        columns = slice(first_column, first_column + values.shape[1])
        return _note(read_only(values, self.tables.dtype), *(part[columns] for part in self))

    def merged(self, other: "Spans") -> "Spans":
        both = Spans(*(part.copy() for part in self))
        _merge(read_only(other.tables), read_only(other.levels), *both)
        return both

    def ordered(self, columns: slice) -> Array:
        """For each column: least, greatest, least, greatest and so on upwards, and then NaN."""
        tables = self.tables[columns]
        return np.sort(tables.reshape(len(tables), -1), axis=1)


@exact_kernel
def _scale(level: int) -> float:
    return np.inf if level == EXACT else math.ldexp(1.0, -level)


@exact_kernel
def _cell(value: float, scale: float) -> float:
    """The cell's number. It is not finite if the cell is too narrow to hold another value."""
    cell = np.floor(value * scale)
    # A tiny negative product is rounded to zero.
    return -1.0 if (cell == 0) & (value < 0) else cell


@exact_kernel
def _hash(value: float) -> np.uint64:
    bits = np.float64(value + 0.0).view(np.uint64)  # One zero, not two.
    return ((bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(55)


@exact_kernel
def _in_order(cell: float) -> np.uint64:
    """Neighbouring cells get neighbouring slots, so the bulk of a column has no collisions."""
    return np.float64(cell + _TO_LOW_BITS).view(np.uint64) % np.uint64(SLOTS)


@exact_kernel
def _place(table: Array, least: float, greatest: float, scale: float) -> bool:
    """Add a span that lies in one cell, and say whether the cell was empty."""
    cell = _cell(least, scale)
    alone = not abs(cell) < np.inf
    slot = _hash(least) if alone else _in_order(cell)
    while not np.isnan(table[slot, 0]):
        if table[slot, 0] == least or (not alone and _cell(np.float64(table[slot, 0]), scale) == cell):
            table[slot, 0], table[slot, 1] = min(table[slot, 0], least), max(table[slot, 1], greatest)
            return False
        slot = (slot + (_hash(least if alone else cell) | np.uint64(1))) % np.uint64(SLOTS)
    table[slot, 0], table[slot, 1] = least, greatest
    return True


@exact_kernel
def _refill(table: Array, spans: Array, level: int) -> int:
    """Make `table` hold those spans at that level, and count its cells. Gives up if they are too many."""
    table.fill(np.nan)
    count, scale = 0, _scale(level)
    for i in range(len(spans)):
        count += _place(table, np.float64(spans[i, 0]), np.float64(spans[i, 1]), scale)
        if count > MOST_SPANS:
            break
    return count


@exact_kernel
def _are_few(table: Array, spans: Array, level: int, least: float, greatest: float) -> bool:
    """Whether the spans, which lie from `least` to `greatest`, take few enough cells. May spoil `table`."""
    scale = _scale(level)
    first = _cell(least, scale)
    if not _cell(greatest, scale) - first < _MARKED_CELLS:
        return _refill(table, spans, level) <= MOST_SPANS
    marks, count = np.zeros(_MARKED_CELLS, np.uint8), 0
    for i in range(len(spans)):
        place = np.uint64(_cell(np.float64(spans[i, 0]), scale) - first)
        count += 1 - int(marks[place])
        marks[place] = 1
    return count <= MOST_SPANS


@exact_kernel
def _coarsen(table: Array, lowest: int) -> tuple[int, int]:
    """Move to the first level from `lowest` on with few enough cells. Gives their count, and the level."""
    spans, count, least, greatest = np.empty((SLOTS, 2), table.dtype), 0, np.inf, -np.inf
    for slot in range(SLOTS):
        if not np.isnan(table[slot, 0]):
            spans[count, 0], spans[count, 1] = table[slot, 0], table[slot, 1]
            count, least, greatest = count + 1, min(least, table[slot, 0]), max(greatest, table[slot, 1])
    # The range takes about 128 cells at most at this level. Without far values, the answer is just below it.
    fits = max(math.frexp(max(greatest / 2 - least / 2, 1e-305))[1] - 6, lowest) if count else lowest
    too_low, step = lowest - 1, 2
    while fits - too_low > 1:
        level = max(fits - step, (fits + too_low) // 2)
        if _are_few(table, spans[:count], level, least, greatest):
            fits, step = level, 2 * step
        else:
            too_low = level
    return _refill(table, spans[:count], fits), fits


@exact_kernel
def _note(values: Array, tables: Array, counts: Array, levels: Array) -> bool:
    column = np.empty(_ROWS_TOGETHER)
    for top in range(0, len(values), _ROWS_TOGETHER):
        rows = np.uint64(min(_ROWS_TOGETHER, len(values) - top))
        for j in range(values.shape[1]):
            table, scale, new = tables[j], _scale(levels[j]), np.uint64(0)
            exact = levels[j] == EXACT
            # Nearly every value lies in the span at its first slot. The others are listed without a branch.
            for i in range(rows):
                value = np.float64(values[np.uint64(top) + i, j])
                slot = _hash(value) if exact else _in_order(np.floor(value * scale))
                known = (table[slot, 0] <= value) & (value <= table[slot, 1])
                column[new] = value
                new += np.uint64((value == value) & (not known))
            for i in range(new):
                if np.isinf(column[i]):
                    return False
                counts[j] += _place(table, column[i] + 0.0, column[i] + 0.0, scale)
                if counts[j] > _CROWDED:
                    counts[j], levels[j] = _coarsen(table, levels[j] + 1)
                    scale = _scale(levels[j])
            if counts[j] > MOST_SPANS and top + _ROWS_TOGETHER >= len(values):
                counts[j], levels[j] = _coarsen(table, levels[j] + 1)
    return True


@exact_kernel
def _merge(others: Array, their_levels: Array, tables: Array, counts: Array, levels: Array) -> None:
    for j in range(len(tables)):
        table = tables[j]
        if levels[j] < their_levels[j]:
            counts[j], levels[j] = _coarsen(table, their_levels[j])
        # Two tables' spans leave a slot free, so one change of level at the end is enough.
        scale = _scale(levels[j])
        for slot in range(SLOTS):
            if not np.isnan(others[j, slot, 0]):
                counts[j] += _place(
                    table, np.float64(others[j, slot, 0]), np.float64(others[j, slot, 1]), scale
                )
        if counts[j] > MOST_SPANS:
            counts[j], levels[j] = _coarsen(table, levels[j] + 1)
