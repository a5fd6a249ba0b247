"""Columns that a penalty keeps or drops together."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dml.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class ColumnGroups:
    """Each column's group, numbered from zero with none left empty, and each group's weight."""

    labels: Array
    weights: Array

    @staticmethod
    def singletons(count: int) -> "ColumnGroups":
        return ColumnGroups(np.arange(count), np.ones(count))

    @cached_property
    def plain(self) -> bool:
        """Whether this is the lasso's penalty."""
        return bool(np.array_equal(self.labels, np.arange(len(self.labels))) and (self.weights == 1).all())

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.labels, minlength=len(self.weights))

    @cached_property
    def order(self) -> Array:
        """The columns, group by group."""
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def starts(self) -> Array:
        """Where each group begins in `order`, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    def among(self, columns: Array) -> "ColumnGroups":
        """For those columns, which make up whole groups."""
        used, labels = np.unique(self.labels[columns], return_inverse=True)
        return ColumnGroups(labels, self.weights[used])

    def lengths(self, values: Array) -> Array:
        """The norm of each group's entries, along the last axis."""
        if self.plain:
            return np.abs(values)
        return np.sqrt(np.add.reduceat(values[..., self.order] ** 2, self.starts[:-1], axis=-1))

    def dual_norms(self, correlations: Array, positive: bool) -> Array:
        """`|X[:, g]'r| / weight[g]`, from `X'r` on the last axis: the least penalty that keeps `g` zero."""
        return self.lengths(np.maximum(correlations, 0) if positive else correlations) / self.weights
