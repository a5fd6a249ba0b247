"""What a pass computes: fold blocks into a state, merge states, finish."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Generic, Self, TypeVar

from dml.engine.sample import Sample
from dml.engine.view import Form, View
from dml.numerics.arrays import Array
from dml.storage.block import Block

Result = TypeVar("Result")


class Panels(Enum):
    """The blocks that a reduction accepts. The value is the axis along which they are cut."""

    ROWS = 0
    COLUMNS = 1
    # Any tiles. After a `Reach.SUM` transform, a reduction with `takes_terms` gets the terms one by one.
    TILES = None


class Reduction(ABC, Generic[Result]):
    """One statistic. Subclasses are dataclasses, so that equal requests can be answered once."""

    panels = Panels.TILES
    takes_terms = False

    @abstractmethod
    def fold(self, state: Any, block: Block) -> Any:
        """Add a block to one task's state, which starts as None. May change `state`, and may leave it None.

        The block's memory is reused afterwards: copy what you keep.
        """

    def room(self, rows: slice) -> Array | None:
        """The C-ordered array in which `fold` will keep those rows, if there is one already."""
        return None

    def seal(self, state: Any) -> Any:
        """Close a task's state, ready for merging."""
        return state

    @abstractmethod
    def merge(self, first: Any, second: Any) -> Any:
        """Combine two sealed states, changing neither. It is associative."""

    def finish(self, state: Any) -> Result:
        """Runs on the client. Changes nothing in `state`."""
        return state

    def state_bytes(self, form: Form) -> int:
        """The size of a state that every task holds in full."""
        return 0

    def fold_bytes(self, form: Form) -> int:
        """The memory that each `fold` sweeps however small its block. Slabs are made far larger than this."""
        return self.state_bytes(form)

    def gathered_bytes(self, form: Form) -> int:
        """The final size of a state that grows piece by piece, such as one value for each row."""
        return 0

    def line_bytes(self, length: int, form: Form) -> float:
        """Working memory for each row of a block (each column, in column panels) that is `length` long."""
        return length * (8 if form.density is None else 40 * form.density)

    def arithmetic_seconds(self, form: Form) -> float:
        """One thread's time to fold the whole matrix, if that may be long beside reading it."""
        return 0.0

    def has_bands(self, form: Form) -> bool:
        return False

    def bands(self, form: Form, count: int) -> list["Reduction"]:
        """Reductions whose states are about equal parts of this one's, the largest first."""
        raise NotImplementedError

    def joined(self, states: Sequence[Any]) -> Any:
        """This one's sealed state, from those of its `bands`."""
        raise NotImplementedError

    def shared_sample(self) -> Sample | None:
        """The rows that it covers, if requests that differ only in those may share states."""
        return None

    def on_sample(self, sample: Sample) -> Self:
        """The same statistic with another `shared_sample`; itself if it has none."""
        return self

    def stacking_key(self) -> Hashable | None:
        """Reductions with equal keys are cheaper `stacked`. None if this one cannot be."""
        return None

    def stacked(self, members: Sequence[Any]) -> tuple["Reduction", list[slice]]:
        """One reduction whose result is a list, and the part of it that is each member's result."""
        raise NotImplementedError


class SampleReduction(Reduction[Result]):
    """A statistic of the rows of a `sample`, which folds can share.

    Unless it takes column panels, the states of disjoint samples must merge into the state of their sum.
    """

    sample: Sample

    def shared_sample(self) -> Sample:
        return self.sample

    def on_sample(self, sample: Sample) -> Self:
        return self if sample is self.sample else replace(self, sample=sample)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class Work:
    """A `Request` as it goes to the workers: without the matrix's names."""

    view: View
    reduction: Reduction
    rows: range | None = None
    columns: range | None = None
    held_bytes: int = 0
    may_fail: bool = False
    # About what share of the rows its sample holds.
    coverage: float = 1.0

    @property
    def span(self) -> range:
        """A task with none of these rows has no state. Only row panels give each task its own rows."""
        sample, every = self.reduction.shared_sample(), range(self.view.source.shape[0])
        return (self.rows or (sample and sample.span()) or every) if self.panels is Panels.ROWS else every

    @property
    def arithmetic_seconds(self) -> float:
        form = self.view.form
        cells = len(self.rows or range(form.shape[0])) * len(self.columns or range(form.shape[1]))
        return self.reduction.arithmetic_seconds(form) * self.coverage * cells / max(math.prod(form.shape), 1)

    @property
    def result_bytes(self) -> int:
        """The size of the final state."""
        return self.reduction.state_bytes(self.view.form) + self.reduction.gathered_bytes(self.view.form)

    @property
    def panels(self) -> Panels:
        """The panels that the source must be read in."""
        if self.reduction.panels is not Panels.TILES or not self.view.needs_whole_rows:
            return self.reduction.panels
        in_terms = self.reduction.takes_terms and not self.view.split_for_tiles()[1]
        return Panels.TILES if in_terms else Panels.ROWS


@dataclass(frozen=True)
class Failure:
    """The state and the result of a work that may fail, and did."""

    error: Exception


def merge_states(reduction: Reduction, first: Any, second: Any) -> Any:
    """`merge`, where None is the state of no data."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, Failure) or isinstance(second, Failure):
        return first if isinstance(first, Failure) else second
    return reduction.merge(first, second)
