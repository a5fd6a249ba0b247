"""Let solvers that may be wanted later take their first results from a pass that is made anyway."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from dml.engine.lockstep.admission import client_bytes
from dml.engine.lockstep.sharing import share
from dml.engine.reduction import Failure
from dml.engine.signature import signature
from dml.engine.solver import Request, Solver

Result = TypeVar("Result")


def with_riders(
    main: Solver[Result], riders: Iterable[Solver[Any]], limit: int
) -> Solver[tuple[Result, dict[int, Solver[Any]]]]:
    """The result of `main`, and by position the riders that got their first results from its first pass.

    A rider is taken if it asks what `main` asks, on another sample, and its results are mostly merges of
    states that exist anyway: as a refit on all rows is to the folds. It computes nothing until it is run.
    """
    try:
        requests = next(main)
    except StopIteration as stop:
        return stop.value, {}
    families = {_family(request) for request in requests if hasattr(request.reduction, "sample")}
    asking = _first_requests(riders, families) if families else {}
    extra = [replace(request, may_fail=True) for _, asked in asking.values() for request in asked]
    allowed = _states(requests) + len(set(map(_family, extra))) if extra else 0
    if not extra or _states(requests + extra) > allowed or client_bytes(requests + extra) > limit:
        asking, extra = {}, []
    results = yield requests + extra
    answers, waiting = iter(results[len(requests) :]), {}
    for index, (rider, asked) in asking.items():
        own = [next(answers) for _ in asked]
        if not any(isinstance(answer, Failure) for answer in own):
            waiting[index] = _resumed(rider, own)
    del results[len(requests) :]
    rest = _resumed(main, results)
    del results
    return (yield from rest), waiting


def _family(request: Request) -> Hashable:
    return (
        signature(request.matrix.view),
        signature(request.reduction, ignoring="sample"),
        request.rows,
        request.columns,
    )


def _states(requests: list[Request]) -> int:
    return len(share([request.work for request in requests])[0])


def _first_requests(
    riders: Iterable[Solver[Any]], families: set[Hashable]
) -> Mapping[int, tuple[Solver[Any], list[Request]]]:
    asking = {}
    for index, rider in enumerate(riders):
        try:
            asked = next(rider)
        except Exception:
            # It needs no pass, or it fails: either shows when it is run afresh.
            continue
        if not all(_family(request) in families for request in asked):
            # The others are its like, and starting them is not free.
            break
        asking[index] = rider, asked
    return asking


def _resumed(solver: Solver[Result], answers: list[Any]) -> Solver[Result]:
    """The rest of a solver that waits for `answers`."""
    try:
        while True:
            requests = solver.send(answers)
            del answers
            answers = yield requests
    except StopIteration as stop:
        return stop.value
    finally:
        solver.close()
