"""Compare distances before and after a map, on pairs of sampled rows."""

from dataclasses import dataclass

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.reductions.chosen_rows import ChosenRows
from dml.storage.block import Block, NonFiniteError
from dml.storage.workspace import Workspace

PAIRS = 2000
_MOST_ROWS = 500
_BATCH_CELLS = 2**18


@dataclass(frozen=True)
class Distortion:
    """Of `|squared distance after / squared distance before - 1|`, the quantity that `eps` bounds."""

    max: float
    mean: float
    n_pairs: int


@dataclass(frozen=True, eq=False)
class RowPairs:
    """Increasing row numbers, and pairs of positions among them."""

    rows: Array
    first: Array
    second: Array

    @staticmethod
    def draw(X: Matrix, among: Array | range, count: int = PAIRS, seed: int = 0) -> "RowPairs":
        """At most `count` pairs, of as many rows as fit an eighth of the memory limit in float64."""
        row_bytes = X.shape[1] * X.form._replace(dtype=FLOAT64).cell_bytes
        fitting = max(int(Budget.of(X.source).shared_limit / 8 / max(row_bytes, 1)), 2)
        wanted = max(min(_MOST_ROWS, 2 * count), int(np.sqrt(2 * count)) + 2)
        random = np.random.default_rng(seed)
        places = np.sort(random.choice(len(among), min(len(among), fitting, wanted), replace=False))
        first, second = np.triu_indices(len(places), 1)
        chosen = random.choice(len(first), min(len(first), count), replace=False)
        return RowPairs(places if isinstance(among, range) else among[places], first[chosen], second[chosen])

    def gather(self, X: Matrix) -> Solver[Block]:
        """The rows in float64, in one pass."""
        values = yield from ask(X, ChosenRows(rows=self.rows))
        block = Block.of(values.astype(FLOAT64), 0, 0, Workspace())
        try:
            block.require_finite()
        except NonFiniteError as error:
            raise NonFiniteError(error.value, int(self.rows[error.row]), error.column) from None
        return block

    def squared_distances(self, values: Values) -> Array:
        # The size of a sparse array is its number of stored values.
        step, out = max(_BATCH_CELLS * len(self.rows) // max(values.size, 1), 1), np.empty(len(self.first))
        for start in range(0, len(out), step):
            batch = slice(start, start + step)
            differences = values[self.first[batch]] - values[self.second[batch]]
            out[batch] = (differences * differences).sum(axis=1)
        return out


def compare_distances(before: Array, after: Array) -> Distortion:
    """Pairs of equal rows have no ratio, and are left out."""
    errors = np.abs(after[before > 0] / before[before > 0] - 1)
    return Distortion(float(errors.max(initial=0)), float(errors.sum() / max(len(errors), 1)), len(errors))
