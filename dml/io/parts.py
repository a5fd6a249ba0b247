"""Open several parts as one matrix: the matches of a pattern, or members of one store."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from dml.engine.matrix import Matrix
from dml.io.fields import Field
from dml.io.stacking import stack
from dml.storage.fs.redaction import without_secrets


def opened_parts(
    opener: Callable[[Any], Matrix], parts: Iterable[Any], titles: Sequence[str]
) -> list[Matrix]:
    """An error says which part it is about."""
    opened = []
    for part, title in zip(parts, titles, strict=True):
        try:
            opened.append(opener(part))
        except Exception as error:
            error.add_note(f"While opening {title}.")
            raise
    return opened


def open_matches(opener: Callable[[str], Matrix], matches: Mapping[str, str]) -> Matrix:
    """The rows of each path in turn. `matches` is from `matches_of`."""
    titles = list(map(without_secrets, matches.values()))
    parts = opened_parts(opener, matches.values(), titles)
    return stack(parts, 0, titles, list(matches), always_keyed=False) if parts[1:] else parts[0]


def open_members(opener: Callable[..., Matrix], members: Any) -> Matrix:
    """The columns of each member in turn."""
    if not members or len(set(members)) < len(members):
        raise ValueError(f"array must list one or more distinct members, not {members!r}.")
    first, rows = opener(array=members[0]), {}
    if isinstance(first, Field) and find_spec("xarray"):
        # Another variable may keep the same dimension in another place.
        rows = {"rows": first.fields()[0].dims[0]}
    titles = list(map(repr, members))
    others = opened_parts(lambda member: opener(array=member, **rows), members[1:], titles[1:])
    return stack([first, *others], 1, titles, list(map(str, members)), always_keyed=True)
