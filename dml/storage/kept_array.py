"""Arrays that a model keeps, and that together may be larger than memory."""

import hashlib
from collections.abc import Callable
from dataclasses import InitVar, dataclass

import numpy as np

from dml.numerics.arrays import Array

# Up to this share of the memory limit, they are held in memory.
SHARE_IN_MEMORY = 1 / 8


def name_by_content(values: Array) -> str:
    """A file of this name holds these values or is absent, whatever has been written to its folder since."""
    total = hashlib.sha256(repr((values.shape, values.dtype.str)).encode())
    total.update(np.ascontiguousarray(values))
    return f"kept-{total.hexdigest()[:32]}"


@dataclass(eq=False)
class KeptArray:
    """Either `values`, or the `name_by_content` of a file and a picklable way to `read` it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    values: Array | None = None
    name: str = ""
    # Not a field: where the file lies is no part of what the array is.
    read: InitVar[Callable[[], Array] | None] = None

    def __post_init__(self, read: Callable[[], Array] | None) -> None:
        self._read = read

    @staticmethod
    def of(values: Array) -> "KeptArray":
        return KeptArray(values.shape, values.dtype, values)

    def load(self) -> Array:
        if self.values is not None:
            return self.values
        assert self._read is not None
        try:
            return self._read()
        except OSError as error:
            raise OSError(
                "The model's rows stay on disk, and have been removed, replaced or damaged since it was "
                f"fitted or loaded; load or fit it again. {error}"
            ) from None
