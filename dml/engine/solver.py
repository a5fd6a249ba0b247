"""Solvers are generators: they yield requests, and are sent the results."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias, TypeVar

from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction, Work

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class BaseRequest:
    """Something that a solver wants done where `matrix` is read. `drive` knows how to answer each kind."""

    matrix: Matrix
    _: KW_ONLY
    # Memory that the solver holds meanwhile, with the request's own arrays.
    held_bytes: int = 0
    # An error then gives a `Failure`, and the other requests of the round go on: see `catching`.
    may_fail: bool = False


@dataclass(frozen=True, eq=False)
class Request(BaseRequest):
    """The usual kind: a reduction over the matrix. Its result is None if it saw no data."""

    reduction: Reduction
    _: KW_ONLY
    # A window; None means all rows or all columns.
    rows: range | None = None
    columns: range | None = None
    # How many later passes will read the same source. Needed only where the fit's plan does not tell.
    again: int = 0

    @property
    def work(self) -> Work:
        return Work(self.matrix.view, self.reduction, self.rows, self.columns, self.held_bytes, self.may_fail)


# Equal requests share one result, so a solver never writes to what it is sent.
Solver: TypeAlias = Generator[Sequence[BaseRequest], list[Any], Result]


def reductions_among(requests: Iterable[BaseRequest]) -> list[Request]:
    return [request for request in requests if isinstance(request, Request)]


def ask(matrix: Matrix, reduction: Reduction[Result], **options: Any) -> Solver[Result]:
    """One reduction; `options` are those of `Request`."""
    (result,) = yield [Request(matrix, reduction, **options)]
    return result


def together(solvers: Iterable[Solver[Result]]) -> Solver[list[Result]]:
    """Advance solvers in lockstep, so that they share each pass."""
    running = dict(enumerate(solvers))
    outcomes: list[Any] = [None] * len(running)
    answers: dict[int, Any] = dict.fromkeys(running)
    while True:
        asked = {}
        for index in list(answers):
            try:
                asked[index] = running[index].send(answers.pop(index))
            except StopIteration as stop:
                outcomes[index] = stop.value
        if not asked:
            return outcomes
        results = iter((yield [request for requests in asked.values() for request in requests]))
        answers = {index: [next(results) for _ in requests] for index, requests in asked.items()}
        del results
