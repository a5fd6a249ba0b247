"""The models that a greedy selection goes through, and the rules that end it."""

import math
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import scipy.linalg

from dml.numerics.arrays import Array

# A step that gains less than this share of the target's length gains only rounding.
NEGLIGIBLE = 1e-13
# Under a criterion, the search ends this many steps after the best model so far.
PATIENCE = 50


class Rule(Enum):
    """How a column scores, and what happens when it enters."""

    ORTHOGONAL = auto()  # By its correlation with the residual; all coefficients are refitted.
    FORWARD = auto()  # By the fall in the squared residual after the refit.
    MATCHING = auto()  # By its correlation; only its own coefficient moves, and it may enter again.


class GreedyStep(NamedTuple):
    """One column enters, and the residual loses `gain` times a unit direction."""

    column: int
    mean: float
    # The centred column in terms of the directions so far, its own last; with `Rule.MATCHING`, only that.
    overlaps: Array
    gain: float
    rss: float


def triangle_of(steps: Sequence[GreedyStep]) -> Array:
    """The triangular factor of the columns of orthogonal steps."""
    triangle = np.zeros((len(steps),) * 2, order="F")
    for position, step in enumerate(steps):
        triangle[: position + 1, position] = step.overlaps
    return triangle


class GreedyPath:
    """Model `t` is the one after `t` steps."""

    def __init__(
        self, rule: Rule, target_mean: float, total: float, steps: Iterable[GreedyStep] = ()
    ) -> None:
        self.rule, self.target_mean, self.total = rule, target_mean, total
        self.steps: list[GreedyStep] = []
        # The mean of each distinct column, in order of entry.
        self.entered: dict[int, float] = {}
        self._rss, self._sizes = array("d", [total]), array("q", [0])
        for step in steps:
            self.add(step)

    def __len__(self) -> int:
        return len(self.steps)

    def add(self, step: GreedyStep) -> None:
        self.steps.append(step)
        self.entered[step.column] = step.mean
        self._rss.append(step.rss)
        self._sizes.append(len(self.entered))

    def through(self, steps: Iterable[GreedyStep]) -> "GreedyPath":
        """Another path from the same start."""
        return GreedyPath(self.rule, self.target_mean, self.total, steps)

    def first(self, count: int) -> "GreedyPath":
        return self.through(self.steps[:count])

    @property
    def rss(self) -> Array:
        """Each model's residual sum of squares."""
        return np.array(self._rss)

    @property
    def last_rss(self) -> float:
        return self._rss[-1]

    @property
    def sizes(self) -> Array:
        """The number of columns in each model."""
        return np.array(self._sizes)

    @property
    def columns(self) -> Array:
        return np.array(list(self.entered), np.intp)

    @property
    def means(self) -> Array:
        return np.array(list(self.entered.values()), float)

    def coefficients(self) -> Array:
        """In the original units, of shape (len(columns), len(self) + 1)."""
        count = len(self)
        moves = np.zeros((len(self.entered), count + 1))
        if self.rule is Rule.MATCHING:
            rows = {column: row for row, column in enumerate(self.entered)}
            for position, step in enumerate(self.steps, 1):
                moves[rows[step.column], position] = step.gain / step.overlaps[-1]
        elif count:
            inverse = scipy.linalg.lapack.dtrtri(triangle_of(self.steps))[0]
            moves[:, 1:] = inverse * [step.gain for step in self.steps]
        return np.cumsum(moves, axis=1)

    def intercepts(self, coefficients: Array) -> Array:
        return self.target_mean - self.means @ coefficients


@dataclass(frozen=True)
class Criterion:
    """`-2 log L` under Gaussian noise, plus a price for each coefficient, the intercept and the variance."""

    name: str
    # The number of rows that have a weight, and the sum of the weights.
    count: float
    weight: float
    width: int
    intercept: bool

    def values(self, rss: Array, sizes: Array, counts: Array | None = None) -> Array:
        """For models that start from the empty one. Exact fits are all equally exact.

        With `counts`, each step's gain is that of so many rows: see `evidence`.
        """
        rss = np.maximum(rss, NEGLIGIBLE**2 * rss[0])
        with np.errstate(divide="ignore"):
            values = self.count * (np.log(2 * np.pi * rss / self.weight) + 1)
        if counts is not None:
            values[1:] = values[0] + np.cumsum(np.diff(values) * counts / self.count)
        values += (2 if self.name == "aic" else math.log(self.count)) * (sizes + self.intercept + 1)
        if self.name == "ebic":
            # Twice the logarithm of the number of models of that size.
            ranks = np.arange(sizes.max())
            values += 2 * np.append(0, np.cumsum(np.log((self.width - ranks) / (ranks + 1))))[sizes]
        return values


@dataclass(frozen=True)
class Stop:
    """At most `size` columns and `steps` steps, or fewer if the residual falls to `rss`."""

    size: int
    steps: int
    rss: float = 0.0
    criterion: Criterion | None = None

    def reached(self, path: GreedyPath) -> bool:
        if len(path) >= self.steps or path.last_rss <= max(self.rss, NEGLIGIBLE**2 * path.total):
            return True
        return (
            self.criterion is not None and len(path) >= PATIENCE and len(path) - self.chosen(path) >= PATIENCE
        )

    def admits(self, path: GreedyPath, column: int) -> bool:
        return len(path.entered) < self.size or column in path.entered

    def chosen(self, path: GreedyPath, counts: Array | None = None) -> int:
        """How many of the steps to keep. No `counts` make it more."""
        if self.criterion is None:
            return len(path)
        return int(np.argmin(self.criterion.values(path.rss, path.sizes, counts)))
