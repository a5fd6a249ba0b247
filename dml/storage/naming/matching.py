"""Match two lists of names."""

import re
from collections.abc import Iterable
from unicodedata import normalize

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.files.tables import listing

# The position of a name that the other list lacks.
ABSENT = -1
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d(?::\d\d){0,2})(?:(\.\d*?)0*)?")


def positions(
    names: Array, known: Array, place: str, *, are_ids: bool = False, unit: str = "row"
) -> Array | None:
    """Where each of `names` stands among `known`, which may hold more. None if they go by position.

    pandas and AnnData number rows that have no names, so 0, 1, 2, ... count as names only with `are_ids`.
    `place` says where `known` is from.
    """
    if np.array_equal(names, known):
        return np.arange(len(names))
    names, known = (np.array(list(map(comparable, labels)), object) for labels in (names, known))
    if np.array_equal(names, known):
        return np.arange(len(names))
    if is_numbered(names) or is_numbered(known):
        if set(names).isdisjoint(known):
            return None
        if not are_ids and (is_numbered(names) or len(names) == len(known)):
            raise ValueError(
                f"The {unit}s of X are {listing(names)}, and {place} has {listing(known)}. Numbers from 0 "
                f"may be no names, so the {unit}s could match by name or by position. Put both in the same "
                "order with the same names, or title a table's column or a pandas index 'id' to match by it."
            )
    places, repeated = _places(names, known)
    if repeated:
        raise ValueError(f"{unit.title()}s are matched by name, but {place} repeats {listing(repeated)}.")
    return places


def places_of(names: Array, known: Array) -> tuple[Array, list[str]]:
    """Where each of `names` first stands among `known`, or `ABSENT`, and those that stand there twice."""
    return _places(list(map(comparable, names)), list(map(comparable, known)))


def _places(names: Iterable[str], known: Iterable[str]) -> tuple[Array, list[str]]:
    first: dict[str, int] = {}
    repeated = {name for place, name in enumerate(known) if first.setdefault(name, place) != place}
    return np.array([first.get(name, ABSENT) for name in names]), sorted(repeated.intersection(names))


def are_disjoint(lists: Iterable[Array]) -> bool:
    distinct = [set(map(comparable, names)) for names in lists]
    return len(set().union(*distinct)) == sum(map(len, distinct))


def is_numbered(names: Array) -> bool:
    return all(name == str(row) for row, name in enumerate(names))


def comparable(name: str) -> str:
    """The form in which names are compared: accents and times written one way, and "12.0" as "12"."""
    if not name.isascii():
        return normalize("NFC", name)
    if name[10:11] in (" ", "T") and (time := _TIME.fullmatch(name)):
        # NumPy, pandas and Arrow each give a time with another number of zeros.
        clock = f"{time[2]}:00:00"[:8] + (time[3] or "").rstrip(".")
        return time[1] if clock == "00:00:00" else f"{time[1]}T{clock}"
    return name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name
