"""The weighted cross-product of the centred columns, or a summary of it, from row panels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dml.engine.reduction import Panels, Reduction, SampleReduction, merge_states
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.tasks.task_count import most_tasks
from dml.engine.view import Form
from dml.numerics import costs
from dml.numerics.arrays import FLOAT64
from dml.numerics.summaries import Gram, GramBand, Summary
from dml.reductions.moments import Centring, Moments, has_rows
from dml.storage.block import Block


class Summed(NamedTuple):
    moments: Moments
    # Whatever the `Summary` keeps.
    total: Any


class SharedSummed(Summed):
    """Equal requests share one result, so their solvers can cache what they derive from it in `derived`."""

    @cached_property
    def derived(self) -> dict[Any, Any]:
        return {}


class Summarising(SampleReduction[Summed]):
    """Keeps a `summary` of the lines that its panels hold whole. A sealed state is moments and a total."""

    summary: Summary
    dtype: np.dtype

    def _order(self, form: Form) -> int:
        """The length of those lines."""
        return form.shape[self.panels is Panels.ROWS]

    def arithmetic_seconds(self, form: Form) -> float:
        operations = self.summary.operations(self._order(form), form.density)
        density = form.density if self.summary.additive else None
        return costs.product_seconds(form.shape, density, operations, self.dtype.itemsize)

    def has_bands(self, form: Form) -> bool:
        # Sparse products are too quick to be worth reading again for.
        return type(self.summary) is Gram and form.density is None

    def bands(self, form: Form, count: int) -> list[Reduction]:
        bands = GramBand.covering(self._order(form), count)
        return [replace(self, summary=band) for band in bands]  # type: ignore[type-var]

    def joined(self, states: Sequence[Any]) -> Summed:
        return Summed(states[0][0], GramBand.joined([total for _, total in states]))


@dataclass(frozen=True, eq=False)
class Scatter(Summarising):
    """A summary of `sqrt(w) * (X - mean)`, in one pass and with no cancellation at large means.

    `dtype` is that of the products within a block. Totals across blocks are float64.
    """

    summary: Summary
    dtype: np.dtype = FLOAT64
    sample: Sample = ALL_ROWS
    allow_missing: bool = False

    panels = Panels.ROWS

    def fold(self, state: Any, block: Block) -> Any:
        weights = self.sample.weights(block.rows)
        if not has_rows(weights):
            return state
        if self.summary.additive:
            centring, total = state or (Centring(block, weights, self.allow_missing), None)
            return centring, self.summary.add(
                total, centring.add(block, weights, self.dtype), block.row_start
            )
        block = block.holding(block.dense())
        centring = Centring(block, weights, self.allow_missing)
        values = centring.add(block, weights, self.dtype)
        moments = centring.moments()
        offset = moments.offset.astype(values.dtype)
        values -= offset if weights is None else np.sqrt(weights[weights > 0, None]) * offset
        return merge_states(self, state, Summed(moments, self.summary.of(values, block.row_start)))

    def seal(self, state: Any) -> Summed:
        if not self.summary.additive:
            return state
        centring, total = state
        return self.centred(centring.moments(), total)

    def centred(self, moments: Moments, total: Any) -> Summed:
        """From an additive total about `moments.shift`, which may be changed."""
        return Summed(moments, self.summary.add_row(total, np.sqrt(moments.weight) * moments.offset, -1.0))

    def merge(self, first: Summed, second: Summed) -> Summed:
        moments, row = first.moments.merged(second.moments)
        if self.summary.additive:
            return Summed(moments, self.summary.add_row(self.summary.combine(first.total, second.total), row))
        return Summed(
            moments, self.summary.combine(first.total, np.concatenate([second.total, row[None, :]]))
        )

    def state_bytes(self, form: Form) -> int:
        return self.summary.nbytes(form.shape[1]) + 32 * form.shape[1]

    def fold_bytes(self, form: Form) -> int:
        return self.summary.swept_bytes(form.shape[1])

    def gathered_bytes(self, form: Form) -> int:
        # Each task adds two rows that are kept: one to centre its total, and one to merge it.
        tasks = most_tasks(form, self.arithmetic_seconds(form)) if self.summary.keeps_rows else 0
        return 16 * form.shape[1] * tasks

    def line_bytes(self, length: int, form: Form) -> float:
        return summary_line_bytes(self.summary, self.dtype, length, form)


def summary_line_bytes(summary: Summary, dtype: np.dtype, length: int, form: Form) -> float:
    """The shifted copy, a selection of rows before it, and LAPACK's copies after it."""
    if not summary.additive:
        return 32 * length
    if form.density is not None:
        return 64 * form.density * length + 1024
    return (dtype.itemsize + form.dtype.itemsize) * length + 16
