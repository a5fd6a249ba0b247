"""Arrays that a model keeps, and that together may be larger than memory."""

import hashlib
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import InitVar, dataclass, replace
from functools import cached_property
from typing import Any

import cloudpickle
import numpy as np

from dml.numerics.arrays import Array

# Up to this share of the memory limit, they are held in memory.
SHARE_IN_MEMORY = 1 / 8
_for_workers = ContextVar("for_workers", default=False)


def pickled_for_workers(value: Any) -> bytes:
    """Pickle without the values of kept arrays: workers see their files, and finish before those go."""
    context = copy_context()
    context.run(_for_workers.set, True)
    return context.run(cloudpickle.dumps, value)


def pickles_need_values() -> bool:
    return not _for_workers.get()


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

    def __getstate__(self) -> dict[str, Any]:
        # Leave out the cached stand-in, whose pickle would hold the values.
        return {name: value for name, value in vars(self).items() if name != "by_value"}

    @staticmethod
    def of(values: Array) -> "KeptArray":
        return KeptArray(values.shape, values.dtype, values)

    @cached_property
    def by_value(self) -> Any:
        """A stand-in that is pickled with the values, and not with a function that reads their file."""
        return self if self.values is not None else _ByValue(replace(self, read=self._read))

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


@dataclass(eq=False)
class _ByValue:
    kept: KeptArray

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptArray.of, (self.kept.load(),)
