"""A score of whole columns that skips those that are missing in every row."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dml.base.steps import rows_in
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import Array, Values, as_dense
from dml.reductions.whole_columns import WholeColumns
from dml.storage.block import Block, NonFiniteError
from dml.storage.workspace import Workspace

Statistic = Callable[[Values, Array | None, int], Array]


def score_whole_columns(
    X: Matrix, statistic: Statistic, width: int, sample: Sample
) -> Solver[tuple[Array, Array]]:
    """Scores of shape (n_columns, width), and a mask of the missing columns, whose scores are NaN."""
    skipping = _SkippingMissing(statistic, width, np.arange(X.shape[0])[rows_in(X, sample)])
    found = yield from ask(X, WholeColumns(skipping, width + 1, sample, allow_missing=True))
    return found[:, :width].copy(), found[:, width] > 0


@dataclass(frozen=True, eq=False)
class _SkippingMissing:
    statistic: Statistic
    width: int
    # The numbers of the rows that it is given.
    rows: Array

    def __call__(self, values: Values, weights: Array | None, first_column: int) -> Array:
        block = Block.of(values, 0, first_column, Workspace())
        gaps = np.asarray(block.indicator(np.isnan(block.stored), bool).sum(axis=0)).ravel()
        missing = gaps == values.shape[0]
        for column in np.flatnonzero((gaps > 0) & ~missing)[:1].tolist():
            row = np.isnan(as_dense(values[:, column : column + 1])).argmax()
            raise NonFiniteError(np.nan, int(self.rows[row]), first_column + column)
        found = np.column_stack([np.full((len(missing), self.width), np.nan), missing])
        # The statistic counts columns from its first, so it gets each unbroken run of them.
        for start, stop in (
            np.flatnonzero(np.diff(missing, prepend=True, append=True)).reshape(-1, 2).tolist()
        ):
            run = values[:, start:stop] if missing.any() else values
            scores = self.statistic(run, weights, first_column + start)
            found[start:stop, : self.width] = np.reshape(scores, (stop - start, self.width))
        return found
