"""Decide how much of the Hessian is worth a pass's time and memory, and assemble it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dml.engine.view import Form
from dml.linear_model._logistic.log_loss import Curvature, LossAt, Structure
from dml.linear_model._logistic.problem import Problem
from dml.numerics import costs
from dml.numerics.arrays import FLOAT32, FLOAT64, Array

# A Hessian may cost this many passes at first, and twice as many after each `_PATIENCE` iterations.
_FIRST_ALLOWANCE, _PATIENCE = 16, 8
# A Newton step divides the distance to the minimum by about the number of rows for each unknown.
_FEWEST_PER_UNKNOWN, _MOST_PER_UNKNOWN = 20, 500
_NEGLIGIBLE = 2e8


@dataclass(frozen=True, eq=False)
class Costs:
    problem: Problem
    form: Form
    stored: bool

    @property
    def width(self) -> int:
        return self.form.shape[1] + self.problem.intercept

    @property
    def of_pass(self) -> float:
        cell: float = (
            costs.STORED_CELL_COST if self.stored else costs.MEMORY_CELL_COST
        ) + costs.DENSE_SCORE_COST * self.problem.scores
        if self.form.density is not None:
            cell = self.form.density * (cell + costs.SPARSE_SCORE_COST * self.problem.scores)
        return 10 * costs.CALL_COST + self.problem.rows * (
            cell * self.width + costs.ROW_LOSS_COST * self.problem.scores
        )

    def structure(self, iteration: int) -> Structure:
        """The richest that fits in memory, and that slow progress so far has paid for."""
        allowed = _FIRST_ALLOWANCE * 2 ** min(iteration / _PATIENCE, 30) * self.of_pass
        richer = (Structure.FULL,) if self.problem.scores == 1 else (Structure.FULL, Structure.BLOCKS)
        for structure in richer if self.problem.hessians else ():
            if self.of_hessian(structure) <= allowed and self._fits(structure):
                return structure
        return Structure.DIAGONAL

    def rows(self, structure: Structure) -> float:
        """How many rows enter the Grams, all told."""
        # Blocks leave out so much that more rows would not help them.
        unknowns = self.width * self.problem.scores / (2 if structure is Structure.BLOCKS else 1)
        affordable = np.clip(
            self.of_pass / 4 / self._of_row / unknowns, _FEWEST_PER_UNKNOWN, _MOST_PER_UNKNOWN
        )
        return max(affordable * unknowns, _NEGLIGIBLE / self._of_row)

    def of_hessian(self, structure: Structure) -> float:
        grams, (count, size) = structure.grams(self.problem.classes), self._blocks(structure)
        products = min(self.rows(structure), grams * self.problem.rows) * self._of_row
        each = costs.CALL_COST + 300 * self.problem.rows
        each += 0 if self.form.density is None else costs.SPARSE_GRAM_CELL_COST * self.width**2
        return products + grams * each + costs.CHOLESKY_COST * count * size**3

    def curvature(self, structure: Structure, variance: float, effort: float, precise: bool) -> Curvature:
        """`variance` is the expected weighted sum of p (1 - p); `effort` multiplies the number of rows."""
        rows, every = effort * self.rows(structure), structure.grams(self.problem.classes) * self.problem.rows
        importance = variance * self.width / (1 if structure is Structure.BLOCKS else 2)
        rate = rows / importance if rows < every and importance > 0 else np.inf
        small = min(rows, every) * self._of_row <= _NEGLIGIBLE / 4
        dtype = FLOAT64 if precise or small or self.form.density is not None else FLOAT32
        return Curvature(structure, rate, dtype, self.problem.seed)

    def held_bytes(self, structure: Structure) -> int:
        """The Hessian and its factor, the secants, and the vectors of an iteration."""
        count, size = self._blocks(structure)
        return 8 * count * size * (2 * size + (90 if self.problem.l1 else 36))

    def _fits(self, structure: Structure) -> bool:
        # A pass holds several states at once, and the client the one that it was sent.
        states = 6 * 8 * (structure.grams(self.problem.classes) + 1) * self.width**2
        return states + self.held_bytes(structure) <= 0.75 * self.problem.memory_limit

    @property
    def _of_row(self) -> float:
        if self.form.density is None:
            return self.width * (self.width + costs.MEMORY_CELL_COST)
        entries = 1 + self.form.density * self.width
        return entries * (costs.SPARSE_PRODUCT_COST * entries + 2 * costs.SPARSE_SCORE_COST)

    def _blocks(self, structure: Structure) -> tuple[int, int]:
        scores = self.problem.scores
        return ((scores * self.width, 1), (scores, self.width), (1, scores * self.width))[structure]


def hessian_blocks(evaluation: LossAt, structure: Structure, l1: Array, l2: Array) -> Array:
    """As `Quadratic` takes them. `l1` and `l2` hold the penalties of one score's coefficients."""
    scores, width = evaluation.gradient.shape
    if structure is Structure.DIAGONAL:
        # Standardised columns all have about the curvature of the intercept.
        return (evaluation.variances[:scores, None] + l2).reshape(-1, 1, 1)
    if structure is Structure.BLOCKS or scores == 1:
        blocks = evaluation.grams.copy()
    else:
        full = np.zeros((scores, width, scores, width))
        for gram, (first, second) in zip(evaluation.grams, combinations(range(scores), 2), strict=True):
            full[first, :, second] = full[second, :, first] = -gram
            full[first, :, first] += gram
            full[second, :, second] += gram
        # Adding one vector to every class changes no probability. Curvature there keeps steps off it.
        across = np.einsum("kili->kli", full)
        across += (l1 == 0) * np.einsum("kki->i", across) / scores**2
        blocks = full.reshape(1, scores * width, scores * width)
    diagonal = np.einsum("kii->ki", blocks)
    diagonal += np.tile(l2, scores).reshape(diagonal.shape)
    return blocks
