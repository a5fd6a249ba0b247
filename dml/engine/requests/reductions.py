"""Answer a round of reductions in as few passes as memory allows."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.lockstep.sharing import Recipe, share
from dml.engine.lockstep.stacking import StackedRequest, stack
from dml.engine.log import log
from dml.engine.passes.scan import Scanner
from dml.engine.passes.staging import Staging
from dml.engine.reduction import Failure, Panels, Reduction, Work, merge_states
from dml.engine.report import SolverPlan
from dml.engine.solver import Request
from dml.engine.tasks.bands import plan_in_bands
from dml.engine.tasks.planner import PassPlan
from dml.storage.source import Source


@dataclass(frozen=True)
class RoundPlan(SolverPlan):
    """A plan that remembers its main round, so that it can be planned again beside others."""

    requests: tuple[Request, ...] = ()
    rounds: int = 1
    # Of `passes`, those that each such round takes.
    round_passes: int = 1
    # Whether fits to different samples can share the states of the parts that those have in common.
    shares_parts: bool = True


def plan_rounds(solver: str, *requests: Request, rounds: int = 1, memory: int = 0) -> RoundPlan:
    """For a solver that asks for such `requests` that many times, and at other times holds `memory`.

    It takes the steps that answering them would, but reads nothing. So it counts every batch, band and
    scratch copy, and raises the `MemoryLimitError` that the fit would.
    """
    staging = Staging(Budget.of(requests[0].matrix.source))
    scans = [
        plan
        for turn in _turns(requests, staging.budget)
        for _, plan in _batches(
            _placed(share([one.request.work for one in turn])[0], staging), staging.budget
        )
    ]
    memory = max(memory, *(plan.memory for plan in scans), *(copy.memory for copy in staging.unfilled))
    passes, tasks = sum(plan.bands for plan in scans), max(plan.tasks for plan in scans)
    return RoundPlan(solver, len(staging.unfilled) + rounds * passes, memory, tasks, requests, rounds, passes)


def estimate(request: Request, budget: Budget) -> tuple[int, int]:
    """The passes beyond one, for scratch copies and bands, and the peak memory, of answering `request`.

    Reads nothing, and raises `MemoryLimitError` if it cannot fit.
    """
    staging = Staging(budget)
    ((_, plan),) = _placed([request.work], staging)
    memory = max([plan.memory, *(copy.memory for copy in staging.unfilled)])
    return len(staging.unfilled) + plan.bands - 1, memory


def answer_reductions(requests: Sequence[Request], scanner: Scanner) -> list[Any]:
    """The result of each request. Those that can be stacked are answered as one."""
    again: dict[Source, int] = defaultdict(int)
    for request in requests:
        again[request.matrix.source] = max(again[request.matrix.source], request.again)
    results: dict[int, Any] = {}
    for turn in _turns(requests, scanner.staging.budget):
        answers = _answer_shared([stacked.request.work for stacked in turn], scanner, again)
        for stacked, answer in zip(turn, answers, strict=True):
            results.update(stacked.results(answer))
    return [results[index] for index in range(len(requests))]


def _turns(requests: Sequence[Request], budget: Budget) -> list[list[StackedRequest]]:
    def fits(stacked: Request, member: Request) -> bool:
        """Stacking must not cost a scratch copy that its members would do without."""
        try:
            return estimate(stacked, budget)[0] <= estimate(member, budget)[0]
        except MemoryLimitError:
            return False

    return stack(requests, fits)


def _placed(works: Sequence[Work], staging: Staging) -> list[tuple[Work, PassPlan]]:
    if staging.budget.on_cluster:
        # Without a cluster, the plan of the pass covers this.
        largest = max(works, key=lambda work: work.result_bytes + work.held_bytes)
        what = "Holding the result of a pass over {:,} x {:,} values".format(*largest.view.form.shape)
        Budget.here().require(largest.result_bytes + largest.held_bytes, what)
    return [staging.place(work) for work in works]


def _answer_shared(works: Sequence[Work], scanner: Scanner, again: dict[Source, int]) -> list[Any]:
    distinct, recipes = share(works)
    placed = _placed(distinct, scanner.staging)
    for work, (staged, _) in zip(distinct, placed, strict=True):
        scanner.kept.promise(staged.view.source, again[work.view.source])
    scanner.fill_copies()
    states: dict[int, Any] = {}
    for batch, plan in _batches(placed, scanner.staging.budget):
        states.update(zip(batch, scanner.scan([placed[index][0] for index in batch], plan), strict=True))
    partial_merges: dict[Recipe, Any] = {}
    results: dict[Recipe, Any] = {}
    for recipe in dict.fromkeys(recipes):
        reduction = distinct[recipe.first].reduction
        state = _merged(recipe, reduction, states, partial_merges)
        results[recipe] = state if state is None or isinstance(state, Failure) else reduction.finish(state)
    return [results[recipe] for recipe in recipes]


def _merged(recipe: Recipe, reduction: Reduction, states: dict[int, Any], known: dict[Recipe, Any]) -> Any:
    """The state of `recipe`. Those of its parts are kept in `known`, for other recipes."""
    for part in recipe.parts:
        if part not in known:
            known[part] = _merged(part, reduction, states, known)
    parts = [known[part] for part in recipe.parts] or [states[recipe.first]]
    return functools.reduce(functools.partial(merge_states, reduction), parts)


def _batches(placed: list[tuple[Work, PassPlan]], budget: Budget) -> Iterator[tuple[list[int], PassPlan]]:
    """Positions of works that share a pass, and its plan. No pass reads both row and column panels."""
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
                if count < len(group):
                    log.info("Only %d of %d reductions fit in the next pass", count, len(group))
                yield group[:count], replace(plan, memory=plan.memory + budget.limit - left)
                if not budget.on_cluster:
                    # These states wait on the client during the later passes.
                    left -= sum(placed[index][0].result_bytes for index in group[:count])
                group = group[count:]


def _longest_start(placed: list[tuple[Work, PassPlan]], budget: Budget) -> tuple[int, PassPlan]:
    """How many of the works fit in one pass, by bisection. The first always does."""
    alone = placed[0][1]
    if alone.memory > budget.limit:
        # Its plan was made before the states of earlier passes took their share. If it no longer fits,
        # it goes over by as little as it can.
        try:
            alone = plan_in_bands([placed[0][0]], budget)
        except MemoryLimitError as error:
            alone = plan_in_bands([placed[0][0]], replace(budget, limit=error.needed))
    fits, plan, too_many, count = 1, alone, len(placed) + 1, len(placed)
    while count > fits:
        try:
            shared = plan_in_bands([work for work, _ in placed[:count]], budget)
            # A further pass on all of a cluster's workers is quicker than a shared pass on one of them.
            is_narrow = shared.tasks <= budget.threads or 2 * shared.threads <= alone.threads
            if budget.on_cluster and is_narrow and budget.threads < alone.tasks // 8:
                too_many = count
            else:
                fits, plan = count, shared
        except MemoryLimitError:
            too_many = count
        count = (fits + too_many) // 2
    return fits, plan
