"""The distinct values of each column, with their weights."""

from dataclasses import dataclass

import numpy as np

from dml.engine.reduction import SampleReduction
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.view import Form
from dml.numerics.arrays import Array
from dml.numerics.distributions import Column
from dml.reductions.whole_columns import columns_of, weighted_rows
from dml.storage.block import Block

Counted = dict[int, tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class DistinctValues(SampleReduction[list[tuple[Array, Array]]]):
    """Sorted, with NaN last, from any tiles. More than `most` values in all are refused."""

    most: int
    sample: Sample = ALL_ROWS

    def fold(self, state: Counted | None, block: Block) -> Counted | None:
        block.refuse_infinity(self.sample.weights(block.rows))
        values, weights = weighted_rows(block, self.sample)
        if not values.shape[0]:
            return state
        columns = enumerate(columns_of(values, weights), block.column_start)
        return self.merge(state or {}, {number: column.counted() for number, column in columns})

    def merge(self, first: Counted, second: Counted) -> Counted:
        merged = first | second
        for number in first.keys() & second:
            (ours, our_counts), (theirs, their_counts) = first[number], second[number]
            if len(ours) == len(theirs) and (ours == theirs).all():
                merged[number] = ours, our_counts + their_counts
            else:
                merged[number] = Column(
                    np.append(ours, theirs), np.append(our_counts, their_counts)
                ).counted()
        if sum(len(values) for values, _ in merged.values()) > self.most:
            number = max(merged, key=lambda number: len(merged[number][0]))
            raise MemoryError(
                f"X has more than the {self.most:,} categories that dml.memory-limit allows, and column "
                f"{number:,} has at least {len(merged[number][0]):,}; leave out continuous columns"
            )
        return merged

    def finish(self, state: Counted) -> list[tuple[Array, Array]]:
        return [state[number] for number in sorted(state)]

    def state_bytes(self, form: Form) -> int:
        return 16 * min(self.most, form.shape[0] * form.shape[1])

    def gathered_bytes(self, form: Form) -> int:
        return 400 * form.shape[1]

    def fold_bytes(self, form: Form) -> int:
        # Each column of each block costs several calls of NumPy.
        return 10_000 * form.shape[1]
