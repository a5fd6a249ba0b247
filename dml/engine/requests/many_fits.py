"""Plan many fits that advance together, such as folds, candidates or members, from the plan of each.

Their main rounds are admitted, shared and batched as they would be in the fit, but nothing is read.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

from dml.engine.lockstep.admission import within_memory
from dml.engine.reduction import Reduction
from dml.engine.report import Plan
from dml.engine.requests.reductions import RoundPlan, plan_rounds
from dml.engine.sample import Sample
from dml.engine.signature import signature
from dml.engine.solver import BaseRequest, Solver, reductions_among
from dml.numerics.arrays import Array


def on_samples(plan: Plan, samples: Sequence[Sample]) -> Plan:
    """The plan of a fit whose main round asks the same of each sample. Give it to `plan_together`."""
    if not isinstance(plan, RoundPlan):
        return plan
    requests = (
        replace(
            request, reduction=_on_sample(request.reduction, sample if plan.shares_parts else _Whole(sample))
        )
        for sample in samples
        for request in plan.requests
    )
    return replace(plan, requests=tuple(requests))


def after_fitted_steps(plan: Plan) -> Plan:
    """The plan of a fit to a view that is made anew for each sample, so that samples share no parts."""
    return replace(plan, shares_parts=False) if isinstance(plan, RoundPlan) else plan


def plan_together(solver: str, plans: Sequence[Plan], limit: int | None = None) -> Plan:
    """For fits that run `within_memory` of `limit` or, with none, all `together`."""
    passes, memory = max(plan.passes for plan in plans), max(plan.memory for plan in plans)
    known = [plan for plan in plans if isinstance(plan, RoundPlan)]
    if not known:
        return Plan(solver, passes, memory, max(plan.tasks for plan in plans))
    turns = [plan_rounds(solver, *reductions_among(turn)) for turn in _turns(_alike(known), limit)]
    each = sum(turn.round_passes for turn in turns)
    passes = max(passes, *(plan.passes + plan.rounds * (each - plan.round_passes) for plan in known))
    memory = max(memory, *(turn.memory for turn in turns))
    return Plan(solver, passes, memory, max(turn.tasks for turn in turns))


def _alike(plans: Iterable[RoundPlan]) -> list[list[BaseRequest]]:
    """Each plan has its own copy of `y`, where the fits have one, so their statistics are matched by kind."""
    first: dict[Hashable, Reduction] = {}
    rounds: list[list[BaseRequest]] = []
    for plan in plans:
        rounds.append([])
        for request in plan.requests:
            reduction = request.reduction
            if (sample := reduction.shared_sample()) is not None:
                kind = type(reduction), signature(request.matrix.view), request.work.result_bytes
                reduction = first.setdefault(kind, reduction).on_sample(sample)
            rounds[-1].append(replace(request, reduction=reduction))
    return rounds


def _turns(rounds: list[list[BaseRequest]], limit: int | None) -> Iterator[Sequence[BaseRequest]]:
    def asking(requests: list[BaseRequest]) -> Solver[None]:
        yield requests

    if limit is None:
        yield [request for requests in rounds for request in requests]
        return
    with closing(within_memory(map(asking, rounds), limit)) as admitting, suppress(StopIteration):
        turn = next(admitting)
        while True:
            yield turn
            turn = admitting.send([None] * len(turn))


def _on_sample(reduction: Reduction, sample: Sample) -> Any:
    return _Own(reduction) if reduction.shared_sample() is None else reduction.on_sample(sample)


@dataclass(frozen=True, eq=False)
class _Whole(Sample):
    """A sample that does not give its parts."""

    sample: Sample

    def weights(self, rows: slice) -> Array | None:
        return self.sample.weights(rows)


class _Own:
    """Has the sizes of a reduction, but is equal to no other."""

    def __init__(self, reduction: Reduction) -> None:
        self._reduction = reduction

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reduction, name)

    def shared_sample(self) -> None:
        return None

    def on_sample(self, sample: Sample) -> "_Own":
        return self

    def stacking_key(self) -> None:
        return None
