"""Row weights by global row number, so that chunking cannot change a result and no fold is copied."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np

from dml.numerics.arrays import FLOAT64, Array
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector

# Up to here, merging each fold's parts anew costs less than the memory for partial merges.
_FEW_LABELS = 16


class Sample(ABC):
    """Subclasses are dataclasses. Rows of weight zero are left out altogether."""

    @abstractmethod
    def weights(self, rows: slice) -> Array | None:
        """Non-negative float64 weights for those rows; None means all ones."""

    def parts(self) -> tuple["Sample", ...]:
        """Disjoint samples that add up to this one, and that other samples may have in common.

        A part may have parts of its own.
        """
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
    """The rows whose label is among `members`, such as all folds but one. A member is a label or a range."""

    labels: RowValues
    members: tuple[int | range, ...]
    # For each label, its first row and the one after its last, if they are known.
    bounds: Array | None = field(default=None, compare=False)

    @staticmethod
    def chosen(labels: RowValues, is_member: Array) -> "Groups":
        """Many labels are taken in aligned ranges, so that each of k folds has O(log k) shared parts."""
        if len(is_member) <= _FEW_LABELS:
            return Groups(labels, tuple(np.flatnonzero(is_member).tolist()))
        members: list[int | range] = []
        changes = np.flatnonzero(np.diff(is_member.astype(bool), prepend=False, append=False))
        for start, stop in changes.reshape(-1, 2).tolist():
            while start < stop:
                size = 1
                while start % (2 * size) == 0 and start + 2 * size <= stop:
                    size *= 2
                members.append(_member(start, size))
                start += size
        return Groups(labels, tuple(members))

    def weights(self, rows: slice) -> Array:
        labels = self.labels[rows]
        is_one = len(self.members) == 1 and not isinstance(self.members[0], range)
        return (labels == self.members[0] if is_one else np.isin(labels, self._listed())).astype(FLOAT64)

    def parts(self) -> tuple[Sample, ...]:
        members = self.members
        if len(members) == 1 and isinstance(whole := members[0], range):
            members = tuple(_member(start, len(whole) // 2) for start in whole[:: len(whole) // 2])
        return tuple(Groups(self.labels, (member,), self.bounds) for member in members)

    def span(self) -> range | None:
        if self.bounds is None:
            return None
        own = self.bounds[self._listed()]
        return range(own.min(), own.max())

    def _listed(self) -> Array:
        return np.hstack([np.arange(m.start, m.stop) if isinstance(m, range) else m for m in self.members])


def _member(start: int, size: int) -> int | range:
    return start if size == 1 else range(start, start + size)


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
