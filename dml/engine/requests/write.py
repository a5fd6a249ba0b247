"""Visit a `Matrix` on a grid of the caller's choice, as a writer must."""

import math
from collections.abc import Callable, Iterator, Set
from contextlib import closing, contextmanager

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.passes.runner import Runner
from dml.engine.passes.staging import Staging
from dml.engine.passes.tile_writer import Grid, TileWriter
from dml.engine.passes.to_dask import through_dask
from dml.engine.tasks.execute import execute
from dml.engine.tasks.planner import REGION_BYTES
from dml.engine.view import View
from dml.storage.block import Block
from dml.storage.dask_array import DaskSource
from dml.storage.source import Source


def for_each_tile(
    matrix: Matrix,
    edges: Grid,
    action: Callable[[Block], None],
    label: str,
    waits: bool = False,
    done: Set[tuple[int, int]] = frozenset(),
) -> None:
    """One pass that calls the picklable `action` once for each cell of the grid `edges`.

    `waits` says that the action waits for a network. Cells whose first row and column are in `done` may be
    left out.
    """
    with staged_source(matrix, label) as source:
        writer = TileWriter(source, edges, action, waits or matrix.source.is_remote)
        if len(done) < math.prod(len(cuts) - 1 for cuts in edges):
            execute(*writer.as_pass(Budget.of(source), done).graph(), label)


@contextmanager
def staged_source(matrix: Matrix, label: str) -> Iterator[Source]:
    """The values of `matrix` as a source, with any scratch copies that it needs."""
    with closing(Staging(Budget.of(matrix.source))) as staging:
        source = _plain_source(matrix, staging)
        for copy in staging.unfilled:
            copy.fill(Runner(), f"{label}: rechunking")
        yield source


def fits_tiling(source: Source, edges: Grid, budget: Budget) -> bool:
    """Whether the tiles that one task of `for_each_tile` loads for this grid fit in memory."""
    return TileWriter(source, edges, lambda _: None).task_bytes() <= budget.limit


def natural_chunks(matrix: Matrix) -> tuple[int, int]:
    """A regular chunk shape of a few megabytes that follows the matrix's own tiles."""
    source = _plain_source(matrix, Staging(Budget.of(matrix.source)))
    cells = max(min(REGION_BYTES, Budget.of(source).limit // 32) // matrix.dtype.itemsize, 1)
    shape = [int(np.diff(edges).max()) for edges in source.edges]
    while shape[0] * shape[1] > cells:
        longer = int(shape[1] > shape[0])
        shape[longer] = _smaller_part(shape[longer])
    for axis in (1, 0):
        shape[axis] = min(shape[axis] * max(cells // 4 // (shape[0] * shape[1]), 1), matrix.shape[axis])
    return shape[0], shape[1]


def _smaller_part(length: int) -> int:
    """A divisor if there is a near one, because chunks that straddle two tiles load both."""
    return next((length // parts for parts in (2, 3, 5, 7) if length % parts == 0), math.ceil(length / 2))


def _plain_source(matrix: Matrix, staging: Staging) -> Source:
    if matrix.transforms:
        return DaskSource(matrix.to_dask())
    source = staging.prepared(matrix.source)
    read = math.prod(source.lines_read(axis).sum() for axis in (0, 1))
    # A task would hold all the blocks behind one chunk of a thin selection.
    return through_dask(View(source)) if source.streamed and read > 2 * math.prod(source.shape) else source
