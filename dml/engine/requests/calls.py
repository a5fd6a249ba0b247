"""Requests for tasks that read no matrix, such as growing trees from codes that are in memory."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from dml.engine.budget import local_threads
from dml.engine.matrix import Matrix
from dml.engine.passes.runner import Call
from dml.engine.passes.scan import Scanner
from dml.engine.reduction import Failure, Reduction, merge_states
from dml.engine.solver import BaseRequest, Solver
from dml.engine.tasks.planner import even_parts
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.workspace import Workspace

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Calls(BaseRequest):
    """The list of `function(item, workspace)` for each item, one task each. Calls must be safe to repeat.

    They run where the matrix would be read, unless they are to stay `here`, in this process.
    """

    function: Call
    items: Sequence[Any]
    # How many may run at a time in one process.
    at_once: int
    here: bool = False


def answer_calls(requests: Sequence[Calls], scanner: Scanner) -> list[Any]:
    return [_answer(calls, scanner) for calls in requests]


def _answer(calls: Calls, scanner: Scanner) -> list[Any] | Failure:
    here = calls.here or calls.matrix.source.in_memory
    try:
        return scanner.runner.run_calls(calls.function, calls.items, calls.at_once, here, scanner.label)
    except Exception as error:
        if not calls.may_fail:
            raise
        return Failure(error)


def fold_here(matrix: Matrix, values: Array, reduction: Reduction[Result], rows: int) -> Solver[Result]:
    """Reduce an array that a solver of `matrix` holds, on local threads, `rows` at a time. It is no pass."""
    threads = local_threads() if values.nbytes > 1_000_000 else 1

    def fold(span: range, workspace: Workspace) -> Any:
        state = None
        for part in even_parts(span, rows):
            state = reduction.fold(state, Block.of(values[part.start : part.stop], part.start, 0, workspace))
        return state if state is None else reduction.seal(state)

    spans = even_parts(range(len(values)), -(-len(values) // threads))
    (states,) = yield [Calls(matrix, fold, spans, threads, here=True)]
    return reduction.finish(functools.reduce(functools.partial(merge_states, reduction), states))
