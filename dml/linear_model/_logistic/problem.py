"""What a logistic fit minimises, and the two places where it can be evaluated: in a pass, or in memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import at_rows
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.engine.view import Form
from dml.linear_model._logistic.log_loss import LogLoss, LossAt, row_weights
from dml.linear_model._logistic.loss_kernels import score_count
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.numerics.arrays import FLOAT64, Array, Values
from dml.storage.block import Block
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector
from dml.storage.source import Source
from dml.storage.workspace import Workspace
from dml.transforms.columns import select_columns


@dataclass(frozen=True, eq=False)
class Problem:
    """Minimise `sum(w * log loss) + l1 * sum(abs(coef)) + l2 / 2 * sum(coef**2)`.

    `w` is the sample's weight times the class's. `totals` holds its sum for each class, and none is zero.
    """

    codes: RowValues
    class_weights: Array
    sample: Sample
    totals: Array
    # The rows of each class, with a weight or without.
    sizes: Array
    # The number of rows that have a weight.
    rows: int
    l1: float
    l2: float
    intercept: bool
    tol: float
    max_iter: int
    seed: int
    memory_limit: int
    # What a pass over the stored rows reads.
    source: Source
    # Whether curvature may be more than a diagonal.
    hessians: bool = True
    # Whether a few rows may hold the curvature of some column: see `far_values`.
    far_values: bool = False

    @property
    def classes(self) -> int:
        return len(self.totals)

    @property
    def scores(self) -> int:
        return score_count(self.classes)

    @property
    def unpenalised(self) -> bool:
        return self.l1 == self.l2 == 0

    @property
    def entry_threshold(self) -> float:
        """The slope above which a column joins an L1 model: the penalty, and a margin for inexact fits."""
        return self.l1 * (1 + self.tol / 10)

    def weights(self) -> Array:
        """Of all the rows, in memory."""
        return self._weights()[:]

    def weights_at(self, X: Matrix, rows: Array) -> Array:
        return at_rows(X, self._weights(), rows)

    def _weights(self) -> RowVector:
        arguments = self.codes, self.class_weights, self.sample
        return DerivedVector(self.codes.shape, FLOAT64, row_weights, arguments)

    def null_model(self, width: int) -> "Model":
        """The best model that looks at no column."""
        logs = np.log(self.totals) * self.intercept
        return Model(
            np.zeros((self.scores, width)), np.diff(logs) if self.classes == 2 else logs - logs.mean()
        )


class Model(NamedTuple):
    # Of shapes (n_scores, n_features) and (n_scores,).
    coef: Array
    intercept: Array

    def point(self, columns: StandardisedColumns) -> Array:
        """The same model in the coordinates of a fit."""
        slopes = self.coef / columns.multipliers
        if not columns.intercept:
            return slopes
        return np.column_stack([slopes, self.intercept + self.coef @ columns.origin])

    def widened(self, columns: Array, width: int) -> "Model":
        """The model of a matrix in which its columns are those, with zeros for the others."""
        coef = np.zeros((len(self.coef), width))
        coef[:, columns] = self.coef
        return Model(coef, self.intercept)

    @staticmethod
    def at(point: Array, columns: StandardisedColumns) -> "Model":
        coef = point[:, : len(columns.centre)] * columns.multipliers
        return Model(
            coef, point[:, -1] - coef @ columns.origin if columns.intercept else np.zeros(len(point))
        )


class Solution(NamedTuple):
    model: Model
    solver: str
    iterations: int
    # The estimated distance of the objective from its minimum, relative to the objective.
    gap: float
    converged: bool
    # There is no minimum: some direction improves the fit for ever.
    separable: bool = False


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A lazy matrix, or values in the solver's own memory, which cost no pass."""

    data: Matrix | Values
    # Whether local values are so many that evaluations should be kept few, as passes are.
    large: bool = False

    @property
    def cheap(self) -> bool:
        return self.local and not self.large

    @property
    def local(self) -> bool:
        return not isinstance(self.data, Matrix)

    @property
    def stored(self) -> bool:
        return not (self.local or self.data.source.in_memory)

    @property
    def form(self) -> Form:
        if isinstance(self.data, Matrix):
            return self.data.form
        shape = self.data.shape
        density = self.data.nnz / (shape[0] * shape[1]) if scipy.sparse.issparse(self.data) else None
        return Form(shape, self.data.dtype, density)

    def select(self, columns: Array) -> "TrainingData":
        if not self.local:
            return TrainingData(select_columns(self.data, columns))
        return TrainingData(Block.of(self.data, 0, 0, Workspace()).take(columns), self.large)

    def evaluate(self, loss: LogLoss, held_bytes: int) -> Solver[LossAt]:
        if not self.local:
            return (yield from ask(self.data, loss, held_bytes=held_bytes))
        evaluation = loss.fold(None, Block.of(self.data, 0, 0, Workspace()))
        assert evaluation is not None
        return evaluation
