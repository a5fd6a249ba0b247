"""Run a solver: answer each round of its requests, until it returns."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from dml.engine.budget import Budget
from dml.engine.checkpoint.scope import runner_for
from dml.engine.collect import collector
from dml.engine.kept.copy import KeptCopy
from dml.engine.matrix import Matrix
from dml.engine.passes.scan import Scanner
from dml.engine.passes.staging import Staging
from dml.engine.reduction import Failure
from dml.engine.report import Meter, Plan
from dml.engine.requests.calls import Calls, answer_calls
from dml.engine.requests.gathered import OnGatheredRows, answer_on_gathered_rows
from dml.engine.requests.reductions import answer_reductions, estimate, plan_rounds
from dml.engine.requests.restore import RestoreScratch, answer_restores
from dml.engine.solver import BaseRequest, Request, Solver, ask
from dml.numerics.arrays import Values
from dml.storage.block import NonFiniteError

__all__ = ["drive", "estimate", "in_memory", "plan_rounds"]

Result = TypeVar("Result")

# Each takes all of a round's requests of one kind.
_ANSWERS: dict[type[BaseRequest], Callable[[Any, Scanner], list[Any]]] = {
    OnGatheredRows: answer_on_gathered_rows,
    Request: answer_reductions,
    Calls: answer_calls,
    RestoreScratch: answer_restores,
}


def drive(
    solver: Solver[Result],
    matrix: Matrix,
    meter: Meter | None = None,
    label: str = "dml",
    job: Any = None,
    plan: Callable[[], Plan] | None = None,
) -> Result:
    """Answer the solver's requests about `matrix` and its views until it returns.

    `job` holds the arguments that tell this call from others with its label. Only a call that has them
    keeps a checkpoint. `plan()` tells whether a kept copy will pay, and how much memory is left for it.
    """
    meter = meter or Meter()
    with (
        runner_for(matrix.view, label, job, meter) as runner,
        closing(Staging(Budget.of(matrix.source))) as staging,
        closing(KeptCopy(matrix.source, staging.budget, plan)) as kept,
        closing(solver),
    ):
        scanner = Scanner(runner, staging, kept, meter, label)
        requests: Sequence[BaseRequest] = ()
        try:
            requests = next(solver)
            while True:
                requests = solver.send(_answer_round(requests, scanner))
        except StopIteration as stop:
            return stop.value
        except NonFiniteError as error:
            raise _with_column_name(error, matrix, requests) from None


def in_memory(matrix: Matrix) -> Values:
    """The values of a matrix that is known to be small: a vector, or a view of data already in memory."""
    return drive(ask(matrix, collector(matrix.view)), matrix)


def _answer_round(requests: Sequence[BaseRequest], scanner: Scanner) -> list[Any]:
    by_kind = defaultdict(list)
    for request in requests:
        by_kind[type(request)].append(request)
    answers = {
        kind: iter(answer(by_kind[kind], scanner)) for kind, answer in _ANSWERS.items() if kind in by_kind
    }
    results = [next(answers[type(request)]) for request in requests]
    for request, result in zip(requests, results, strict=True):
        if isinstance(result, Failure) and not request.may_fail:
            raise result.error
    return results


def _with_column_name(
    error: NonFiniteError, matrix: Matrix, requests: Sequence[BaseRequest]
) -> NonFiniteError:
    """Workers do not have the names, so their errors give only the column's number."""
    if error.in_transform:
        own = all(asked.matrix.source is matrix.source for asked in requests)
        return error.name_from_source(matrix.source_names() if own else None)
    names = matrix.feature_names
    if names is None or any(asked.matrix.shape != matrix.shape for asked in requests):
        return NonFiniteError(error.value, error.row, error.column)
    return NonFiniteError(error.value, error.row, error.column, names[error.column])
