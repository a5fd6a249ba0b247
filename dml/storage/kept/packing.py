"""A tile as flat arrays of the narrowest exact types, and back, with the same bits and strides."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array, Values
from dml.storage.tiles import compressed

_INTEGERS = [np.dtype(name) for name in ("int8", "uint8", "int16", "uint16")]
_HALVES = {"f": np.dtype("float32"), "i": np.dtype("int32"), "u": np.dtype("uint32")}
# The first strip rejects most types at once. The others stay in the processor's cache.
_FIRST_STRIP, _STRIP = 256, 65_536


@singledispatch
def taken_apart(tile: Any) -> tuple[Sequence[Array], Callable[..., Values]]:
    """The arrays of a tile, and a picklable function that makes it from them. Each kind of tile has one."""
    raise TypeError(f"A tile that is a {type(tile).__name__} cannot be kept")


@taken_apart.register(np.ndarray)
def _dense_apart(tile: Array) -> tuple[Sequence[Array], Callable[..., Values]]:
    return [tile], np.asarray


@taken_apart.register(scipy.sparse.sparray)
def _sparse_apart(tile: Values) -> tuple[Sequence[Array], Callable[..., Values]]:
    return [tile.data, tile.indices, tile.indptr], partial(compressed, type(tile), tile.shape)


class Layout(NamedTuple):
    """An array as it was loaded. Its strides come back too, since they decide the order of a sum."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    is_contiguous: bool
    narrow: np.dtype
    # Whether the least number of the narrow type stands for NaN.
    has_nan: bool

    @property
    def packed_bytes(self) -> int:
        return math.prod(self.shape) * self.narrow.itemsize

    @property
    def unpacked_bytes(self) -> int:
        """The memory that `unpack` needs: none if the packed array will do as it is."""
        if not self.packed_bytes or (self.is_contiguous and self.narrow == self.dtype):
            return 0
        return self.dtype.itemsize + sum(abs(step) for step in self._reaches())

    def unpack(self, packed: Array, memory: Array) -> Array:
        """Both are arrays of bytes, and the result lives in one of them."""
        if not self.unpacked_bytes:
            return np.ndarray(self.shape, self.dtype, packed, 0, self.strides)
        start = -sum(min(step, 0) for step in self._reaches())
        array = np.ndarray(self.shape, self.dtype, memory, start, self.strides)
        lines = _in_memory_order(array)
        codes = packed.view(self.narrow).reshape(lines.shape)
        step = max(_STRIP * len(lines) // lines.size, 1)
        for first in range(0, len(lines), step):
            _widen(codes[first : first + step], lines[first : first + step], self.has_nan)
        return array

    def _reaches(self) -> list[int]:
        return [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]


class Packed(NamedTuple):
    """A tile that owns its memory."""

    build: Callable[..., Values]
    layouts: list[Layout]
    # One for each layout: an array of bytes or, in a `TileCache`, perhaps its place in a file.
    parts: list[Any]

    @property
    def nbytes(self) -> int:
        return sum(layout.packed_bytes for layout in self.layouts)


def pack(tile: Values) -> Packed:
    arrays, build = taken_apart(tile)
    packed = Packed(build, [], [])
    for array in arrays:
        values = _in_memory_order(array).ravel()
        codes, has_nan = _narrowest(values)
        codes = codes.copy() if np.may_share_memory(codes, array) else codes
        is_contiguous = array.flags.c_contiguous or array.flags.f_contiguous
        packed.layouts.append(
            Layout(array.shape, array.strides, array.dtype, is_contiguous, codes.dtype, has_nan)
        )
        packed.parts.append(codes.view(np.uint8))
    return packed


def _in_memory_order(array: Array) -> Array:
    return array.T if abs(array.strides[0]) < abs(array.strides[-1]) else array


def _narrowest(values: Array) -> tuple[Array, bool]:
    """Codes from which `_widen` gives back every bit, and whether any stands for NaN."""
    for narrow in (*_INTEGERS, _HALVES.get(values.dtype.kind, values.dtype)):
        if narrow.itemsize < values.dtype.itemsize and (found := _narrowed(values, narrow)):
            return found
    return values, False


def _narrowed(values: Array, narrow: np.dtype) -> tuple[Array, bool] | None:
    codes, back = np.empty(len(values), narrow), np.empty(min(len(values), _STRIP), values.dtype)
    marks_nan, has_nan = values.dtype.kind == "f" and narrow.kind == "i", False
    bits = f"u{values.itemsize}"
    for part in _strips(len(values)):
        strip, restored = values[part], back[: len(values[part])]
        with np.errstate(all="ignore"):
            # `fmax` turns NaN into the least number, which then fails the check as a value of its own.
            marked = np.fmax(strip, np.iinfo(narrow).min, out=restored) if marks_nan else strip
            np.copyto(codes[part], marked, "unsafe")
            has_nan |= _widen(codes[part], restored, marks_nan)
        # Bits, since -0.0 equals 0.0 and NaN equals nothing.
        if not np.array_equal(strip.view(bits), restored.view(bits)):
            return None
    return codes, has_nan


def _widen(codes: Array, out: Array, marks_nan: bool) -> bool:
    """Returns whether it wrote a NaN."""
    np.copyto(out, codes, "unsafe")
    if not marks_nan or not (missing := codes == np.iinfo(codes.dtype).min).any():
        return False
    np.copyto(out, np.nan, where=missing)
    return True


def _strips(length: int) -> Iterator[slice]:
    yield slice(0, _FIRST_STRIP)
    yield from (slice(start, start + _STRIP) for start in range(_FIRST_STRIP, length, _STRIP))
