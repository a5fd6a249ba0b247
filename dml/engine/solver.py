"""Solvers are generators: they yield requests, and are sent the results."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction, Work

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Request:
    """A reduction over a matrix, or over a window of it. Its result is None if it saw no data."""

    matrix: Matrix
    reduction: Reduction
    rows: range | None = None
    columns: range | None = None
    # Memory that the solver holds during the pass, with the reduction's own arrays.
    held_bytes: int = 0
    # An error in the pass gives a `Failure` as the result: see `catching`.
    may_fail: bool = False

    @property
    def work(self) -> Work:
        return Work(self.matrix.view, self.reduction, self.rows, self.columns, self.held_bytes, self.may_fail)


# Equal requests share one result, so a solver never writes to what it is sent.
Solver: TypeAlias = Generator[list[Request], list[Any], Result]


def ask(matrix: Matrix, reduction: Reduction[Result], **options: Any) -> Solver[Result]:
    """One request; `options` are those of `Request`."""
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
