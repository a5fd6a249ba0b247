"""Choose, from shapes and memory alone, how greedy selections will read the matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.drive import estimate
from dml.engine.log import log_rejected, log_taken
from dml.engine.report import Plan, SolverPlan
from dml.engine.settings import forced_route
from dml.engine.solver import Solver, together
from dml.linear_model._greedy import large as greedy_large
from dml.linear_model._greedy import wide as greedy_wide
from dml.linear_model._greedy.path import PATIENCE, Rule
from dml.linear_model._greedy.problem import GreedyProblem, Selection
from dml.linear_model._greedy.tall import select_tall
from dml.linear_model._shared.column_search import ColumnSearch, candidate_count
from dml.linear_model._shared.route_log import GREEDY, log_plan, shape_of

# More residuals than this cost a scan more than they save, since most come after a disagreement.
_MOST_LOOKAHEAD = 128
_LEAST_LOOKAHEAD = 8
_MOST_GRAM_ROWS = 256
# The cross-products that one tall problem holds: its own, and one of held-out rows.
_GRAMS_PER_SAMPLE = 2
# The dense `coef_`, and the float64 copy that it is made from.
_COEFFICIENT_BYTES = 17


@dataclass(frozen=True, eq=False)
class GreedyPlan:
    """For problems on one matrix that advance in lockstep."""

    summary: Plan
    # For wide data: the scan, and how many steps to verify at once and to hold at most.
    search: ColumnSearch | None = None
    lookahead: int = 0
    most_steps: int = 0
    # The number of problems, which share the memory.
    problem_count: int = 1

    @staticmethod
    def of(problems: Sequence[GreedyProblem]) -> "GreedyPlan":
        """Raises `MemoryLimitError` if no solver fits."""
        X, targets = problems[0].X, len({problem.target for problem in problems})
        model = _COEFFICIENT_BYTES * X.shape[1] * targets
        Budget.of(X.source).require(model, f"Holding {targets:,} x {X.shape[1]:,} coefficients")
        plan = GreedyPlan._of_passes(problems)
        summary = replace(plan.summary, memory=max(plan.summary.memory, model))
        log_plan(GREEDY, X, summary, len(problems))
        return replace(plan, summary=summary)

    @staticmethod
    def _of_passes(problems: Sequence[GreedyProblem]) -> "GreedyPlan":
        problem, problem_count = problems[-1], len(problems)
        rows, width = problem.X.shape
        match forced_route("greedy", ("tall", "wide", "large")):
            case "tall":
                return _tall_plan(problems)
            case "wide":
                return _wide_plan(problem, problem_count)
            case "large":
                return GreedyPlan(_large_plan(problem, problem_count)[1], problem_count=problem_count)
        if rows < width:
            log_rejected(GREEDY, "gram", f"{shape_of(problem.X)} has more columns than rows")
        else:
            try:
                return _tall_plan(problems)
            except MemoryLimitError as error:
                log_rejected(GREEDY, "gram", error)
        try:
            wide = _wide_plan(problem, problem_count)
        except MemoryLimitError as error:
            log_rejected(GREEDY, greedy_wide.SOLVER, error)
            return GreedyPlan(_large_plan(problem, problem_count)[1], problem_count=problem_count)
        if rows < width:
            return wide
        try:
            large = GreedyPlan(_large_plan(problem, problem_count)[1], problem_count=problem_count)
        except MemoryLimitError as error:
            log_rejected(GREEDY, greedy_large.SOLVER, error)
            return wide
        # The sort is stable, so a tie goes to `wide`.
        best, other = sorted((wide, large), key=lambda plan: plan.summary.passes)
        reason = f"its {other.summary.passes} passes do not beat {best.summary.passes}"
        log_rejected(GREEDY, other.summary.solver, reason)
        return best

    def solve(self, problems: Sequence[GreedyProblem]) -> Solver[list[Selection]]:
        return together(map(self._solve, problems))

    def _solve(self, problem: GreedyProblem) -> Solver[Selection]:
        if self.summary.solver == "gram":
            return (yield from select_tall(problem))
        if self.search is not None:
            found = yield from greedy_wide.select_wide(problem, self.search, self.lookahead, self.most_steps)
            if found is not None:
                return found
            reason = f"the path has outgrown the {self.most_steps:,} columns that fit in memory"
            log_taken(GREEDY, greedy_large.SOLVER, reason)
        return (yield from greedy_large.select_large(problem, _large_plan(problem, self.problem_count)[0]))


def _expected_steps(problem: GreedyProblem) -> int:
    stop = problem.stop
    open_ended = stop.criterion is not None or stop.rss > 0 or problem.rule is Rule.MATCHING
    return max(min(stop.steps, 2 * PATIENCE) if open_ended else stop.steps, 1)


def _tall_plan(problems: Sequence[GreedyProblem]) -> GreedyPlan:
    samples = len({id(problem.sample) for problem in problems})
    return GreedyPlan(problems[-1].side.plan(2 + _GRAMS_PER_SAMPLE * samples))


def _wide_plan(problem: GreedyProblem, problem_count: int) -> GreedyPlan:
    X, steps, budget = problem.X, _expected_steps(problem), Budget.of(problem.X.source)
    rows, width = X.shape
    keep = candidate_count(X, budget)
    lookahead = min(
        max(budget.shared_limit // (256 * rows * problem_count), _LEAST_LOOKAHEAD), _MOST_LOOKAHEAD, steps + 1
    )
    # Between scans, one problem at a time holds the candidates in float64, beside the stored ones.
    between = 3 * 8 * rows * (keep + problem_count * lookahead) // 2
    held = problem_count * greedy_wide.selector_bytes(rows, steps, lookahead)
    budget.require(max(2 * held, held + between), f"Holding {steps:,} columns of {rows:,} rows")
    vectors = lookahead + steps * (problem.rule is Rule.FORWARD)
    search = ColumnSearch.planned(X, problem_count * vectors, held, keep)
    scans = 1 if keep == width else min(2 + math.ceil(steps / lookahead), steps)
    passes, memory = search.passes(scans), max(search.memory, held + between)
    # One scan often proposes all the columns that the next verifies.
    summary = SolverPlan(greedy_wide.SOLVER, passes, memory, unserved_passes=int(passes > 2))
    most_steps = budget.shared_limit // (2 * problem_count * rows * greedy_wide.STEP_BYTES)
    return GreedyPlan(summary, search, lookahead, most_steps, problem_count)


def _large_plan(problem: GreedyProblem, problem_count: int) -> tuple[int, Plan]:
    """How many rows of the Gram each pass brings, and the plan."""
    X, steps, budget = problem.X, _expected_steps(problem), Budget.of(problem.X.source)
    batch = int(
        np.clip(
            budget.shared_limit // (192 * X.shape[1] * problem_count), 1, min(_MOST_GRAM_ROWS, X.shape[1])
        )
    )
    copies, memory = estimate(greedy_large.rows_request(X, np.arange(batch), problem_count * steps), budget)
    return batch, Plan(
        greedy_large.SOLVER,
        copies + 2 + math.ceil(steps / batch),
        min(problem_count * memory, budget.shared_limit),
    )
