"""Stack matrices, and work out the names of the result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.naming.alleles import variant_keys, with_common_alleles
from dml.engine.passes.computed import as_source
from dml.io.fields import Field, stacked_fields
from dml.numerics.arrays import Array
from dml.storage.derived.stacked import Stacked
from dml.storage.files.tables import listing
from dml.storage.naming.facts import Facts
from dml.storage.naming.matching import ABSENT, are_disjoint, places_of
from dml.storage.naming.names import LazyNames

_UNITS = "row", "column"


def stack(
    parts: Sequence[Matrix], axis: int, titles: Sequence[str], keys: Sequence[str], always_keyed: bool
) -> Matrix:
    """As `dml.concat`. `titles` are what errors call the parts.

    `keys` go before the stacked names: always, or only if two parts share a name.
    """
    fields = [part for part in parts if isinstance(part, Field)]
    across, first, ploidy = 1 - axis, parts[0], _ploidy(parts, titles)
    others = zip(parts[1:], titles[1:], strict=True)
    parts = [first, *(_matched(part, first, across, title, titles[0]) for part, title in others)]
    shared = _names(first, across)
    if not shared.exist:
        shared = LazyNames.lost_from([_names(part, across) for part in parts])
    joined = _joined_names(parts, axis, titles, keys, always_keyed)
    rows, columns = (shared, joined) if axis else (joined, shared)
    parts, alleles = (parts, _alleles_beside(parts)) if axis else with_common_alleles(parts, titles)
    facts = Facts(_is_logged(parts, axis, titles), ploidy, alleles)
    known: dict[str, Any] = {"row_names": rows, "feature_names": columns, "facts": facts}
    source = Stacked([as_source(part.view) for part in parts], axis)
    if len(fields) == len(parts):
        return Field(source, partial(stacked_fields, fields, axis, keys if always_keyed else None), **known)
    return Matrix(source, **known)


def _names(part: Matrix, axis: int) -> LazyNames:
    return part.lazy_feature_names if axis else part.lazy_row_names


def _matched(part: Matrix, first: Matrix, axis: int, title: str, first_title: str) -> Matrix:
    """`part`, with its rows or columns in the order of `first`'s."""
    unit = _UNITS[axis]
    if _names(part, axis).exist and _names(part, axis).is_surely(_names(first, axis)):
        return part
    own, wanted = _names(part, axis)(), _names(first, axis)()
    if own is None and wanted is None:
        if part.shape[axis] != first.shape[axis]:
            raise ValueError(
                f"{title} has {part.shape[axis]:,} {unit}s, but {first_title} has {first.shape[axis]:,}."
            )
        return part
    if own is None or wanted is None:
        raise _only_some_named(*((first_title, title) if own is None else (title, first_title)), axis)
    if axis:
        own, wanted = variant_keys(part, wanted, first.facts.alleles())
    if np.array_equal(own, wanted):
        return part
    (order, repeated), (back, also_repeated) = places_of(wanted, own), places_of(own, wanted)
    for lacking, having, names in (
        (title, first_title, wanted[order == ABSENT]),
        (first_title, title, own[back == ABSENT]),
    ):
        if len(names):
            raise ValueError(
                f"{unit.title()}s are matched by name, and {lacking} lacks {len(names):,} that {having} has: "
                f"{listing(names)}. Select those that all parts have, with X[{':, ' * axis}names]."
            )
    if repeated or also_repeated:
        raise ValueError(
            f"The {unit}s of {title} are not in the order of {first_title}, and cannot be matched by name, "
            f"because these names repeat: {listing(repeated or also_repeated)}."
        )
    return part[:, order] if axis else part[order]


def _joined_names(
    parts: Sequence[Matrix], axis: int, titles: Sequence[str], keys: Sequence[str], always_keyed: bool
) -> LazyNames:
    each = [_names(part, axis)() for part in parts]
    if always_keyed:
        lengths = (part.shape[axis] for part in parts)
        return LazyNames(np.concatenate(list(map(_keyed, keys, each, lengths))))
    if not (named := [names for names in each if names is not None]):
        return LazyNames.lost_from([_names(part, axis) for part in parts])
    if len(named) < len(each):
        has_names = [names is not None for names in each]
        way_out = " Or pass keys= to dml.concat, which numbers those that have none."
        raise _only_some_named(titles[has_names.index(True)], titles[has_names.index(False)], axis, way_out)
    return LazyNames(stacked_names(named, keys))


def stacked_names(each: Sequence[Array], keys: Sequence[str]) -> Array:
    """A barcode that two samples share is two cells, which must not get one label: so all get their key."""
    return np.concatenate(each if are_disjoint(each) else list(map(_keyed, keys, each, map(len, each))))


def _keyed(key: Any, names: Array | None, length: int) -> Array:
    if names is None and length == 1:
        return np.array([str(key)], object)
    return np.array([f"{key}:{name}" for name in (range(length) if names is None else names)], object)


def _only_some_named(named: str, nameless: str, axis: int, way_out: str = "") -> ValueError:
    argument = "feature_names" if axis else "row_names"
    return ValueError(
        f"The {_UNITS[axis]}s of {named} have names, and those of {nameless} have none. Name them with "
        f"dml.open(part, {argument}=...).{way_out}"
    )


def _is_logged(parts: Sequence[Matrix], axis: int, titles: Sequence[str]) -> bool:
    """Other columns may stand beside logarithms, but one column cannot hold both them and counts."""
    marks = [part.facts.is_logged for part in parts]
    if not axis and len(set(marks)) > 1:
        raise ValueError(
            f"{titles[marks.index(True)]} holds logarithms of counts, and nothing shows that "
            f"{titles[marks.index(False)]} does. Apply LogNormalizer to its counts first. If it does hold "
            "logarithms, pass it as an AnnData with uns/log1p."
        )
    return any(marks)


def _ploidy(parts: Sequence[Matrix], titles: Sequence[str]) -> int | None:
    """Side by side too, since a later step would take the dosages of one ploidy for those of the other."""
    found = {part.facts.ploidy: title for part, title in zip(parts, titles, strict=True) if part.facts.ploidy}
    if len(found) > 1:
        raise ValueError(
            f"The parts differ in ploidy: {', '.join(f'{n} in {title}' for n, title in found.items())}. "
            "Scale each with GenotypeScaler first."
        )
    return next(iter(found), None)


def _alleles_beside(parts: Sequence[Matrix]) -> LazyNames:
    each = [(part.facts.alleles, part.shape[1]) for part in parts]
    return LazyNames(partial(_joined_alleles, each) if any(own.exist for own, _ in each) else None)


def _joined_alleles(parts: Sequence[tuple[LazyNames, int]]) -> Array:
    return np.concatenate([np.full(width, "", object) if own() is None else own() for own, width in parts])
