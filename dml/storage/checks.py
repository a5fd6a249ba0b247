"""What every kind of input must satisfy to be a matrix. scikit-learn's checks fix some of the wording."""

import sys
from collections.abc import Hashable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from distributed.system import MEMORY_LIMIT


def real_dtype(dtype: np.dtype, what: str) -> np.dtype:
    """`dtype` in native byte order, if it holds real numbers."""
    if dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {what} has dtype {dtype}.")
    if dtype.kind not in "biuf":
        content = "text" if dtype.kind in "SUT" else "values"
        raise ValueError(f"Expected numbers, but {what} holds {content} of dtype {dtype}.")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def check_not_empty(shape: tuple[int, int]) -> None:
    for length, unit, word in zip(shape, ("sample", "feature"), ("rows", "columns"), strict=True):
        if length == 0:
            raise ValueError(
                f"The matrix has no {word}: found 0 {unit}(s) (shape={shape}) "
                "while a minimum of 1 is required."
            )


def check_fits_machine(needed: int, what: str) -> None:
    """For what is read whole. Its size is only a claim of the metadata."""
    if needed > MEMORY_LIMIT:
        raise MemoryError(f"{what} is read whole, which needs {needed / 1e9:,.0f} GB: more than there is.")


def row_axis(rows: Hashable, ndim: int, dimensions: Sequence[Hashable] = ()) -> int:
    """The position of the sample dimension, given as a position, a name or None for the first."""
    if ndim == 0:
        raise ValueError("Expected a 2D array, got a scalar instead.")
    if rows is None:
        return 0
    if isinstance(rows, Integral):
        if -ndim <= int(rows) < ndim:
            return int(rows) % ndim
        raise ValueError(f"rows={rows} is out of range for an array with {ndim} dimension(s).")
    if rows in dimensions:
        return dimensions.index(rows)
    known = f"its dimensions are {list(dimensions)}" if any(dimensions) else "give a position, such as rows=0"
    raise ValueError(f"The array has no dimension named {rows!r}; {known}.")


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance`, without importing a library that the caller has not."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(value, getattr(loaded, name)) for name in classes)
