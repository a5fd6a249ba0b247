"""A request for a solver that reads what its passes wrote to scratch space, other than by a pass."""

from collections.abc import Sequence

from dml.engine.passes.scan import Scanner
from dml.engine.solver import BaseRequest


class RestoreScratch(BaseRequest):
    """A resumed job skips stored passes even if their files are gone. This makes those files again."""


def answer_restores(requests: Sequence[RestoreScratch], scanner: Scanner) -> list[None]:
    scanner.runner.restore_scratch()
    return [None] * len(requests)
