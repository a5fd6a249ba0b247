"""Join requests that one reduction can answer together, such as products that share a matrix multiply."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from dml.engine.reduction import Reduction
from dml.engine.signature import signature
from dml.engine.solver import Request

Answer = TypeVar("Answer")


class Stackable(Reduction[list[Answer]]):
    """A dataclass with a tuple `questions`, and one answer for each.

    Requests of one round that differ in nothing else become one, with all their questions.
    """

    questions: tuple[Any, ...]


class Stack(NamedTuple):
    request: Request
    # The position of each original request, and its share of the answers; None if it stands alone.
    members: list[tuple[int, slice | None]]

    def results(self, result: Any) -> Iterator[tuple[int, Any]]:
        for index, part in self.members:
            yield index, result if part is None or not isinstance(result, list) else result[part]


def stack(requests: Sequence[Request], fits: Callable[[Request, Request], bool]) -> list[list[Stack]]:
    """Rounds of joined requests: more than one if a stack had to be cut to fit.

    `fits(joined, member)` says whether the joined request can be read as its member would be alone.
    """
    rounds, families = defaultdict(list), defaultdict(list)
    for index, request in enumerate(requests):
        if isinstance(request.reduction, Stackable):
            alike = signature(request.matrix.view), signature(request.reduction, ignoring="questions")
            families[alike, request.rows, request.columns].append((index, request))
        else:
            rounds[0].append(Stack(request, [(index, None)]))
    for members in families.values():
        for number, joined in enumerate(_fitting(members, fits)):
            rounds[number].append(joined)
    return list(rounds.values())


def _fitting(members: list[tuple[int, Any]], fits: Callable[[Request, Request], bool]) -> list[Stack]:
    questions: list[Any] = []
    parts: list[tuple[int, slice | None]] = []
    for index, request in members:
        parts.append((index, slice(len(questions), len(questions) + len(request.reduction.questions))))
        questions += request.reduction.questions
    first, held = members[0][1], sum(request.held_bytes for _, request in members)
    joined = replace(first, reduction=replace(first.reduction, questions=tuple(questions)), held_bytes=held)
    if len(members) == 1 or fits(joined, first):
        return [Stack(joined, parts)]
    half = len(members) // 2
    return _fitting(members[:half], fits) + _fitting(members[half:], fits)
