"""Write a view to scratch space during a pass, for a solver that reads it many times."""

from dataclasses import dataclass

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.solver import Solver, ask
from dml.engine.view import Form
from dml.storage.block import Block
from dml.storage.scratch.folder import SaveTile, ScratchFolder, ScratchSource

Starts = frozenset[tuple[int, int]]


@dataclass(frozen=True)
class Spill(Reduction[Starts]):
    """Saves each block as a tile, and gives the row and column at which each tile starts."""

    save: SaveTile

    def fold(self, state: Starts | None, block: Block) -> Starts:
        self.save(block)
        return (state or frozenset()) | {(block.row_start, block.column_start)}

    def merge(self, first: Starts, second: Starts) -> Starts:
        return first | second

    def line_bytes(self, length: int, form: Form) -> float:
        return length * form.cell_bytes


def spilled(matrix: Matrix, folder: ScratchFolder, held_bytes: int = 0) -> Solver[Matrix]:
    """The same values, read from `folder`, which the caller removes. One pass."""
    folder.create()
    starts = yield from ask(matrix, Spill(SaveTile(folder)), held_bytes=held_bytes)
    rows, columns = (
        np.append(np.unique([start[axis] for start in starts]), matrix.shape[axis]) for axis in (0, 1)
    )
    source = ScratchSource(folder, matrix.source, (rows, columns))
    source.dtype, source.density = matrix.dtype, matrix.form.density
    # Scratch space need not be shared with a cluster that never saw the data.
    source.in_memory = matrix.source.in_memory
    return Matrix(source)
