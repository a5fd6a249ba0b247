"""Read what an embedding needs of some rows, and find which rows it needs most."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dml._kernels.landmarks import draw_rows, gather_landmarks
from dml._kernels.priorities import FindPriorities, Priorities
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver
from dml.engine.view import Form, Reach, Transform
from dml.manifold.metric import Metric
from dml.manifold.table import read_checked_table, read_table
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.block import Block
from dml.transforms.columns import select_columns

# A row's distance from the bulk is its median distance to this many random rows.
BULK_ROWS = 9
# An embedding's error is measured on this many rows.
PROBES = 1000


def gather(X: Matrix, sample: Sample, metric: Metric, rows: Array, checked: bool = False) -> Solver[Values]:
    """Those increasing rows, or the table among them, in one pass. `checked` says that `X` is valid."""
    if not metric.precomputed:
        return (yield from gather_landmarks(X, sample, rows)).values
    return (yield from (read_checked_table(X, rows) if checked else read_table(X, sample, rows)))


def against(X: Matrix, metric: Metric, rows: Array) -> Matrix:
    """`X` as the metric takes it, if those rows are the reference."""
    return select_columns(X, rows) if metric.precomputed else X


def find_priorities(
    X: Matrix, sample: Sample, metric: Metric, counts: Sequence[int], seed: int
) -> Solver[list[Priorities]]:
    """For independent draws of up to those `counts`. It takes two passes, which also check `X`."""
    rows = np.sort(draw_rows(X.shape[0], sample, BULK_ROWS, seed))
    bulk = yield from gather(X, sample, metric, rows)
    view = against(X, metric, rows).then(_FromBulk(metric, bulk, sample))
    return (yield [Request(view, FindPriorities(sample, most, seed + at)) for at, most in enumerate(counts)])


def weights_of(sample: Sample, rows: Array) -> Array:
    """Of all the rows that have a weight."""
    weights = sample.weights(slice(0, int(rows[-1]) + 1))
    return np.ones(len(rows)) if weights is None else weights[rows]


@dataclass(frozen=True, eq=False)
class _FromBulk(Transform):
    """The squared distance of each row from the bulk."""

    metric: Metric
    bulk: Values
    sample: Sample

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        weights, distances = self.sample.weights(block.rows), np.zeros((block.shape[0], 1))
        present = np.arange(block.shape[0]) if weights is None else np.flatnonzero(weights)
        # In pieces, because a metric makes dense float64 copies.
        step = max(2**16 // (block.shape[1] + BULK_ROWS), 1)
        rows = block.by_rows()
        for top in range(0, len(present), step):
            piece = present[top : top + step]
            distances[piece, 0] = np.median(self.metric.distances(rows[piece], self.bulk), axis=1)
        return block.holding(distances**2, 0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 1), FLOAT64)
