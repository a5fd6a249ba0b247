"""Run a solver: turn each round of requests into as few passes as memory allows."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.checkpoint.folder import checkpointed
from dml.engine.lockstep.sharing import share
from dml.engine.lockstep.stacking import stack
from dml.engine.matrix import Matrix
from dml.engine.passes.scan import scan
from dml.engine.passes.staging import Staging
from dml.engine.reduction import Failure, Panels, Work, merge_states
from dml.engine.report import Meter
from dml.engine.requests.calls import Calls, run_calls
from dml.engine.requests.gathered import OnGatheredRows, call_on_gathered
from dml.engine.solver import Request, Solver
from dml.engine.tasks.planner import PassPlan, plan_pass
from dml.storage.block import NonFiniteError

Result = TypeVar("Result")


def drive(
    solver: Solver[Result], matrix: Matrix, meter: Meter | None = None, label: str = "dml", job: Any = None
) -> Result:
    """Answer the solver's requests about `matrix` and its views until it returns.

    Given a `job`, the arguments that tell this call from others with its label, it keeps a checkpoint.
    """
    meter = meter or Meter()
    with (
        checkpointed(matrix.view, label, job, meter),
        closing(Staging(Budget.of(matrix.source))) as staging,
        closing(solver),
    ):
        try:
            requests = next(solver)
            while True:
                requests = solver.send(_answer_round(requests, staging, meter, label))
        except StopIteration as stop:
            return stop.value
        except NonFiniteError as error:
            # Workers do not have the names.
            if error.in_transform:
                own = all(asked.matrix.source is matrix.source for asked in requests)
                raise error.name_from_source(matrix.source_names() if own else None) from None
            names = matrix.feature_names
            known = names is not None and all(asked.matrix.shape == matrix.shape for asked in requests)
            name = names[error.column] if names is not None and known else None
            raise NonFiniteError(error.value, error.row, error.column, name) from None


def estimate(request: Request, budget: Budget) -> tuple[int, int]:
    """The passes spent once on scratch copies, and the peak memory, of answering `request`.

    Reads nothing, and raises `MemoryLimitError` if it cannot fit.
    """
    staging = Staging(budget)
    plan = staging.place(request.work)[1]
    return len(staging.unfilled), max([plan.memory, *(copy.memory for copy in staging.unfilled)])


def _answer_round(requests: Sequence[Request], staging: Staging, meter: Meter, label: str) -> list[Any]:
    gathering = [isinstance(request.reduction, OnGatheredRows) for request in requests]
    works = [request.work for request, gathers in zip(requests, gathering, strict=True) if gathers]
    others = [request for request in requests if not isinstance(request.reduction, OnGatheredRows | Calls)]
    called = iter(call_on_gathered(works, staging, meter, label) if works else [])
    reduced = iter(_answer_stacked(others, staging, meter, label))
    results = [
        run_calls(request, label)
        if isinstance(request.reduction, Calls)
        else next(called if gathers else reduced)
        for request, gathers in zip(requests, gathering, strict=True)
    ]
    for request, result in zip(requests, results, strict=True):
        if isinstance(result, Failure) and not request.may_fail:
            raise result.error
    return results


def _answer_stacked(requests: Sequence[Request], staging: Staging, meter: Meter, label: str) -> list[Any]:
    def fits(joined: Request, member: Request) -> bool:
        try:
            return estimate(joined, staging.budget)[0] <= estimate(member, staging.budget)[0]
        except MemoryLimitError:
            return False

    results: dict[int, Any] = {}
    for stacks in stack(requests, fits):
        answers = _answer([joined.request for joined in stacks], staging, meter, label)
        for joined, answer in zip(stacks, answers, strict=True):
            results.update(joined.results(answer))
    return [results[index] for index in range(len(requests))]


def _answer(requests: Sequence[Request], staging: Staging, meter: Meter, label: str) -> list[Any]:
    distinct, recipes = share([request.work for request in requests])
    placed = [staging.place(work) for work in distinct]
    while staging.unfilled:
        meter.reads += staging.unfilled.pop(0).fill(f"{label}: rechunking")
    states: dict[int, Any] = {}
    for batch, plan in _batches(placed, staging.budget):
        works = [placed[index][0] for index in batch]
        partial = scan(works, plan, f"{label}: pass {meter.passes + 1}", staging.workspaces_for(plan))
        states.update(zip(batch, partial.states, strict=True))
        meter.reads += partial.reads
    results: dict[tuple[int, ...], Any] = {}
    for recipe in dict.fromkeys(recipes):
        reduction = distinct[recipe[0]].reduction
        state = functools.reduce(
            functools.partial(merge_states, reduction), (states[index] for index in recipe)
        )
        results[recipe] = state if state is None or isinstance(state, Failure) else reduction.finish(state)
    return [results[recipe] for recipe in recipes]


def _batches(placed: list[tuple[Work, PassPlan]], budget: Budget) -> Iterator[tuple[list[int], PassPlan]]:
    """Positions of works that share a pass, and its plan."""
    by_source, left = defaultdict(list), budget.limit
    for index, (work, _) in enumerate(placed):
        by_source[work.view.source].append(index)
    for indices in by_source.values():
        rows = [index for index in indices if placed[index][0].panels is Panels.ROWS]
        others = [index for index in indices if placed[index][0].panels is not Panels.ROWS]
        by_columns = any(placed[index][0].panels is Panels.COLUMNS for index in others)
        for group in (rows, others) if by_columns else (indices,):
            while group:
                count, plan = _longest_start([placed[index] for index in group], replace(budget, limit=left))
                # These states wait in memory during the later passes.
                left -= sum(placed[index][0].result_bytes for index in group[:count])
                yield group[:count], plan
                group = group[count:]


def _longest_start(placed: list[tuple[Work, PassPlan]], budget: Budget) -> tuple[int, PassPlan]:
    """How many of the works fit in one pass, by bisection. The first always does."""
    fits, plan, too_many, count = 1, placed[0][1], len(placed) + 1, len(placed)
    while count > fits:
        try:
            shared = plan_pass([work for work, _ in placed[:count]], budget)
            # A further pass on all workers beats a shared one on one of them.
            is_narrow = len(shared.runs) <= budget.threads or 2 * shared.threads <= placed[0][1].threads
            if budget.on_cluster and is_narrow and budget.threads < len(placed[0][1].runs) // 8:
                too_many = count
            else:
                fits, plan = count, shared
        except MemoryLimitError:
            too_many = count
        count = (fits + too_many) // 2
    return fits, plan
