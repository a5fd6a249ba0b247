"""The lasso, the elastic net and the group lasso, from a Gram in memory."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.group_descent import descend
from dml.numerics.arrays import Array

# Descent that has not settled after this many sweeps is helped by Newton steps.
_SWEEPS_BEFORE_NEWTON = 96
_MOST_NEWTON_STEPS = 32
_APPROACH_RATIO, _MOST_APPROACH_STEPS, _SWEEPS_TO_APPROACH, _ROUGH_TOL = 2.0, 12, 16, 0.05


@dataclass(frozen=True)
class Descent:
    """`tol` is the violation of the optimality conditions that is allowed, as a share of the L1 penalty."""

    positive: bool = False
    tol: float = 1e-4
    max_iter: int = 1000


class SparseFit(NamedTuple):
    coef: Array
    sweeps: int
    converged: bool


class SparseProblem:
    """Minimise `|y - X b|**2 / 2 + l1 * sum(weight[g] * |b[g]|) + l2 * |b|**2 / 2`.

    `whole` is `[X Y]'[X Y]`, and `y` is column `target` of `Y`.
    """

    def __init__(self, whole: Array, target: int, groups: ColumnGroups, how: Descent) -> None:
        size = len(groups.labels)
        self.groups, self._how = groups, how
        self._plain_gram, self.cross = whole[:size, :size], whole[size + target, :size].copy()
        self._squares = max(float(whole[size + target, size + target]), 0.0)
        self._turns: list[tuple[slice, Array]] = []
        # The kernel sees each group in one piece, turned so that its columns are orthogonal.
        self._gram = np.ascontiguousarray(whole) if groups.plain else self._turned_gram()
        self._cross = self._turned(self.cross)

    def solve(self, l1: float, l2: float, start: Array | None = None, polish: bool = False) -> SparseFit:
        """With `polish`, a last Newton step takes the result from `tol` to rounding."""
        how, penalties = self._how, l1 * self.groups.weights
        coef = np.zeros(len(self.cross)) if start is None else self._turned(start)
        sweeps = 0 if coef.any() else self._approach(coef, l1, l2)
        while True:
            most = min(_SWEEPS_BEFORE_NEWTON, how.max_iter - sweeps)
            made, converged = self._descend(coef, penalties, l2, how.tol, most)
            sweeps += made
            if sweeps >= how.max_iter or (converged and not polish):
                return SparseFit(self._turned_back(coef), max(sweeps, 1), converged)
            self._newton(coef, penalties, l2)
            polish = polish and not converged

    def slopes(self, coefs: Array) -> Array:
        """`X'r` for each row of `coefs`."""
        return self.cross - coefs @ self._plain_gram

    def gaps(self, coefs: Array, l1: Array, l2: Array) -> Array:
        """The duality gap of each row of `coefs`, which bounds the objective's distance from its least."""
        slopes = self.slopes(coefs) - l2[:, None] * coefs
        pull = self.groups.pulls(slopes, self._how.positive).max(axis=1, initial=0.0)
        shrink = np.divide(l1, pull, out=np.ones(len(l1)), where=(pull > l1) & (l1 > 0))
        overlap = np.einsum("ij,ij->i", coefs, slopes)
        residual = self._squares - coefs @ self.cross - overlap
        penalty = l1 * (self.groups.lengths(coefs) @ self.groups.weights)
        return np.maximum((1 - shrink) ** 2 * residual / 2 + penalty - shrink * overlap, 0.0)

    def _descend(self, coef: Array, penalties: Array, l2: float, tol: float, most: int) -> tuple[int, bool]:
        problem = self._gram, self._cross, self._squares**0.5, coef, self.groups.starts, penalties, float(l2)
        return descend(*problem, bool(self._how.positive), float(tol), int(most))

    def _approach(self, coef: Array, l1: float, l2: float) -> int:
        """Come down to `l1` in rough steps, and count the sweeps.

        From zero, a small penalty lets in nearly every correlated column, and they are slow to leave.
        """
        largest = self.groups.pulls(self.cross[None], self._how.positive).max(initial=0.0)
        levels = largest / _APPROACH_RATIO ** np.arange(1, _MOST_APPROACH_STEPS + 1)
        most, weights = min(_SWEEPS_TO_APPROACH, self._how.max_iter // (4 * len(levels))), self.groups.weights
        levels = levels[levels > l1] if most else []
        return sum(self._descend(coef, level * weights, l2, _ROUGH_TOL, most)[0] for level in levels)

    def _newton(self, coef: Array, penalties: Array, l2: float) -> None:
        """Steps on the groups in use. One that takes a lone coefficient to zero stops there, and drops it."""
        groups = self.groups
        labels = groups.labels[groups.order]
        for _ in range(_MOST_NEWTON_STEPS):
            lengths = np.sqrt(np.bincount(labels, coef**2, len(penalties)))
            used = np.flatnonzero((lengths[labels] > 0) & (np.diag(self._gram)[: len(coef)] > 0))
            if not len(used):
                return
            own, now, gram = labels[used], coef[used], self._gram[np.ix_(used, used)]
            slope, pull = self._cross[used] - gram @ now - l2 * now, penalties[own] / lengths[own]
            lone, unit = groups.sizes[own] == 1, now / lengths[own]
            hessian = (
                gram.copy()
                if lone.all()
                else gram - (own[:, None] == own) * np.outer(~lone * pull * unit, unit)
            )
            # The damping turns a singular system into a long step along its null space.
            hessian.flat[:: len(used) + 1] += l2 + ~lone * pull + 1e-14 * np.diag(gram)
            try:
                step = np.linalg.solve(hessian, slope - pull * now)
            except np.linalg.LinAlgError:
                return
            crossing = lone & (now * (now + step) < 0)
            if crossing.any():
                first = np.flatnonzero(crossing)[np.argmin(-now[crossing] / step[crossing])]
                step *= -now[first] / step[first]
                step[first] = -now[first]
            # The change of each length, in a form that does not cancel when the step is small.
            growth = np.bincount(own, step * (2 * now + step), len(penalties))
            sums = np.sqrt(np.maximum(lengths**2 + growth, 0)) + lengths
            rise = penalties @ (growth / np.where(sums > 0, sums, 1.0))
            if not rise + step @ ((gram @ step + l2 * step) / 2 - slope) <= 0:
                return
            coef[used] += step
            if not crossing.any() and (lone.all() or np.abs(step).max() <= 1e-9 * np.abs(now).max()):
                return

    def _turned_gram(self) -> Array:
        gram = self._plain_gram[np.ix_(self.groups.order, self.groups.order)]
        for start, stop in pairwise(self.groups.starts.tolist()):
            if stop - start > 1:
                part = slice(start, stop)
                squares, turn = np.linalg.eigh(gram[part, part])
                # Directions that a group does not span, as with a full set of dummies, stay at zero.
                turn[:, squares <= 1e-15 * len(squares) * (np.abs(np.diag(gram)[part]) @ turn**2)] = 0.0
                gram[part], gram[:, part] = turn.T @ gram[part], gram[:, part] @ turn
                gram[part, part] = np.diag(squares * turn.any(axis=0))
                self._turns.append((part, turn))
        return gram

    def _turned(self, vector: Array) -> Array:
        turned = vector[self.groups.order]
        for part, turn in self._turns:
            turned[part] = turned[part] @ turn
        return turned

    def _turned_back(self, turned: Array) -> Array:
        for part, turn in self._turns:
            turned[part] = turn @ turned[part]
        vector = np.empty(len(turned))
        vector[self.groups.order] = turned
        return vector
