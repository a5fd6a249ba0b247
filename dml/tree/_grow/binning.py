"""Replace each value of a matrix by a one-byte bin code, once for any number of trees.

Column `j` gets increasing edges `u[j, 0], u[j, 1], ...`, and a value `x` gets the least code `b` with
`x <= u[j, b]`, or the last if there is none. NaN gets the code 255. `_kernels/edges.py` chooses them.

Every tree fit starts here, and reads X twice: once to find the bins, and once to encode. The codes take a
byte a cell, even for sparse X. They stay in memory if the `MemoryPlan` allows, and else go to scratch space.
From there a cluster's workers read them once, into their kept copy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.collect import Collect
from dml.engine.drive import estimate
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.requests.calls import fold_here
from dml.engine.requests.spill import spilled
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver, ask
from dml.numerics.arrays import Array
from dml.numerics.intrinsics import read_only
from dml.storage.scratch.folder import ScratchFolder
from dml.tree._grow.find_bins import FindBins, FindBinsByColumns, bins_bytes, sampled_rows
from dml.tree._grow.memory import MemoryPlan
from dml.tree._grow.row_state import ROWS_TOGETHER
from dml.tree._grow.tree_inputs import BinCodes
from dml.tree._kernels.bins import Bins

Result = TypeVar("Result")

# How many more passes the codes will get is not known, so each promises enough for workers to keep them.
LATER_PASSES = 2


@dataclass(frozen=True, eq=False)
class Binned:
    """A matrix's bins and codes. The codes are `resident` in memory, or else `stored` in scratch space."""

    original: Matrix
    bins: Bins
    resident: Array | None = None
    stored: Matrix | None = None

    def reduce(self, reduction: Reduction[Result], held_bytes: int) -> Solver[Result]:
        if self.stored is not None:
            return ask(self.stored, reduction, held_bytes=held_bytes, again=LATER_PASSES)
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


def bins_request(X: Matrix, sample: Sample, budget: Budget, held_bytes: int) -> Request:
    """The request for the bins. Tiles are tried first, because column panels may need a scratch copy."""
    held_bytes -= bins_bytes(X.form)  # They are this request's result.
    sampled = sampled_rows(X, sample)
    request = Request(X, FindBins(sample, X.form, sampled), held_bytes=held_bytes)
    by_columns = Request(X, FindBinsByColumns(sample, X.form, sampled), held_bytes=held_bytes)
    if forced := settings.forced_route("bins", ("tiles", "column panels")):
        log_taken("Binning", forced, "dml.routes demands it")
        return request if forced == "tiles" else by_columns
    try:
        if request.work.result_bytes > budget.limit / 100:
            estimate(request, budget)
    except MemoryLimitError as error:
        log_rejected("Binning", "all columns together", error)
        log_taken("Binning", "column panels", f"{X.shape[1]:,} columns are too many to track together")
        return by_columns
    return request


def binned(X: Matrix, sample: Sample, plan: MemoryPlan, folder: ScratchFolder) -> Solver[Binned]:
    """Two passes. Only the rows of `sample` shape the bins, but every row gets codes."""
    held_bytes = plan.held_bytes
    sizes = f"they take {X.shape[0] * X.shape[1] / 1e6:,.4g} MB, and {plan.most_code_bytes / 1e6:,.4g} MB fit"
    if not plan.resident:
        why = "they would pass through the client" if plan.workers_can_load else sizes
        log_rejected("Binning", "codes in memory", why)
    log_taken("Binning", "codes in memory" if plan.resident else "codes in scratch space", sizes)
    bins: Any
    (bins,) = yield [bins_request(X, sample, Budget.of(X.source), held_bytes)]
    codes = X.then(BinCodes(bins))
    if plan.resident:
        values = yield from ask(codes, Collect(), held_bytes=held_bytes)
        return Binned(X, bins, resident=read_only(values, np.uint8))
    return Binned(X, bins, stored=(yield from spilled(codes, folder, held_bytes)))
