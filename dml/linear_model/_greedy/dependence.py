"""Whether a column adds only the rounding of stored values to the columns before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from dml.linear_model._greedy.path import GreedyStep, triangle_of
from dml.linear_model._shared.stored_precision import RESOLVED, StoredPrecision
from dml.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Dependence:
    stored: StoredPrecision
    # Of all the rows.
    weight: float
    # The columns' means, for steps that are taken on a factor and so do not know them.
    means: Array | None = None

    def is_rounding(self, before: Sequence[GreedyStep], step: GreedyStep) -> bool:
        share = float(step.overlaps[-1]) / math.sqrt(step.overlaps @ step.overlaps)
        if share >= RESOLVED:
            return False
        steps = [*before, step]
        triangle, columns = triangle_of(steps), np.array([each.column for each in steps])
        squares = np.einsum("ij,ij->j", triangle, triangle)
        means = np.array([each.mean for each in steps]) if self.means is None else self.means[columns]
        # The combination of unit-length columns that leaves just the new part of the last one.
        last = share * np.eye(1, len(steps), len(before))[0]
        combination = scipy.linalg.solve_triangular(triangle / np.sqrt(squares), last)
        return bool(share <= self.stored.noise(means, squares, self.weight, columns).along(combination))
