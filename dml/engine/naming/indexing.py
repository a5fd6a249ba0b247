"""Turn what stands in the brackets of `X[rows, columns]` into positions."""

from typing import Any

import dask
import numpy as np

from dml.engine.naming.keys import places_in
from dml.numerics.arrays import Array
from dml.storage.checks import is_instance
from dml.storage.files.tables import listing
from dml.storage.naming.matching import ABSENT, comparable, is_numbered, places_of
from dml.storage.naming.names import LazyNames, as_names

_KINDS = "a slice, a mask, positions or names"


def chosen(key: Any, names: LazyNames, length: int, unit: str) -> Array | None:
    """The positions among `length` rows or columns that `key` selects, or None for all of them in order."""
    if key is Ellipsis:
        return None
    if isinstance(key, slice | range):
        if (span := _span(key, length, unit)) == range(length):
            return None
        found = _within(np.arange(span.start, span.stop, span.step), length, unit)
    else:
        found = _listed(key, names, length, unit)
    if not len(found):
        raise ValueError(
            f"The selection has none of the {length:,} {unit}s, and a matrix needs at least one."
        )
    return None if len(found) == length and np.array_equal(found, np.arange(length)) else found


def _span(key: slice | range, length: int, unit: str) -> range:
    try:
        return key if isinstance(key, range) else range(length)[key]
    except TypeError:
        raise TypeError(f"A slice of {unit}s takes whole numbers, not {key}. Names go in a list.") from None


def _listed(key: Any, names: LazyNames, length: int, unit: str) -> Array:
    if key is None or isinstance(key, set | frozenset | dict | bool | np.bool_):
        raise TypeError(f"Select {unit}s with {_KINDS}, not with {type(key).__name__}.")
    values = _vector(key, unit)
    if not len(values):
        return np.arange(0)
    if values.dtype == object or (values.dtype.kind == "U" and isinstance(key, list | tuple)):
        values = _of_one_kind(key if isinstance(key, list | tuple) else values.tolist(), unit)
    if values.dtype == bool:
        order = places_in(key, "the mask", names, length, unit)
        mask = values if order is None else values[order]
        if len(mask) != length:
            raise IndexError(f"The mask has {len(mask):,} entries, but the matrix has {length:,} {unit}s.")
        return np.flatnonzero(mask)
    if values.dtype.kind in "iu" and not _are_labels(key, names):
        return _within(values, length, unit)
    if values.dtype.kind not in "iuOUSTM":
        raise TypeError(f"Select {unit}s with {_KINDS}, not with values of dtype {values.dtype}.")
    return named(as_names(key if is_instance(key, "pandas", "Index") else values), names(), unit)


def _vector(key: Any, unit: str) -> Array:
    if hasattr(key, "lazy_row_names") and key.shape[1] == 1:
        key = key.to_dask()[:, 0]
    # A lazy key is judged by its shape first, because it may be as large as the matrix.
    key = key if hasattr(key, "shape") else np.asarray(key)
    if (dimensions := key.ndim if hasattr(key, "ndim") else len(key.shape)) > 1:
        raise IndexError(f"Select {unit}s with a vector, not with an array of {dimensions} dimensions.")
    key = dask.compute(key)[0] if dask.is_dask_collection(key) else key
    if np.ma.isMaskedArray(key) and np.ma.is_masked(key):
        raise ValueError(f"The selection of {unit}s has missing values. Fill them first.")
    return np.atleast_1d(np.asarray(key))


def _of_one_kind(items: Any, unit: str) -> Array:
    """Python objects as flags, numbers or names. NumPy would turn a mix of them into text."""
    kinds = {np.dtype(kind).kind for kind in set(map(type, items))}
    if kinds == {"b"} or kinds <= {"i", "u"}:
        return np.array(items)
    if not kinds.isdisjoint("biuf") or any(item is None for item in items):
        raise TypeError(f"Select {unit}s with one of {_KINDS}, without missing values; got {listing(items)}.")
    return np.fromiter(items, object, len(items))


def _are_labels(key: Any, names: LazyNames) -> bool:
    """Whether whole numbers are names: a pandas index holds labels, unless it is left from counting rows."""
    if not is_instance(key, "pandas", "Index") or (known := names()) is None or is_numbered(known):
        return False
    return key.name is not None or not set(map(comparable, known)).isdisjoint(as_names(key))


def _within(positions: Array, length: int, unit: str) -> Array:
    for position in positions[(positions < -length) | (positions >= length)][:1]:
        raise IndexError(f"{unit.title()} {position:,} is outside a matrix of {length:,} {unit}s.")
    return positions.astype(np.int64) % length


def named(wanted: Array, known: Array | None, unit: str) -> Array:
    """Where each of `wanted` stands among the names `known`, where it must be exactly once."""
    if known is None:
        raise KeyError(
            f"The {unit}s have no names, so {listing(wanted)} cannot be found. Select by position, or name "
            f"them with dml.open(X, {'row' if unit == 'row' else 'feature'}_names=...)."
        )
    places, repeated = places_of(wanted, known)
    if (absent := places == ABSENT).any():
        raise KeyError(
            f"{absent.sum():,} of the {len(wanted):,} names are not among the {unit}s: "
            f"{listing(wanted[absent])}. The matrix has {listing(known)}."
        )
    if repeated:
        raise ValueError(
            f"Several {unit}s are named {listing(repeated)}. Select them by position or by a mask."
        )
    return places
