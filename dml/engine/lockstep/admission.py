"""Lockstep for more solvers than fit in memory, and for solvers that share a stage or may fail."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from dml.engine.lockstep.sharing import share
from dml.engine.reduction import Failure
from dml.engine.solver import BaseRequest, Request, Solver, reductions_among

Result = TypeVar("Result")


def client_bytes(requests: Sequence[BaseRequest]) -> int:
    """What answering `requests` leaves on the client: the states, and the results made from them."""
    distinct, recipes = share([request.work for request in reductions_among(requests)])
    # A result is a merged copy, and its solver derives about as much again.
    results = sum(2 * distinct[recipe.first].result_bytes for recipe in set(recipes))
    others = sum(request.held_bytes for request in requests if not isinstance(request, Request))
    return results + others + sum(work.result_bytes + work.held_bytes for work in distinct)


def within_memory(solvers: Iterable[Solver[Result]], limit: int) -> Solver[list[Result]]:
    """`together`, but each round answers only the first solvers, as many as keep `client_bytes` in `limit`.

    Solvers are started as there is room, so list those that share their results next to each other.
    """
    unstarted = enumerate(solvers)
    waiting: dict[int, tuple[Solver[Result], Sequence[BaseRequest]]] = {}
    outcomes: dict[int, Result] = {}

    def advance(index: int, solver: Solver[Result], answers: Any) -> None:
        try:
            waiting[index] = solver, solver.send(answers)
        except StopIteration as stop:
            outcomes[index] = stop.value
            waiting.pop(index, None)

    def asked(count: int) -> Sequence[BaseRequest]:
        return [request for _, requests in list(waiting.values())[:count] for request in requests]

    def fits(count: int) -> bool:
        requests = asked(count)
        # Finding what they share takes time, and is needless if they fit without sharing.
        unshared = sum(3 * request.work.result_bytes for request in reductions_among(requests))
        unshared += sum(request.held_bytes for request in requests)
        return unshared <= limit or client_bytes(requests) <= limit

    while True:
        admitted, check_at = 1, 2 * len(waiting)
        if fits(len(waiting)):
            admitted = max(len(waiting), 1)
            for index, solver in unstarted:
                advance(index, solver, None)
                if len(waiting) > check_at:
                    if not fits(len(waiting)):
                        break
                    admitted, check_at = len(waiting), 2 * len(waiting)
        if not waiting:
            return [outcomes[index] for index in range(len(outcomes))]
        count, too_many = len(waiting), len(waiting) + 1
        while count > admitted:
            admitted, too_many = (count, too_many) if fits(count) else (admitted, count)
            count = (admitted + too_many) // 2
        results = yield asked(admitted)
        for index in list(waiting)[:admitted]:
            solver, requests = waiting[index]
            # Each result is let go as soon as its last solver has seen it.
            answers, results[: len(requests)] = results[: len(requests)], []
            advance(index, solver, answers)
            del answers


def catching(solver: Solver[Result]) -> Solver[Result]:
    """`solver`, whose errors in a pass are raised here, and do not stop the others that share the pass."""
    try:
        requests = next(solver)
        while True:
            results = yield [replace(request, may_fail=True) for request in requests]
            for result in results:
                if isinstance(result, Failure):
                    raise result.error
            requests = solver.send(results)
            results = result = None  # type: ignore[assignment]
    except StopIteration as stop:
        return stop.value
    finally:
        solver.close()


class Shared(Generic[Result]):
    """One solver that several others need. It runs once, in step with whichever of them is ahead."""

    def __init__(self, solver: Solver[Result]) -> None:
        self._solver = solver
        self._requests: Sequence[BaseRequest] = []
        self._round = 0
        self._outcome: list[Any] = []

    def result(self) -> Solver[Result]:
        if self._round == 0:
            self._advance(None)
        while not self._outcome:
            asked_in = self._round
            results = yield self._requests
            if asked_in == self._round:
                self._advance(results)
            del results
        if isinstance(self._outcome[0], Failure):
            raise self._outcome[0].error
        return self._outcome[0]

    def _advance(self, results: Any) -> None:
        self._round, self._requests = self._round + 1, []
        try:
            self._requests = self._solver.send(results)
        except StopIteration as stop:
            self._outcome.append(stop.value)
        except Exception as error:
            self._outcome.append(Failure(error))
