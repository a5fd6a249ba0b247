"""A value for each row, such as a target or a weight, of which a task reads only its own rows."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.region import LoadedRegion, Region, tiles_over
from dml.storage.source import Reading, Source
from dml.storage.versions import FileVersion

# Values that are worked on at once. Their temporary arrays take some megabytes.
_PIECE_VALUES = 2**17


def piece_rows(length: int, width: int = 1) -> int:
    """How many rows of a vector to take at a time. It follows from the shape alone, so sums repeat."""
    return max(min(_PIECE_VALUES // width, -(-length // 8)), 1)


class RowVector(ABC):
    """A lazy stand-in for an array of shape (n_rows,) or (n_rows, n_targets). Subclasses are dataclasses.

    `vector[rows]` is a NumPy array, for a slice or for row numbers, and nobody writes to it.
    `numpy.asarray(vector)` loads all of it, once. A pickle holds no values that were read.
    """

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def _read(self, start: int, stop: int) -> Array:
        """At least one row."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, rows: Any) -> Any:
        if "_whole" in vars(self):
            return self._whole[rows]
        if not isinstance(rows, slice):
            return self._gathered(np.asarray(rows).ravel()).reshape(np.shape(rows) + self.shape[1:])[()]
        start, stop, step = rows.indices(len(self))
        assert step == 1
        if stop - start > 16 * _PIECE_VALUES:
            return self._in_pieces(start, stop)
        return self._read(start, stop) if stop > start else self._empty(0)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._whole, dtype, copy=copy)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_whole", "_local")}

    @cached_property
    def _whole(self) -> Array:
        return self._in_pieces(0, len(self))

    @cached_property
    def _local(self) -> threading.local:
        return threading.local()

    @property
    def _recent(self) -> dict[Any, Array]:
        """What this thread read last: each fold and candidate of a pass asks for the same rows."""
        return vars(self._local)  # type: ignore[return-value]

    def _empty(self, length: int) -> Array:
        return np.empty((length, *self.shape[1:]), self.dtype)

    def _in_pieces(self, start: int, stop: int) -> Array:
        values, step = self._empty(stop - start), piece_rows(len(self), width_of(self))
        for first in range(start, stop, step):
            values[first - start :][:step] = self._read(first, min(first + step, stop))
        return values

    def _gathered(self, rows: Array) -> Array:
        assert rows.dtype.kind in "iu"
        if (rows[1:] < rows[:-1]).any():
            distinct, places = np.unique(rows, return_inverse=True)
            return self._gathered(distinct)[places]
        values, step, done = self._empty(len(rows)), 4 * piece_rows(len(self), width_of(self)), 0
        while done < len(rows):
            first = int(rows[done])
            near = rows[done : np.searchsorted(rows, first + step)]
            values[done : done + len(near)] = self._read(first, int(near[-1]) + 1)[near - first]
            done += len(near)
        return values


# Short vectors, and those of data in memory, stay NumPy arrays.
RowValues: TypeAlias = Array | RowVector


def width_of(values: RowValues) -> int:
    return math.prod(values.shape[1:])


class PiecedVector(RowVector):
    """One that is loaded or made in whole pieces. Piece `i` has rows `edges[i]:edges[i + 1]`."""

    edges: Array

    @abstractmethod
    def _load_piece(self, number: int) -> Array: ...

    def _piece(self, number: int, most_kept: int = 2) -> Array:
        recent = self._recent
        piece = recent.pop(number, None)
        while len(recent) >= most_kept:
            del recent[next(iter(recent))]
        recent[number] = self._load_piece(number) if piece is None else piece
        return recent[number]

    def _read(self, start: int, stop: int) -> Array:
        numbers = tiles_over(self.edges, range(start, stop))
        parts = [
            self._piece(i, len(numbers) + 1)[max(start - self.edges[i], 0) : stop - self.edges[i]]
            for i in numbers
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(eq=False)
class StoredVector(PiecedVector):
    """Read in place from a dense source that needs no Dask tasks."""

    source: Source
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self.dtype, self.edges = self.source.dtype, self.source.edges[0]

    def _load_piece(self, number: int) -> Array:
        region = Region(range(*self.edges[number : number + 2]), range(self.source.shape[1]))
        return LoadedRegion(self.source, region, Reading()).block(region).dense().reshape(-1, *self.shape[1:])


@dataclass(eq=False)
class HeldVector(RowVector):
    """An array of this process."""

    values: Array

    def __post_init__(self) -> None:
        self.shape, self.dtype = self.values.shape, self.values.dtype

    def _read(self, start: int, stop: int) -> Array:
        return np.asarray(self.values[start:stop])


class MappedVector(HeldVector):
    """A mapped file, which would show its new values if it were written again."""

    def __init__(self, values: np.memmap) -> None:
        super().__init__(values)
        self._version = FileVersion(str(values.filename), [str(values.filename)])

    def _read(self, start: int, stop: int) -> Array:
        # Reading past the end of a file that has shrunk would end the process.
        self._version.check()
        with self._version.guarding():
            return np.array(self.values[start:stop])


@dataclass(eq=False)
class DerivedVector(RowVector):
    """`function(rows, *arguments)` for a slice of rows. The function is one of a module, not a closure."""

    shape: tuple[int, ...]
    dtype: np.dtype
    function: Callable[..., Array]
    arguments: tuple[Any, ...]

    def _read(self, start: int, stop: int) -> Array:
        recent = self._recent
        if (start, stop) not in recent:
            recent.clear()
            recent[start, stop] = np.asarray(self.function(slice(start, stop), *self.arguments), self.dtype)
        return recent[start, stop]


def mapped(values: RowValues, dtype: Any, function: Callable[..., Array], *arguments: Any) -> Any:
    """`function(values, *arguments)`, which keeps the shape and works row by row. Lazy if `values` is."""
    if isinstance(values, RowVector):
        return DerivedVector(values.shape, np.dtype(dtype), _applied, (values, function, *arguments))
    return np.asarray(function(values, *arguments), dtype)


def taken(values: RowValues, rows: RowValues) -> Any:
    """`values[rows]`. Lazy if `rows` is."""
    if isinstance(rows, RowVector):
        return DerivedVector((len(rows), *values.shape[1:]), values.dtype, _taken, (values, rows))
    return values[rows]


def column_of(values: RowValues, column: int) -> RowValues:
    """`values[:, column]`."""
    if isinstance(values, RowVector):
        return DerivedVector(values.shape[:1], values.dtype, _applied, (values, np.take, column, 1))
    return values[:, column]


def constant(value: Any, length: int) -> RowVector:
    return DerivedVector((length,), np.asarray(value).dtype, _repeated, (value,))


def _repeated(rows: slice, value: Any) -> Array:
    return np.full(rows.stop - rows.start, value)


def values_at(rows: slice, values: RowValues) -> Array:
    return values[rows]


def _applied(rows: slice, values: RowVector, function: Callable[..., Array], *arguments: Any) -> Array:
    return function(values[rows], *arguments)


def _taken(part: slice, values: RowValues, rows: RowVector) -> Array:
    return values[rows[part]]
