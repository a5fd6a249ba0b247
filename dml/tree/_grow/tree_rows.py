"""The weighted rows that one tree is grown on, and which leaf of the growing tree each reaches."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from dml.engine.bootstrap import Bootstrap
from dml.engine.kept_rows import rows_of
from dml.engine.sample import Sample
from dml.engine.tasks.planner import even_parts
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.intrinsics import read_only
from dml.storage.workspace import Workspace
from dml.tree._kernels.histograms import ENTRY, partition, write_entries
from dml.tree._kernels.nodes import CHILD, LEAF

# The total weight is scaled to at most 2**47, so sums stay exact even if a bootstrap repeats rows 64 times.
_WEIGHT_BITS = 47
ROWS_TOGETHER = 65536


@dataclass(frozen=True, eq=False)
class TreeRows:
    """Each row's weight is `sample` x `bag` x its class's factor, rounded up to a whole number of units."""

    # Class numbers, or values.
    y: Array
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
    def of(y: Array, sample: Sample, class_factors: Array | None = None) -> "TreeRows":
        count, total, weighted_sum = 0, 0.0, 0.0
        for weights, values in _weighted(y, sample, class_factors):
            count, total = count + len(weights), total + weights.sum()
            weighted_sum += (weights * values).sum() if y.dtype.kind == "f" else 0.0
        if not 0 < total < np.inf:
            raise ValueError(f"The rows' weights add up to {total}; check sample_weight and class_weight")
        weight_scale = _power_below(1 / total) * 2.0**_WEIGHT_BITS
        if y.dtype.kind != "f":
            return TreeRows(y, sample, count, weight_scale, class_factors=class_factors)
        # A centre among the values keeps whole targets whole, and a constant target exact.
        mean = weighted_sum / total
        nearest = (
            values[np.abs(values - mean).argmin()] for _, values in _weighted(y, sample) if len(values)
        )
        centre = min(nearest, key=lambda value: abs(value - mean))
        deviation = sum((weights * np.abs(values - centre)).sum() for weights, values in _weighted(y, sample))
        if not np.isfinite(deviation):
            raise ValueError("y is too large to add up; rescale it")
        target_scale = _power_below(total / deviation) if deviation else 1.0
        return TreeRows(y, sample, count, weight_scale, target_scale, float(centre))

    def present(self) -> Array:
        """The numbers of the rows whose weight is not zero."""
        rows = rows_of(self.sample * self.bag if self.bag else self.sample, len(self.y))
        return rows if self.class_factors is None else rows[self.class_factors[self.y[rows]] > 0]

    def write(self, rows: range, first_row: int, entries: Array) -> int:
        """Write an entry for each of the global `rows` with a weight, and return how many.

        `first_row` is the position of the first of `rows` in the codes that the entries refer to.
        """
        filled = 0
        for span in even_parts(rows, ROWS_TOGETHER):
            part = slice(span.start, span.stop)
            counts = self.bag.counts(span.start, span.stop) if self.bag else np.ones(len(span), np.int32)
            given = self.sample.weights(part)
            weights = np.full(len(span), self.weight_scale) if given is None else given * self.weight_scale
            if self.class_factors is not None:
                weights *= self.class_factors[self.y[part]]
            targets = self.y[part].astype(FLOAT64)
            if self.y.dtype.kind == "f":
                targets -= self.centre
                targets *= self.target_scale
            filled += write_entries(
                counts, weights, targets, first_row + span.start - rows.start, entries[filled:]
            )
        return filled

    def by_node(
        self, codes: Array, row_start: int, nodes: Array, wanted: Collection[int], workspace: Workspace
    ) -> Iterator[tuple[int, Array]]:
        """The entries of a block of codes that reach each wanted leaf of `nodes`, valid until the next."""
        entries = workspace.array("routed", (2 * len(codes),), ENTRY)
        half = self.write(range(row_start, row_start + len(codes)), 0, entries)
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


def _weighted(y: Array, sample: Sample, factors: Array | None = None) -> Iterator[tuple[Array, Array]]:
    """Pieces of the non-zero weights, with their targets."""
    for span in even_parts(range(len(y)), ROWS_TOGETHER):
        values, weights = y[span.start : span.stop], sample.weights(slice(span.start, span.stop))
        weights = np.ones(len(span)) if weights is None else weights
        weights = weights if factors is None else weights * factors[values]
        yield (weights, values) if weights.all() else (weights[weights > 0], values[weights > 0])


def class_totals(y: Array, sample: Sample, classes: int) -> Array:
    """The weight of each class."""
    pieces = (np.bincount(labels, weights, classes) for weights, labels in _weighted(y, sample))
    return sum(pieces, np.zeros(classes))


def _power_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])
