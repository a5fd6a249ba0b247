"""Row and column names: from the user, from pandas, and from the labels along dimensions."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dml.numerics.arrays import Array

# Names, or a function that loads them on first use.
Names: TypeAlias = Sequence[str] | Array | Callable[[], Sequence[str] | Array | None] | None


class LazyNames:
    """The names along one axis, which are loaded once, and only if someone calls for them.

    Views share this object, so it tells that their rows are the same without loading anything.
    """

    def __init__(
        self,
        names: Names = None,
        *,
        index: Any = None,
        lost: Callable[[], list["LazyNames"]] = list,
        implied: "LazyNames | None" = None,
    ) -> None:
        """`index` is the pandas index that they are made from.

        Where there are no names, `lost()` gives those that the data had before the user's Dask operations,
        and `implied` are those of the rows from which dml computed this NumPy array.
        """
        self._names, self._index, self.lost, self.implied = names, index, lost, implied

    @staticmethod
    def of(names: Names) -> "LazyNames":
        return names if isinstance(names, LazyNames) else LazyNames(names)

    @property
    def exist(self) -> bool:
        """False if there surely are none. Before they are loaded, there may still turn out to be none."""
        return self._names is not None

    @property
    def are_loaded(self) -> bool:
        return not callable(self._names)

    def __call__(self) -> Array | None:
        found = self._names() if callable(self._names) else self._names
        self._names = found = None if found is None else np.asarray(found, dtype=object)
        return found

    def is_surely(self, other: "LazyNames") -> bool:
        """Whether they are equal, as far as that shows without loading them."""
        return self is other or (self._index is not None and self._index.equals(other._index))

    def equals(self, other: "LazyNames") -> bool:
        return self.is_surely(other) or (self() is not None and np.array_equal(self(), other()))  # type: ignore[arg-type]

    def taken(self, positions: Any) -> "LazyNames":
        if not self.exist:
            return LazyNames.lost_from([self])
        return LazyNames(lambda: None if (names := self()) is None else names[np.asarray(positions)])

    @staticmethod
    def lost_from(origins: Sequence["LazyNames"]) -> "LazyNames":
        """No names, for lines rearranged from those of `origins`. What these had lost is now unknown."""
        return LazyNames(lost=lambda: [LazyNames() for origin in origins if origin.lost()])

    def __reduce__(self) -> tuple[Any, ...]:
        # A loader may be a closure, or read what another process cannot reach.
        return LazyNames, (self(),)


def abridged(items: Sequence[Any] | Array, most: int, show: Callable[[Any], str] = str) -> str:
    """The first items and how many more there are, for a message."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(show, items[:most])) + more


def as_names(labels: Any) -> Array:
    """Labels of any type as an object array of str."""
    if getattr(getattr(labels, "dtype", None), "kind", "O") in "iuUT":
        labels = labels.tolist()
    elif isinstance(getattr(labels, "dtype", None), np.dtype) and labels.dtype.kind == "M":
        labels = np.datetime_as_string(np.asarray(labels), unit="auto")
    texts = [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
    return np.array(texts, dtype=object)


def given_names(labels: Any, length: int, argument: str) -> Array:
    """The names that a user passed as `argument`, for `length` rows or columns."""
    if (
        isinstance(labels, str | bytes | set)
        or not hasattr(labels, "__len__")
        or getattr(labels, "ndim", 1) != 1
    ):
        raise TypeError(f"{argument} must be a sequence of names, not {type(labels).__name__}.")
    # Iterating over a lazy array would read it once for each name.
    names = as_names(np.asarray(labels[:]) if hasattr(labels, "chunks") else labels)
    if len(names) != length:
        unit = "rows" if argument == "row_names" else "columns"
        raise ValueError(f"{argument} has {len(names):,} names, but the matrix has {length:,} {unit}.")
    return names


def column_names(columns: Any) -> Names:
    """A frame's column labels. As in scikit-learn, numbers alone are not names."""
    return as_names(columns) if any(isinstance(label, str | tuple) for label in columns) else None


def index_names(index: Any) -> Names:
    """A pandas index, unless it just counts the rows."""
    import pandas as pd

    counts = isinstance(index, pd.RangeIndex) and index.start == 0 and index.step == 1
    return None if counts and index.name is None else LazyNames(partial(as_names, index), index=index)


def flattened_names(axes: Sequence[tuple[Any, int, Callable[[], Array] | None]]) -> Names:
    """Names along dimensions flattened in C order, each given as (name, length, loader of its labels)."""
    if not any(load for _, _, load in axes):
        return None
    return axes[0][2] if len(axes) == 1 else partial(_combinations, axes)


def _combinations(axes: Sequence[tuple[Any, int, Callable[[], Array] | None]]) -> Array:
    loaded = [(name, n, load() if load else None) for name, n, load in axes]
    parts = [[f"{name}={label}" for label in (range(n) if got is None else got)] for name, n, got in loaded]
    return np.array([", ".join(cell) for cell in itertools.product(*parts)], dtype=object)
