"""Bin a matrix once, into memory or scratch space, for any number of trees."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.collect import Collect
from dml.engine.drive import estimate
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.requests.calls import fold_here
from dml.engine.requests.spill import spilled
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver, ask
from dml.numerics.arrays import Array
from dml.numerics.intrinsics import read_only
from dml.storage.scratch.folder import ScratchFolder
from dml.tree._grow.bin_survey import SurveyBins, SurveyBinsByColumns, bins_bytes
from dml.tree._grow.tree_inputs import BinCodes
from dml.tree._grow.tree_rows import ROWS_TOGETHER
from dml.tree._kernels.bins import Bins

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Binned:
    """A matrix's bins and codes. The codes are `resident` in memory, or else `stored` in scratch space."""

    original: Matrix
    bins: Bins
    resident: Array | None = None
    stored: Matrix | None = None

    def reduce(self, reduction: Reduction[Result], held_bytes: int) -> Solver[Result]:
        if self.stored is not None:
            return ask(self.stored, reduction, held_bytes=held_bytes)
        assert self.resident is not None
        return fold_here(self.original, self.resident, reduction, ROWS_TOGETHER)


@contextmanager
def scratch_folder() -> Iterator[ScratchFolder]:
    """Nothing is made on disk until `create`. After a failure, a checkpoint may keep the folder."""
    folder = ScratchFolder(settings.scratch())
    try:
        yield folder
        folder.discard()
    finally:
        folder.remove()


def survey(X: Matrix, sample: Sample, budget: Budget, held_bytes: int) -> Request:
    """The request for the bins. Column panels may need a scratch copy, so they come second."""
    held_bytes -= bins_bytes(X.form)  # They are this request's result.
    request = Request(X, SurveyBins(sample, X.form), held_bytes=held_bytes)
    try:
        if request.work.result_bytes > budget.limit / 100:
            estimate(request, budget)
    except MemoryLimitError:
        return Request(X, SurveyBinsByColumns(sample, X.form), held_bytes=held_bytes)
    return request


def binned(
    X: Matrix, sample: Sample, resident: bool, held_bytes: int, folder: ScratchFolder
) -> Solver[Binned]:
    """Two passes. Only the rows of `sample` shape the bins, but every row gets codes.

    `held_bytes` includes `bins_bytes`.
    """
    bins: Any
    (bins,) = yield [survey(X, sample, Budget.of(X.source), held_bytes)]
    codes = X.then(BinCodes(bins))
    if resident:
        values = yield from ask(codes, Collect(), held_bytes=held_bytes)
        return Binned(X, bins, resident=read_only(values, np.uint8))
    return Binned(X, bins, stored=(yield from spilled(codes, folder, held_bytes)))
