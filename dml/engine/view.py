"""A source seen through a chain of block transforms."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.naming.facts import NO_FACTS, Facts
from dml.storage.source import Source


class Form(NamedTuple):
    """What the planner knows of a matrix."""

    shape: tuple[int, int]
    dtype: np.dtype
    # The expected share of cells that are stored; None when blocks are dense.
    density: float | None = None

    @property
    def cell_bytes(self) -> float:
        return self.dtype.itemsize if self.density is None else self.density * (self.dtype.itemsize + 4)

    @property
    def nbytes(self) -> int:
        return int(self.shape[0] * self.shape[1] * self.cell_bytes)


class Reach(Enum):
    """What a transform must see of a row."""

    TILE = auto()  # Any tile maps to a tile.
    SUM = auto()  # Each tile gives a term as wide as the output, and a row's terms add up.
    ROWS = auto()  # Whole rows.


class Transform(ABC):
    """A pure function of blocks that keeps their rows. Subclasses are dataclasses."""

    reach = Reach.TILE
    # Of those with one `fusion_key`, each output is the start of the widest one's, which serves them all.
    nested = False

    @abstractmethod
    def apply(self, block: Block) -> Block:
        """The result must not write to `block`, nor live in a workspace buffer."""

    def form(self, form: Form) -> Form:
        return form

    @property
    def held_bytes(self) -> int:
        """Memory that a process keeps for this transform during a pass, if it is worth planning for."""
        return 0

    def apply_bytes(self, form: Form) -> int:
        """Like `Reduction.fold_bytes`: what each `apply` sweeps or makes, however few rows its block has."""
        return 0

    def names(self, names: Array | None) -> Array | None:
        """The output's column names."""
        return names if self.reach is Reach.TILE else None

    def facts(self, facts: Facts) -> Facts:
        """What holds of the output, given what holds of the input."""
        return NO_FACTS

    def column_edges(self, edges: Array) -> Array:
        """Where the input's column edges fall in the output of a tile-local transform."""
        return edges

    def columns_needed(self, outputs: Array | None) -> Array | None:
        """The sorted input columns behind those outputs; None means all. Other tiles are not read."""
        return outputs if self.reach is Reach.TILE else None

    def fusion_key(self) -> Hashable | None:
        """Transforms of one class and input with equal keys are cheaper `fused`. None if this one is not."""
        return None

    def fused(self, members: Sequence[Any]) -> "Transform":
        """One transform whose dense output is that of `members`, side by side."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class View:
    """The picklable part of a `Matrix`: all but the names."""

    source: Source
    transforms: tuple[Transform, ...] = ()

    @cached_property
    def forms(self) -> list[Form]:
        """The source's form, then the form after each transform."""
        first = Form(self.source.shape, self.source.dtype, self.source.density)
        return list(accumulate(self.transforms, lambda form, step: step.form(form), initial=first))

    @property
    def form(self) -> Form:
        return self.forms[-1]

    @property
    def needs_whole_rows(self) -> bool:
        return any(step.reach is not Reach.TILE for step in self.transforms)

    def split_for_tiles(self) -> tuple["View", tuple[Transform, ...]]:
        """The longest start of the chain that works from any tiles, and the transforms after it."""
        count = len(self.transforms)
        for position, step in enumerate(self.transforms):
            if step.reach is not Reach.TILE:
                count = position + (step.reach is Reach.SUM)
                break
        return View(self.source, self.transforms[:count]), self.transforms[count:]

    def source_columns(self, columns: Array | None = None) -> Array | None:
        """The source's columns behind those of the view; None means all."""
        for step in reversed(self.transforms):
            columns = step.columns_needed(columns)
        return columns
