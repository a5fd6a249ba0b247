"""Cut states that are too large to have many of, such as a Gram of 10,000 columns, into bands.

Each band is summed by tasks of its own, which read the matrix again, and all of them run at once. So bands
trade reading for tasks, which pays where a large state goes with much arithmetic. One process gains nothing
from that, so only a cluster's passes are cut.
"""

from collections.abc import Sequence
from dataclasses import replace

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.reduction import Failure, Work
from dml.engine.settings import forced_route
from dml.engine.tasks.planner import PassPlan, plan_pass
from dml.engine.tasks.task_count import FULL_CLUSTER, fills_a_cluster

_COUNTS = 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64
_FORCED_COUNT = 3
# Smaller states leave room for enough tasks as they are.
_LARGE_STATES = 32_000_000
# Bands may add this share to the work, which a small cluster pays for nothing. More if one worker had it all.
_MOST_ADDED, _MOST_ADDED_IF_ALONE = 1 / 3, 2


def plan_in_bands(works: Sequence[Work], budget: Budget) -> PassPlan:
    """As `plan_pass`, in the fewest bands that fill a cluster, or else in those that come nearest."""
    sizes = [work.result_bytes for work in works if work.reduction.has_bands(work.view.form)]
    forced = forced_route("gram", ("whole", "bands")) if sizes else None
    if forced == "bands":
        return _plan(works, _FORCED_COUNT, budget)
    if forced or not budget.on_cluster or sum(sizes) < _LARGE_STATES:
        return plan_pass(works, budget)
    plans: list[PassPlan] = []
    for count in (1, *_COUNTS):
        try:
            plan = _plan(works, count, budget)
        except MemoryLimitError:
            if count == _COUNTS[-1] and not plans:
                raise
            continue
        if plans:
            is_alone = max(one.tasks for one in plans) <= budget.threads
            if plan.seconds > plans[0].seconds * (1 + (_MOST_ADDED_IF_ALONE if is_alone else _MOST_ADDED)):
                break
        if fills_a_cluster(plan.tasks, plan.seconds) and plan.threads == min(budget.threads, plan.tasks):
            return plan
        plans.append(plan)
    return min(plans, key=lambda plan: plan.seconds / min(plan.tasks, FULL_CLUSTER) / plan.threads)


def _plan(works: Sequence[Work], count: int, budget: Budget) -> PassPlan:
    return plan_pass(list(in_bands(works, count)[0].values()), budget, count)


def in_bands(works: Sequence[Work], count: int) -> list[dict[int, Work]]:
    """The works of each band, by their position. Those that are not cut go with the first, the largest."""
    bands: list[dict[int, Work]] = [{} for _ in range(count)]
    for position, work in enumerate(works):
        if count > 1 and work.reduction.has_bands(work.view.form):
            for band, reduction in zip(bands, work.reduction.bands(work.view.form, count), strict=True):
                band[position] = replace(work, reduction=reduction)
        else:
            bands[0][position] = work
    return bands


def joined(work: Work, states: list[object]) -> object:
    """A work's state, from that of each of its bands."""
    failure = next((state for state in states if isinstance(state, Failure)), None)
    if failure is not None or len(states) == 1 or states[0] is None:
        return failure or states[0]
    return work.reduction.joined(states)
