"""Refuse NaN and infinity."""

from dataclasses import dataclass

from dml.engine.reduction import SampleReduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.storage.block import Block


@dataclass(frozen=True, eq=False)
class RequireFinite(SampleReduction[None]):
    sample: Sample = ALL_ROWS

    def fold(self, state: None, block: Block) -> None:
        block.require_finite(weights=self.sample.weights(block.rows))

    def merge(self, first: None, second: None) -> None:
        return None

    def line_bytes(self, length: int, form: Form) -> float:
        return length * form.cell_bytes
