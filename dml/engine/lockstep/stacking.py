"""Join requests that one reduction can answer together, such as products that share a matrix multiply."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self, TypeVar

from dml.engine.reduction import Reduction
from dml.engine.signature import signature
from dml.engine.solver import Request

Answer = TypeVar("Answer")


@dataclass(frozen=True, eq=False)
class Stackable(Reduction[list[Answer]]):
    """Gives one answer for each of `questions`. Requests that differ in nothing else become one."""

    questions: tuple[Any, ...]

    def stacking_key(self) -> Hashable:
        return signature(replace(self, questions=()))

    def stacked(self, members: Sequence[Self]) -> tuple[Self, list[slice]]:
        edges = accumulate((len(member.questions) for member in members), initial=0)
        questions = tuple(question for member in members for question in member.questions)
        return replace(self, questions=questions), [slice(*pair) for pair in pairwise(edges)]


class StackedRequest(NamedTuple):
    request: Request
    # The position of each original request, and its share of the answers; None if it stands alone.
    members: list[tuple[int, slice | None]]

    def results(self, result: Any) -> Iterator[tuple[int, Any]]:
        for index, part in self.members:
            yield index, result if part is None or not isinstance(result, list) else result[part]


def stack(
    requests: Sequence[Request], fits: Callable[[Request, Request], bool]
) -> list[list[StackedRequest]]:
    """The requests to answer, in turns: more than one if a stack had to be cut to fit.

    `fits(stacked, member)` says whether the stacked request can be read as its member would be alone.
    """
    turns, families = defaultdict(list), defaultdict(list)
    for index, request in enumerate(requests):
        if (key := request.reduction.stacking_key()) is None:
            turns[0].append(StackedRequest(request, [(index, None)]))
        else:
            families[signature(request.matrix.view), key, request.rows, request.columns].append(index)
    for family in families.values():
        for turn, stacked in enumerate(_fitting(requests, family, fits)):
            turns[turn].append(stacked)
    return list(turns.values())


def _fitting(
    requests: Sequence[Request], family: list[int], fits: Callable[[Request, Request], bool]
) -> list[StackedRequest]:
    members = [requests[index] for index in family]
    reduction, parts = members[0].reduction.stacked([member.reduction for member in members])
    stacked = replace(members[0], reduction=reduction, held_bytes=sum(one.held_bytes for one in members))
    if len(family) == 1 or fits(stacked, members[0]):
        return [StackedRequest(stacked, list(zip(family, parts, strict=True)))]
    half = len(family) // 2
    return _fitting(requests, family[:half], fits) + _fitting(requests, family[half:], fits)
