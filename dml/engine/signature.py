"""Tell when two transforms, samples or reductions are the same."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

_COMPARED_BY_VALUE = 4096
_PLAIN = int, float, str, range, np.generic, np.dtype


def signature(value: Any) -> Any:
    """A key that is equal only for equal values. It is valid while `value` is alive and unchanged.

    Large arrays and other objects count as equal only to themselves: hashing them would cost a pass.
    """
    kind: type = type(value)
    if (names := _field_names(kind)) is not None:
        return kind, *[signature(getattr(value, name)) for name in names]
    if isinstance(value, (tuple, list)):
        return tuple(map(signature, value))
    if isinstance(value, np.ndarray) and value.nbytes <= _COMPARED_BY_VALUE and value.dtype.kind in "biuf":
        return value.dtype.str, value.shape, value.tobytes()
    if value is None or isinstance(value, _PLAIN):
        return kind, value
    return id(value)


@cache
def _field_names(kind: Any) -> tuple[str, ...] | None:
    return tuple(field.name for field in fields(kind) if field.compare) if is_dataclass(kind) else None
