"""Mark missing values, and fill them in."""

from dataclasses import dataclass

import numpy as np

from dml.engine.sample import Sample
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Array, exact_dtype
from dml.storage.block import Block


@dataclass(frozen=True)
class MarkMissing(Transform):
    """NaN in place of `marker`. A NaN that is there already is refused."""

    marker: float

    def apply(self, block: Block) -> Block:
        block.require_finite()
        marked = block.stored.astype(exact_dtype(block.stored.dtype))
        marked[block.stored == self.marker] = np.nan
        return block.storing(marked)

    def form(self, form: Form) -> Form:
        return form._replace(dtype=exact_dtype(form.dtype))


@dataclass(frozen=True, eq=False)
class FillMissing(Transform):
    """Each column's `fill` in place of NaN. The result has the type of `fill`."""

    fill: Array

    def apply(self, block: Block) -> Block:
        block.refuse_infinity()
        filled = block.fresh(self.fill.dtype)
        with np.errstate(invalid="ignore"):
            filled[...] = block.stored
        if block.stored.dtype.kind == "f":
            np.copyto(filled, block.beside_stored(self.fill), where=np.isnan(block.stored))
        return block.storing(filled)

    def form(self, form: Form) -> Form:
        return form._replace(dtype=self.fill.dtype)


@dataclass(frozen=True, eq=False)
class FillLeftOut(Transform):
    """Zero in place of NaN and infinity in the rows outside `sample`, so that no step refuses them."""

    sample: Sample

    def apply(self, block: Block) -> Block:
        weights = self.sample.weights(block.rows)
        if weights is None or weights.all() or (finite := np.isfinite(block.stored)).all():
            return block.copy()
        counted = weights[block.stored_positions(0)] > 0
        return block.storing(np.where(finite | counted, block.stored, 0))


@dataclass(frozen=True, eq=False)
class FillAndFlag(Transform):
    """The `kept` columns, filled in, and then for each of the `flagged` columns a one where it was NaN."""

    filling: FillMissing
    kept: Array
    flagged: Array

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        flagged = block.holding(block.take(self.flagged))
        flags = flagged.indicator(np.isnan(flagged.stored), self.filling.fill.dtype)
        kept = block.holding(self.filling.apply(block).take(self.kept))
        return block.holding(kept.appended(flags, axis=1))

    def form(self, form: Form) -> Form:
        return self.filling.form(form)._replace(shape=(form.shape[0], len(self.kept) + len(self.flagged)))
