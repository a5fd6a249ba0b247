"""Solvers are generators: they yield requests, and are sent the results."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias, TypeVar

from dml.engine.matrix import Matrix
from dml.engine.reduction import Asking, Reduction, Work

Result = TypeVar("Result")
_ASKING = [field.name for field in fields(Asking)]


@dataclass(frozen=True, eq=False)
class Request(Asking):
    """A reduction over a matrix, or over a window of it. Its result is None if it saw no data."""

    matrix: Matrix
    reduction: Reduction

    @property
    def work(self) -> Work:
        asking = {name: getattr(self, name) for name in _ASKING}
        return Work(self.matrix.view, self.reduction, **asking)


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
