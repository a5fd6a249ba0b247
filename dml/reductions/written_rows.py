"""Keep a value for each row of a view in scratch space."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.engine import settings
from dml.engine.matrix import Matrix
from dml.engine.reduction import Panels, Reduction
from dml.engine.requests.restore import RestoreScratch
from dml.engine.rows.long_vectors import scratch_writer, stored
from dml.engine.solver import Solver, ask
from dml.engine.view import Form
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.row_vectors import RowVector
from dml.storage.scratch.vectors import VectorWriter, Written


@dataclass(frozen=True, eq=False)
class WriteRows(Reduction[Written]):
    """Writes `convert(values)` of each block. `writer.vector` makes a `RowVector` of the result."""

    writer: VectorWriter
    convert: Callable[[Array], Array]

    panels = Panels.ROWS

    def fold(self, state: Written | None, block: Block) -> Written:
        return (state or {}) | self.writer.write(block.row_start, self.convert(block.dense()))

    def merge(self, first: Written, second: Written) -> Written:
        return first | second

    def line_bytes(self, length: int, form: Form) -> float:
        return 24 * length


def written_rows(view: Matrix, shape: tuple[int, ...], **options: Any) -> Solver[Any]:
    """The view as a `ScratchVector` of that shape, in one pass. `options` are those of a `Request`."""
    writer = scratch_writer()
    written = yield from ask(view, WriteRows(writer, np.ascontiguousarray), **options)
    return (yield from lasting(writer.vector(written, shape, view.dtype), view))


def lasting(vector: RowVector, X: Matrix) -> Solver[RowVector]:
    """What passes wrote, safe to read at any time. A checkpoint would take its files along when it ends."""
    if settings.checkpoint() is None:
        return vector
    yield [RestoreScratch(X)]
    return stored(vector, X)
