"""Keep a value for each row of a view in scratch space."""

from collections.abc import Callable
from dataclasses import dataclass

from dml.engine.reduction import Panels, Reduction
from dml.engine.view import Form
from dml.numerics.arrays import Array
from dml.storage.block import Block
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
