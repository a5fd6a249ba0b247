"""What every greedy solver is given, and what it returns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import Sample
from dml.linear_model._greedy.dependence import Dependence
from dml.linear_model._greedy.path import GreedyPath, Rule, Stop
from dml.linear_model._shared.regression_moments import RegressionSide
from dml.linear_model._shared.stored_precision import StoredPrecision
from dml.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class GreedyProblem:
    X: Matrix
    # All the targets, so that their problems share one cross-product; `target` is this problem's.
    y: Array
    sample: Sample
    centre: bool
    rule: Rule
    stop: Stop
    target: int = 0
    # Rows on which to score every model of the path.
    held_out: Sample | None = None
    # Whether near ties are worth another pass in more exact arithmetic.
    exact_order: bool = True

    @property
    def response(self) -> Array:
        """In memory, for the solvers that hold vectors as long as the rows."""
        return np.asarray(self.y) if self.y.ndim == 1 else np.asarray(self.y)[:, self.target]

    @cached_property
    def weights(self) -> Array | None:
        return self.sample.weights(slice(0, len(self.y)))

    @property
    def dependence(self) -> Dependence:
        return Dependence(StoredPrecision.of(self.X), observations(self.X, self.sample)[1])

    @property
    def side(self) -> RegressionSide:
        return RegressionSide.of(self.X, self.y, self.sample, self.centre)


class Selection(NamedTuple):
    path: GreedyPath
    solver: str
    # A bound on the relative error of the coefficients, where it comes from a cross-product.
    error: float | None = None
    # The steps before the first whose choice rounding may have changed.
    sure_steps: float = math.inf
    # Each model's mean squared error on the held-out rows.
    held_out_errors: Array | None = None
