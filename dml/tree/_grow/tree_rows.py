"""The weighted rows that one tree is grown on, and which leaf of the growing tree each reaches."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.sample import Sample, weights_in
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.intrinsics import read_only
from dml.storage.row_vectors import RowValues
from dml.storage.workspace import Workspace
from dml.tree._grow.row_state import summed
from dml.tree._kernels.histograms import ENTRY, partition, write_entries
from dml.tree._kernels.nodes import CHILD, LEAF

# The total weight is scaled to at most 2**47, so sums stay exact even if a bootstrap repeats rows 64 times.
_WEIGHT_BITS = 47


@dataclass(frozen=True, eq=False)
class TreeRows:
    """Each row's weight is `sample` x `bag` x its class's factor, rounded up to a whole number of units."""

    # Class numbers, or values.
    y: RowValues
    sample: Sample
    # How many rows have a weight, before any bag.
    count: int
    # Powers of two, so that scaling is exact. Targets are `(y - centre) * target_scale`.
    weight_scale: float
    target_scale: float = 1.0
    centre: float = 0.0
    class_factors: Array | None = None
    bag: Bootstrap | None = None

    @staticmethod
    def of(X: Matrix, y: RowValues, sample: Sample, class_factors: Array | None = None) -> "TreeRows":
        """Reads the vectors once for classes, and three times for values. `X` is not read."""
        count, total, weighted_sum = summed(X, _totals, y, sample, class_factors).tolist()
        if not 0 < total < np.inf:
            raise ValueError(f"The rows' weights add up to {total}; check sample_weight and class_weight")
        weight_scale = _power_below(1 / total) * 2.0**_WEIGHT_BITS
        if y.dtype.kind != "f":
            return TreeRows(y, sample, int(count), weight_scale, class_factors=class_factors)
        # A centre among the values keeps whole targets whole, and a constant target exact.
        nearest: Any = summed(X, _nearest, y, sample, weighted_sum / total, merge=min)
        centre = nearest[1]
        deviation = summed(X, _deviation, y, sample, centre)
        if not np.isfinite(deviation):
            raise ValueError("y is too large to add up; rescale it")
        target_scale = _power_below(total / deviation) if deviation else 1.0
        return TreeRows(y, sample, int(count), weight_scale, target_scale, centre)

    def is_empty(self, X: Matrix) -> bool:
        """Whether no row of the bag has a weight."""
        sample = self.sample * self.bag if self.bag else self.sample
        return not summed(X, _totals, self.y, sample, self.class_factors)[0]

    def write(self, rows: slice, first_row: int, entries: Array) -> int:
        """Write an entry for each of the global `rows` with a weight, and return how many.

        `first_row` is the position of the first of `rows` in the codes that the entries refer to.
        """
        length, y, given = rows.stop - rows.start, self.y[rows], self.sample.weights(rows)
        counts = self.bag.counts(rows.start, rows.stop) if self.bag else np.ones(length, np.int32)
        weights = np.full(length, self.weight_scale) if given is None else given * self.weight_scale
        if self.class_factors is not None:
            weights *= self.class_factors[y]
        targets = y.astype(FLOAT64)
        if y.dtype.kind == "f":
            targets -= self.centre
            targets *= self.target_scale
        return write_entries(counts, weights, targets, first_row, entries)

    def by_node(
        self, codes: Array, row_start: int, nodes: Array, wanted: Collection[int], workspace: Workspace
    ) -> Iterator[tuple[int, Array]]:
        """The entries of a block of codes that reach each wanted leaf of `nodes`, valid until the next."""
        entries = workspace.array("routed", (2 * len(codes),), ENTRY)
        half = self.write(slice(row_start, row_start + len(codes)), 0, entries)
        on_the_way, codes, nodes = (
            _with_ancestors(nodes, wanted),
            read_only(codes),
            np.require(nodes, requirements=["C", "A", "W"]),
        )
        waiting = [(0, 0, half)]
        while waiting:
            node, start, stop = waiting.pop()
            child = int(nodes[node, CHILD])
            if start == stop or node not in on_the_way:
                continue
            if child == LEAF:
                yield node, entries[start:stop]
                continue
            target = start + half if start < half else start - half
            middle = target + partition(codes, entries, start, stop, target, nodes, node)
            waiting += [(child + 1, middle, target + stop - start), (child, target, middle)]


def _with_ancestors(nodes: Array, wanted: Collection[int]) -> set[int]:
    found, children = set(wanted), nodes[:, CHILD].astype(int).tolist()
    for node in reversed(range(len(nodes))):
        if children[node] != LEAF and (children[node] in found or children[node] + 1 in found):
            found.add(node)
    return found


def _weighted(rows: slice, y: RowValues, sample: Sample, factors: Array | None = None) -> tuple[Array, Array]:
    """The weights that are not zero, and their targets."""
    values, weights = y[rows], weights_in(rows, sample)
    weights = weights if factors is None else weights * factors[values]
    return (weights, values) if weights.all() else (weights[weights > 0], values[weights > 0])


def _totals(rows: slice, y: RowValues, sample: Sample, factors: Array | None) -> Array:
    weights, values = _weighted(rows, y, sample, factors)
    return np.array([len(weights), weights.sum(), (weights * values).sum() if y.dtype.kind == "f" else 0.0])


def _nearest(rows: slice, y: RowValues, sample: Sample, mean: float) -> tuple[float, float]:
    """The least distance from `mean`, and the value that has it."""
    values = _weighted(rows, y, sample)[1]
    value = float(values[np.abs(values - mean).argmin()]) if len(values) else math.inf
    return abs(value - mean), value


def _deviation(rows: slice, y: RowValues, sample: Sample, centre: float) -> float:
    weights, values = _weighted(rows, y, sample)
    return (weights * np.abs(values - centre)).sum()


def class_totals(X: Matrix, y: RowValues, sample: Sample, classes: int) -> Array:
    """The weight of each class. Unlike `Labels.totals`, it has the same bits under any memory limit."""
    return summed(X, _class_totals, y, sample, classes)


def _class_totals(rows: slice, y: RowValues, sample: Sample, classes: int) -> Array:
    return np.bincount(y[rows], weights_in(rows, sample), classes)


def _power_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])
