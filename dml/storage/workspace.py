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
        self._purpose: Hashable = None

    def array(self, name: Hashable, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised C-ordered array, valid until `name` is asked for again."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < size:
            self._buffers.pop(name, None)
            # The slack spares a new buffer for each slightly larger request. Untouched pages are free.
            self._buffers[name] = np.empty(size + size // 16, np.uint8)
        return self._buffers[name][:size].view(dtype).reshape(shape)

    def use_for(self, purpose: Hashable) -> None:
        """Let the buffers go if they were made for another purpose, which has other names for its own."""
        if self._purpose not in (None, purpose):
            self.clear()
        self._purpose = purpose

    def clear(self) -> None:
        self._buffers = {}
