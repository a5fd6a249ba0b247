"""The mean of each class and the scatter within classes, at a cost for each row that ignores their number."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from dml.engine.reduction import SampleReduction
from dml.engine.sample import Sample, are_counts, weights_in
from dml.engine.view import Form
from dml.numerics.arrays import Array, exact_dtype
from dml.numerics.jit import exact_kernel
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues


@dataclass(frozen=True, eq=False)
class WithinClasses:
    """Of some rows and columns. A class with no rows has zeros."""

    # How many rows have a weight, and whether all their weights are whole.
    rows: int
    are_counts: bool
    # Each class's weight and mean.
    sizes: Array
    means: Array
    # For each column, the weighted squares about the mean of each row's class.
    squares: Array

    def merged(self, other: "WithinClasses") -> "WithinClasses":
        sizes = self.sizes + other.sizes
        share = np.divide(other.sizes, sizes, np.zeros_like(sizes), where=sizes > 0)
        step = other.means - self.means
        squares = self.squares + other.squares + np.einsum("c,cj,cj->j", self.sizes * share, step, step)
        step *= share[:, None]
        step += self.means
        return WithinClasses(
            self.rows + other.rows, self.are_counts and other.are_counts, sizes, step, squares
        )


@exact_kernel
def _add_value(value: float, weight: float, share: float, offset: float) -> tuple[float, float]:
    """Welford's update, for a value with `share` of the weight so far: the new mean, and the added square."""
    step = value - offset
    return offset + step * share, weight * (1 - share) * step * step


@exact_kernel
def _add_rows(
    values: Array, codes: Array, weights: Array, sizes: Array, shifts: Array, offsets: Array, squares: Array
) -> None:
    for i in range(len(values)):
        weight = weights[i]
        if weight > 0:
            row, shift, offset = values[i], shifts[codes[i]], offsets[codes[i]]
            if sizes[codes[i]] == 0:
                for j in range(len(row)):
                    shift[j] = row[j]
            sizes[codes[i]] += weight
            share = weight / sizes[codes[i]]
            for j in range(len(row)):
                offset[j], square = _add_value(row[j] - shift[j], weight, share, offset[j])
                squares[j] += square


@exact_kernel
def _add_entries(
    values: Array,
    columns: Array,
    codes: Array,
    weights: Array,
    stored: Array,
    shifts: Array,
    offsets: Array,
    squares: Array,
) -> None:
    for i in range(len(values)):
        weight = weights[i]
        if weight > 0:
            cell = codes[i], columns[i]
            if stored[cell] == 0:
                shifts[cell] = values[i]
            stored[cell] += weight
            share = weight / stored[cell]
            offsets[cell], square = _add_value(values[i] - shifts[cell], weight, share, offsets[cell])
            squares[columns[i]] += square


class _Running:
    """One task's sums. A mean is the class's first value plus an offset, so a large one loses no digits."""

    def __init__(self, classes: int, block: Block) -> None:
        shape = classes, block.shape[1]
        self._rows, self._are_counts, self._sizes = 0, True, np.zeros(classes)
        self._sums = np.zeros(shape), np.zeros(shape), np.zeros(shape[1])
        # Of sparse values, the weight of each class's entries in each column. The zeros are added at the end.
        self._stored = np.zeros(shape) if scipy.sparse.issparse(block.array) else None

    def add(self, block: Block, codes: Array, weights: Array) -> None:
        dtype = exact_dtype(block.values.dtype)
        if self._stored is None:
            _add_rows(block.contiguous(dtype), codes, weights, self._sizes, *self._sums)
        else:
            entries = scipy.sparse.coo_array(block.array, dtype=dtype)
            rows, columns = entries.coords
            _add_entries(entries.data, columns, codes[rows], weights[rows], self._stored, *self._sums)
            # In the entries' order, so that a column without zeros has exactly its class's weight.
            np.add.at(self._sizes, codes, weights)
        if len(bad := np.flatnonzero(~np.isfinite(self._sums[-1]))):
            block.require_finite(bad, weights)
        self._rows += int(np.count_nonzero(weights))
        self._are_counts &= are_counts(weights)

    def sealed(self) -> WithinClasses:
        shifts, offsets, squares = self._sums
        means, sizes = shifts + offsets, self._sizes[:, None]
        if self._stored is not None:
            share = self._stored / np.where(sizes > 0, sizes, 1)
            zeros = np.maximum(sizes - self._stored, 0)
            squares = squares + np.einsum("cj,cj,cj,cj->j", zeros, share, means, means)
            means *= share
        return WithinClasses(self._rows, self._are_counts, self._sizes, means, squares)


# For the tiles that start at each column.
_Tiles = dict[int, WithinClasses]


@dataclass(frozen=True, eq=False)
class ClassMoments(SampleReduction[WithinClasses]):
    """From any tiles, in memory proportional to the columns times the classes."""

    codes: RowValues
    classes: int
    sample: Sample

    def fold(self, state: dict[int, _Running] | None, block: Block) -> dict[int, _Running] | None:
        weights = weights_in(block.rows, self.sample)
        if weights.any():
            state = state or {}
            if block.column_start not in state:
                state[block.column_start] = _Running(self.classes, block)
            state[block.column_start].add(block, self.codes[block.rows].astype(np.intp), weights)
        return state

    def seal(self, state: dict[int, _Running]) -> _Tiles:
        return {start: running.sealed() for start, running in state.items()}

    def merge(self, first: _Tiles, second: _Tiles) -> _Tiles:
        return first | second | {start: first[start].merged(second[start]) for start in first.keys() & second}

    def finish(self, state: _Tiles) -> WithinClasses:
        tiles = [state[start] for start in sorted(state)]
        means, squares = (
            np.hstack([tile.means for tile in tiles]),
            np.hstack([tile.squares for tile in tiles]),
        )
        if len(bad := np.flatnonzero(~np.isfinite(squares))):
            raise ValueError(f"Column {bad[0]:,} is too large to square; rescale it")
        return replace(tiles[0], means=means, squares=squares)

    def state_bytes(self, form: Form) -> int:
        return 8 * (self.classes + 1) * form.shape[1] * (2 if form.density is None else 3)

    def fold_bytes(self, form: Form) -> int:
        return 0
