"""What a pass computes: fold blocks into a state, merge states, finish."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum
from typing import Any, Generic, TypeVar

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
    """One statistic. Subclasses are dataclasses, so that equal requests can be answered once.

    A field named `sample` holds its row weights; unless it takes column panels, states of disjoint
    samples must then merge.
    """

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Asking:
    """How a reduction is asked for."""

    # A window; None means all rows or all columns.
    rows: range | None = None
    columns: range | None = None
    # Memory that the asker holds during the pass, with the reduction's own arrays.
    held_bytes: int = 0
    # An error gives a `Failure`, and the other works of the pass go on: see `catching`.
    may_fail: bool = False


@dataclass(frozen=True, eq=False)
class Work(Asking):
    """A reduction over a view. It goes to workers, so it has no names."""

    view: View
    reduction: Reduction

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
