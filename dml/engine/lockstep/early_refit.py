"""Start a search's refits early, so that the winner's needs no pass of its own.

A refit on all rows asks for what its folds ask, on another sample, and its state is a merge of theirs.
So every candidate's refit can take its first results from the search's first pass at almost no cost.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dml.engine.lockstep.admission import client_bytes
from dml.engine.lockstep.sharing import family_of, share
from dml.engine.reduction import Failure
from dml.engine.solver import BaseRequest, Request, Solver, reductions_among

Result = TypeVar("Result")


def with_early_refits(
    search: Solver[Result], refits: Iterable[Solver[Any]], limit: int
) -> Solver[tuple[Result, dict[int, Solver[Any]]]]:
    """The result of `search`, and by position the refits that got their first results from its first pass.

    Refits are started only if that adds at most one state for each statistic, and keeps the client within
    `limit`. A started refit computes nothing more until it is run.
    """
    try:
        requests = next(search)
    except StopIteration as stop:
        return stop.value, {}
    own = reductions_among(requests)
    families = {family_of(request.work) for request in own if request.reduction.shared_sample() is not None}
    asking = _first_requests(refits, families) if families else {}
    extra = [replace(request, may_fail=True) for _, asked in asking.values() for request in asked]
    if not (extra and _is_cheap(own, extra) and client_bytes([*requests, *extra]) <= limit):
        asking, extra = {}, []
    results = yield [*requests, *extra]
    answers, waiting = iter(results[len(requests) :]), {}
    for index, (refit, asked) in asking.items():
        theirs = [next(answers) for _ in asked]
        if not any(isinstance(answer, Failure) for answer in theirs):
            waiting[index] = _resumed(refit, theirs)
    del results[len(requests) :]
    rest = _resumed(search, results)
    del results
    return (yield from rest), waiting


def _is_cheap(requests: list[Request], extra: list[Request]) -> bool:
    before, after = (len(share([one.work for one in asked])[0]) for asked in (requests, requests + extra))
    return after <= before + len({family_of(request.work) for request in extra})


def _first_requests(
    refits: Iterable[Solver[Any]], families: set[Hashable]
) -> dict[int, tuple[Solver[Any], list[Request]]]:
    asking = {}
    for index, refit in enumerate(refits):
        try:
            asked: Sequence[BaseRequest] = next(refit)
        except Exception:
            # It needs no pass, or it fails: either shows when it is run afresh.
            continue
        alike = [request for request in reductions_among(asked) if family_of(request.work) in families]
        if len(alike) < len(asked):
            # The other candidates are likely to be the same, and starting them takes time.
            break
        asking[index] = refit, alike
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
