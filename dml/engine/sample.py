"""Row weights by global row number, so that chunking cannot change a result and no fold is copied."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector


class Sample(ABC):
    """Subclasses are dataclasses. Rows of weight zero are left out altogether."""

    @abstractmethod
    def weights(self, rows: slice) -> Array | None:
        """Non-negative float64 weights for those rows; None means all ones."""

    def parts(self) -> tuple["Sample", ...]:
        """Disjoint samples that add up to this one, and that other samples may have in common."""
        return (self,)

    def span(self) -> range | None:
        """Rows outside which all weights are zero, if that is known without reading."""
        return None

    def __mul__(self, other: "Sample") -> "Sample":
        if isinstance(self, AllRows) or isinstance(other, AllRows):
            return other if isinstance(self, AllRows) else self
        return _Product(self, other)


def weights_of(sample: Sample, length: int) -> RowVector:
    """The weights of all the rows, made as they are read."""
    return DerivedVector((length,), FLOAT64, weights_in, (sample,))


def weights_in(rows: slice, sample: Sample) -> Array:
    """`sample.weights(rows)`, also where they are all one."""
    weights = sample.weights(rows)
    return np.ones(rows.stop - rows.start) if weights is None else weights


def are_counts(weights: Array) -> bool:
    """Whether the weights are whole, so that they can stand for repeated rows."""
    return not (weights % 1).any()


@dataclass(frozen=True)
class AllRows(Sample):
    def weights(self, rows: slice) -> None:
        return None


ALL_ROWS = AllRows()


@dataclass(frozen=True, eq=False)
class Weights(Sample):
    """One stored weight, count or flag for each row."""

    values: RowValues

    def weights(self, rows: slice) -> Array:
        return np.asarray(self.values[rows], FLOAT64)


@dataclass(frozen=True, eq=False)
class Groups(Sample):
    """The rows whose label is one of `members`, such as all folds but one."""

    labels: RowValues
    members: tuple[int, ...]
    # For each label, its first row and the one after its last, if they are known.
    bounds: Array | None = field(default=None, compare=False)

    def weights(self, rows: slice) -> Array:
        labels = self.labels[rows]
        is_one = len(self.members) == 1
        return (labels == self.members[0] if is_one else np.isin(labels, self.members)).astype(FLOAT64)

    def parts(self) -> tuple[Sample, ...]:
        return tuple(Groups(self.labels, (member,), self.bounds) for member in self.members)

    def span(self) -> range | None:
        if self.bounds is None:
            return None
        own = self.bounds[list(self.members)]
        return range(own.min(), own.max())


@dataclass(frozen=True, eq=False)
class Present(Sample):
    """The rows that have a weight in `sample`, each counted once."""

    sample: Sample

    def weights(self, rows: slice) -> Array | None:
        weights = self.sample.weights(rows)
        return None if weights is None or weights.all() else (weights > 0).astype(FLOAT64)


@dataclass(frozen=True, eq=False)
class _Product(Sample):
    first: Sample
    second: Sample

    def weights(self, rows: slice) -> Array | None:
        first, second = self.first.weights(rows), self.second.weights(rows)
        if first is None or second is None:
            return second if first is None else first
        return first * second

    def parts(self) -> tuple[Sample, ...]:
        return tuple(first * second for first in self.first.parts() for second in self.second.parts())
