"""Decide how much of the logistic loss's Hessian is worth its time and memory, and assemble it.

    H[k, l] = sum(w[i] * q[i, k] * ((k == l) - q[i, l]) * outer(x[i], x[i]))

Row `i` has standardised values `x[i]`, weight `w[i]` and probability `q[i, k]` of class `k`. The sum is
estimated by importance sampling of rows, as in subsampled Newton methods, during the pass that finds the
gradient.

For p columns and K classes, `Structure.FULL` takes `K (K - 1) / 2` Grams of p x p, `BLOCKS` takes the K with
`k == l`, and `DIAGONAL` none. The richest is chosen that fits in memory and costs no more than an allowance
of passes, which grows while the fit has not converged. Costs are in seconds: see `dml.engine.cost`.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from dml.engine.cost import read_seconds, speed_up
from dml.engine.log import log, log_rejected, log_taken
from dml.engine.settings import forced_route
from dml.engine.view import Form
from dml.linear_model._logistic.log_loss import Curvature, LossAt, Structure
from dml.linear_model._logistic.problem import Problem
from dml.linear_model._shared.route_log import LOGISTIC
from dml.numerics import costs
from dml.numerics.arrays import FLOAT32, FLOAT64, Array

# A Hessian may cost this many passes at first, and twice as many after each `_PATIENCE` iterations.
_FIRST_ALLOWANCE, _PATIENCE = 16, 8
# A Newton step divides the distance to the minimum by about the number of rows for each unknown.
_FEWEST_PER_UNKNOWN, _MOST_PER_UNKNOWN = 20, 500
# A Hessian may always take this many seconds: a smaller sample would save too little to notice.
_NEGLIGIBLE = 2.24e-3
# Correlated columns need many BFGS updates. Beyond the fewest, they get this share of the memory limit.
_FEWEST_SECANTS, _MOST_SECANTS, _SECANT_SHARE = 12, 100, 1 / 32


def forced_place() -> str | None:
    """Where the setting `dml.routes` demands that the fit be made, if anywhere."""
    return forced_route("logistic", ("memory", "passes", "wide"))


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
        return self._pass_work / self._speed_up

    @cached_property
    def _pass_work(self) -> float:
        """For one process."""
        problem, density = self.problem, self.form.density
        score = costs.DENSE_SCORE_SECONDS + (density is not None) * costs.SPARSE_SCORE_SECONDS
        nbytes = problem.rows * self.width * self.form.cell_bytes
        reading = read_seconds(problem.source, nbytes) if self.stored else nbytes * costs.MEMORY_BYTE_SECONDS
        values = self.width * (density or 1.0)
        row = values * costs.STANDARDISE_SECONDS + problem.scores * (values * score + costs.ROW_LOSS_SECONDS)
        return 10 * costs.CALL_SECONDS + reading + problem.rows * row

    @cached_property
    def _speed_up(self) -> float:
        return speed_up(self.problem.source, self._pass_work) if self.stored else 1.0

    def structure(self, iteration: int) -> Structure:
        """The richest that fits in memory and is within the allowance after that many iterations."""
        if forced := forced_route("hessian", ("diagonal", "blocks", "full")):
            wanted = Structure[forced.upper()]
            # With one score, its block is the whole Hessian.
            return Structure.FULL if wanted and self.problem.scores == 1 else wanted
        allowed = _allowed_passes(iteration) * self.of_pass
        for structure in self._options():
            if self.of_hessian(structure) <= allowed and self._bytes(structure) <= self._allowed_bytes:
                return structure
        return Structure.DIAGONAL

    def log_choice(self, chosen: Structure, iteration: int) -> None:
        """Log `chosen`, and the richer structures that `structure` passed over."""
        if not log.isEnabledFor(logging.INFO):
            return
        where = f"{self.problem.rows:,} x {self.form.shape[1]:,} after {iteration} iterations"
        for structure in self._options():
            if structure >= chosen:
                passes = (
                    f"{self.of_hessian(structure) / self.of_pass:.3g} of {_allowed_passes(iteration):.3g}"
                )
                memory = f"{self._bytes(structure) / 1e6:,.1f} MB of {self._allowed_bytes / 1e6:,.1f} MB"
                reason = f"on {where}, it costs {passes} passes allowed, and {memory}"
                write = log_taken if structure is chosen else log_rejected
                write(LOGISTIC, f"{structure.name.lower()} Hessian", reason)
        if chosen is Structure.DIAGONAL:
            log_taken(LOGISTIC, "diagonal Hessian", f"on {where}, no richer one is allowed")

    def rows(self, structure: Structure) -> float:
        """How many rows enter the Grams, all told."""
        # Blocks leave out so much that more rows would not help them.
        unknowns = self.width * self.problem.scores / (2 if structure is Structure.BLOCKS else 1)
        if forced_place() == "passes":
            # Small data is then sampled as large data would be.
            return 2 * _FEWEST_PER_UNKNOWN * unknowns
        affordable = np.clip(
            self._pass_work / 4 / self._of_row / unknowns, _FEWEST_PER_UNKNOWN, _MOST_PER_UNKNOWN
        )
        return max(affordable * unknowns, _NEGLIGIBLE / self._of_row)

    def of_hessian(self, structure: Structure) -> float:
        grams, (count, size) = structure.grams(self.problem.classes), self._blocks(structure)
        products = min(self.rows(structure), grams * self.problem.rows) * self._of_row
        each = costs.CALL_SECONDS + costs.ROW_DRAW_SECONDS * self.problem.rows
        each += 0 if self.form.density is None else costs.SPARSE_GRAM_CELL_SECONDS * self.width**2
        return (products + grams * each) / self._speed_up + costs.CHOLESKY_SECONDS * count * size**3

    def curvature(self, structure: Structure, variance: float, effort: float, precise: bool) -> Curvature:
        """`variance` is the expected weighted sum of p (1 - p); `effort` multiplies the number of rows."""
        rows, every = effort * self.rows(structure), structure.grams(self.problem.classes) * self.problem.rows
        importance = variance * self.width / (1 if structure is Structure.BLOCKS else 2)
        rate: float | Array = rows / importance if rows < every and importance > 0 else np.inf
        if structure is Structure.BLOCKS:
            # A rare class has little curvature, but its block needs as many rows as any other.
            rate = rate * np.maximum(self.problem.totals.mean() / self.problem.totals, 1.0)
        small = min(rows, every) * self._of_row <= _NEGLIGIBLE / 4 and forced_place() != "passes"
        dtype = FLOAT64 if precise or small or self.form.density is not None else FLOAT32
        return Curvature(structure, rate, dtype, self.problem.seed)

    def held_bytes(self, structure: Structure) -> int:
        """The Hessian and its factor, the secants, and the vectors of an iteration."""
        count, size = self._blocks(structure)
        vectors = (18 if self.problem.l1 else 12) + 8 * self.problem.far_values
        return 8 * count * size * (2 * size + vectors) + self.secants * self._secant_bytes

    @property
    def secants(self) -> int:
        """How many BFGS updates are kept."""
        fitting = _SECANT_SHARE * self.problem.memory_limit / self._secant_bytes
        return int(np.clip(fitting, _FEWEST_SECANTS, _MOST_SECANTS))

    @property
    def _secant_bytes(self) -> int:
        return 8 * self.problem.scores * self.width * (7 if self.problem.l1 else 2)

    def _options(self) -> tuple[Structure, ...]:
        """The structures beyond a diagonal, richest first."""
        if not self.problem.hessians:
            return ()
        return (Structure.FULL,) if self.problem.scores == 1 else (Structure.FULL, Structure.BLOCKS)

    @property
    def _allowed_bytes(self) -> float:
        return 0.75 * self.problem.memory_limit

    def _bytes(self, structure: Structure) -> int:
        # A pass holds several states at once, and the client the one that it was sent.
        states = 6 * 8 * (structure.grams(self.problem.classes) + 1) * self.width**2
        return states + self.held_bytes(structure)

    @property
    def _of_row(self) -> float:
        if self.form.density is None:
            copying = costs.STANDARDISE_SECONDS + 4 * costs.MEMORY_BYTE_SECONDS
            return costs.product_seconds((1, self.width), None, self.width, 4) + self.width * copying
        entries = 1 + self.form.density * self.width
        return entries * (costs.SAMPLED_PRODUCT_SECONDS * entries + 2 * costs.SPARSE_SCORE_SECONDS)

    def _blocks(self, structure: Structure) -> tuple[int, int]:
        scores = self.problem.scores
        return ((scores * self.width, 1), (scores, self.width), (1, scores * self.width))[structure]


def _allowed_passes(iteration: int) -> float:
    return _FIRST_ALLOWANCE * 2 ** min(iteration / _PATIENCE, 30)


def hessian_diagonal(evaluation: LossAt, l2: Array) -> Array:
    """Unless it was measured, standardised columns are all taken to have the curvature of the intercept."""
    diagonal = evaluation.variances[: len(evaluation.gradient), None] + 0 * l2
    if np.ndim(evaluation.powers):
        diagonal[:, : evaluation.powers.shape[2]] = evaluation.powers[0]
    return diagonal + l2


def hessian_blocks(evaluation: LossAt, structure: Structure, l1: Array, l2: Array) -> Array:
    """As `Quadratic` takes them. `l1` and `l2` hold the penalties of one score's coefficients."""
    scores, width = evaluation.gradient.shape
    if structure is Structure.DIAGONAL:
        return hessian_diagonal(evaluation, l2).reshape(-1, 1, 1)
    if structure is Structure.BLOCKS or scores == 1:
        blocks = evaluation.grams.copy()
    else:
        full = np.zeros((scores, width, scores, width))
        for gram, (first, second) in zip(evaluation.grams, combinations(range(scores), 2), strict=True):
            full[first, :, second] = full[second, :, first] = -gram
            full[first, :, first] += gram
            full[second, :, second] += gram
        # Adding one vector to every class changes no probability, so the Hessian is singular along it.
        # Artificial curvature there makes it definite, and keeps steps out of that direction.
        across = np.einsum("kili->kli", full)
        across += (l1 == 0) * np.einsum("kki->i", across) / scores**2
        blocks = full.reshape(1, scores * width, scores * width)
    diagonal = np.einsum("kii->ki", blocks)
    diagonal += np.tile(l2, scores).reshape(diagonal.shape)
    return blocks
