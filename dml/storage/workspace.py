"""Buffers that one thread reuses from block to block."""

import math
from collections.abc import Hashable

import numpy as np
from numpy.typing import DTypeLike

from dml.numerics.arrays import Array


class Workspace:
    """Named buffers. Fresh memory costs a page fault for each page, which rivals decoding."""

    def __init__(self) -> None:
        self._buffers: dict[Hashable, Array] = {}

    def array(self, name: Hashable, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised C-ordered array, valid until `name` is asked for again."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            # The slack spares a new buffer for each slightly larger request. Untouched pages are free.
            self._buffers[name] = np.empty(size + size // 16, np.uint8)
        return self._buffers[name][:size].view(dtype).reshape(shape)

    def clear(self) -> None:
        self._buffers = {}
