"""Newton's method on the non-zero groups of a lasso, where its objective is smooth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.numerics.arrays import Array

_MOST_HALVINGS = 30


class Step(NamedTuple):
    values: Array
    # Of the objective.
    change: float
    # Whether a further step on these groups would gain nothing.
    last: bool


@dataclass(frozen=True, eq=False)
class Support:
    """The columns of the groups in use. `sparse_fit` states the objective."""

    # For each of these columns: its group, and its coefficient.
    labels: Array
    coef: Array
    # For every group: the length of its coefficients, and its L1 penalty.
    lengths: Array
    penalties: Array
    gram: Array
    # The slope at which the squared error and the L2 penalty fall.
    correlation: Array
    l2: float

    def step(self) -> Step:
        """Towards the minimum, but no further than where the first group shrinks to zero."""
        now, lengths = self.coef, self.lengths
        shrinkage = self.penalties[self.labels] / lengths[self.labels]
        plain = np.bincount(self.labels).max() == 1
        hessian = self.gram + (0.0 if plain else group_curvature(self.labels, now, self.penalties))
        # The damping turns a singular system into a long step along its null space.
        hessian.flat[:: len(now) + 1] += self.l2 + 1e-14 * np.diag(self.gram)
        # At unit scale, so that neither the pivots nor the test of the step depend on a column's units.
        roots = np.sqrt(np.diag(hessian))
        hessian /= roots
        hessian /= roots[:, None]
        step = np.linalg.solve(hessian, (self.correlation - shrinkage * now) / roots) / roots
        inwards = -np.bincount(self.labels, now * step, len(lengths)) / np.where(lengths > 0, lengths, 1) ** 2
        if inwards.max() > 1:
            step = np.where(self.labels == inwards.argmax(), -now, step / inwards.max())
            return Step(step, self._change(step), False)
        settled = plain or np.abs(roots * step).max() <= 1e-9 * np.abs(roots * now).max()
        for _ in range(1 if settled else _MOST_HALVINGS):
            if (change := self._change(step)) <= 0:
                return Step(step, change, bool(settled))
            step /= 2
        return Step(0 * step, 0.0, True)

    def _change(self, step: Array) -> float:
        # The change of each length, in a form that does not cancel when the step is small.
        growth = np.bincount(self.labels, step * (2 * self.coef + step), len(self.lengths))
        sums = np.sqrt(np.maximum(self.lengths**2 + growth, 0)) + self.lengths
        smooth = step @ ((self.gram @ step + self.l2 * step) / 2 - self.correlation)
        return float(self.penalties @ (growth / np.where(sums > 0, sums, 1.0)) + smooth)


def group_curvature(labels: Array, coef: Array, penalties: Array) -> Array:
    """The Hessian of the groups' `penalties`, which resist turning a group's coefficients."""
    lengths = np.sqrt(np.bincount(labels, coef**2))[labels]
    lengths[lengths == 0] = np.inf
    unit = coef / lengths
    return (
        penalties[labels] / lengths * (np.eye(len(coef)) - (labels[:, None] == labels) * np.outer(unit, unit))
    )
