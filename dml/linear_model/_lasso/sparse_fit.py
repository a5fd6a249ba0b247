"""The lasso, the elastic net and the group lasso, from a Gram in memory.

`SparseProblem` states the objective. Block coordinate descent (`group_descent`) does most of the work. It is
slow on correlated columns, so it alternates with Newton steps on the non-zero groups. Both the tall and the
working-set routes solve their problems here; nothing in this module reads the data.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.group_descent import descend
from dml.linear_model._lasso.support import Support
from dml.numerics.arrays import Array

# Descent that has not settled after this many sweeps is helped by Newton steps. Each further wait is half as
# long, until sweeps only let in new groups.
_SWEEPS_BEFORE_NEWTON, _FEWEST_SWEEPS = 96, 2
# Each run of Newton steps may be twice as long as the last, until it has room to drop every column.
_FIRST_NEWTON_STEPS = 32
# A cold start lowers the penalty by this ratio at a time, and solves each step only roughly.
_WARM_UP_RATIO, _MOST_WARM_UP_STEPS, _WARM_UP_SWEEPS, _ROUGH_TOL = 2.0, 12, 16, 0.05
# A group whose squared lengths differ by more than this loses its short columns in a plain `eigh`.
_MIXED_UNITS = 1e4


@dataclass(frozen=True)
class DescentSettings:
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

    def __init__(self, whole: Array, target: int, groups: ColumnGroups, settings: DescentSettings) -> None:
        size = len(groups.labels)
        self.groups, self._settings = groups, settings
        self._plain_gram, self.cross = whole[:size, :size], whole[size + target, :size].copy()
        self._squares = max(float(whole[size + target, size + target]), 0.0)
        self._rotations: list[tuple[slice, Array]] = []
        # The kernel sees each group in one piece, rotated so that its columns are orthogonal.
        self._gram = np.ascontiguousarray(whole) if groups.plain else self._rotated_gram()
        self._cross = self._rotated(self.cross)

    def solve(self, l1: float, l2: float, start: Array | None = None, polish: bool = False) -> SparseFit:
        """With `polish`, a last Newton step takes the result from `tol` to rounding."""
        settings, penalties = self._settings, l1 * self.groups.weights
        coef = np.zeros(len(self.cross)) if start is None else self._rotated(start)
        sweeps = 0 if coef.any() else self._warm_up(coef, l1, l2)
        wait, steps = _SWEEPS_BEFORE_NEWTON, _FIRST_NEWTON_STEPS
        while True:
            most, wait = min(wait, settings.max_iter - sweeps), max(wait // 2, _FEWEST_SWEEPS)
            made, converged = self._descend(coef, penalties, l2, settings.tol, most)
            sweeps += made
            if sweeps >= settings.max_iter or (converged and not polish):
                return SparseFit(self._rotated_back(coef), max(sweeps, 1), converged)
            self._newton(coef, penalties, l2, steps)
            polish, steps = polish and not converged, min(2 * steps, _FIRST_NEWTON_STEPS + len(coef))

    def correlations(self, coefs: Array) -> Array:
        """`X'r` for each row of `coefs`."""
        return self.cross - coefs @ self._plain_gram

    def gaps(self, coefs: Array, l1: Array, l2: Array) -> Array:
        """The duality gap of each row of `coefs`, which bounds the objective's distance from its least."""
        correlations = self.correlations(coefs) - l2[:, None] * coefs
        dual_norm = self.groups.dual_norms(correlations, self._settings.positive).max(axis=1, initial=0.0)
        shrink = np.divide(l1, dual_norm, out=np.ones(len(l1)), where=(dual_norm > l1) & (l1 > 0))
        overlap = np.einsum("ij,ij->i", coefs, correlations)
        residual = self._squares - coefs @ self.cross - overlap
        penalty = l1 * (self.groups.lengths(coefs) @ self.groups.weights)
        return np.maximum((1 - shrink) ** 2 * residual / 2 + penalty - shrink * overlap, 0.0)

    def _descend(self, coef: Array, penalties: Array, l2: float, tol: float, most: int) -> tuple[int, bool]:
        problem = self._gram, self._cross, self._squares**0.5, coef, self.groups.starts, penalties, float(l2)
        return descend(*problem, bool(self._settings.positive), float(tol), int(most))

    def _warm_up(self, coef: Array, l1: float, l2: float) -> int:
        """Come down to `l1` in rough steps, and count the sweeps.

        From zero, a small penalty lets in nearly every correlated column, and they are slow to leave.
        """
        largest = self.groups.dual_norms(self.cross[None], self._settings.positive).max(initial=0.0)
        if l1:
            # One huge column must not keep every step above the penalties at which the others enter.
            largest = min(largest, l1 * _WARM_UP_RATIO ** (_MOST_WARM_UP_STEPS + 1))
        levels = largest / _WARM_UP_RATIO ** np.arange(1, _MOST_WARM_UP_STEPS + 1)
        most, weights = (
            min(_WARM_UP_SWEEPS, self._settings.max_iter // (4 * len(levels))),
            self.groups.weights,
        )
        levels = levels[levels > l1] if most else []
        return sum(self._descend(coef, level * weights, l2, _ROUGH_TOL, most)[0] for level in levels)

    def _newton(self, coef: Array, penalties: Array, l2: float, most: int) -> None:
        """Up to `most` steps on the groups in use. One that takes a group to zero stops there, and drops it.

        Dropping a group of several columns may raise the objective for a step, so the best point is kept.
        """
        labels, point, rise = self.groups.labels[self.groups.order], coef.copy(), 0.0
        for _ in range(most):
            lengths = np.sqrt(np.bincount(labels, point**2, len(penalties)))
            used = np.flatnonzero((lengths[labels] > 0) & (np.diag(self._gram)[: len(point)] > 0))
            if not len(used):
                return
            own, now, gram = labels[used], point[used], self._gram[np.ix_(used, used)]
            correlation = self._cross[used] - gram @ now - l2 * now
            support = Support(own, now, lengths, penalties, gram, correlation, l2)
            try:
                step, change, finished = support.step()
            except np.linalg.LinAlgError:
                return
            point[used] += step
            if (rise := rise + change) <= 0:
                coef[:], rise = point, 0.0
            if finished:
                return

    def _rotated_gram(self) -> Array:
        gram = self._plain_gram[np.ix_(self.groups.order, self.groups.order)]
        for start, stop in pairwise(self.groups.starts.tolist()):
            if stop - start > 1:
                part = slice(start, stop)
                squares, rotation = _eigenpairs(gram[part, part])
                # Directions that a group does not span, as with a full set of dummies, stay at zero.
                rotation[:, squares <= 1e-15 * len(squares) * (np.abs(np.diag(gram)[part]) @ rotation**2)] = (
                    0.0
                )
                gram[part], gram[:, part] = rotation.T @ gram[part], gram[:, part] @ rotation
                gram[part, part] = np.diag(squares * rotation.any(axis=0))
                self._rotations.append((part, rotation))
        return gram

    def _rotated(self, vector: Array) -> Array:
        rotated = vector[self.groups.order]
        for part, rotation in self._rotations:
            rotated[part] = rotated[part] @ rotation
        return rotated

    def _rotated_back(self, rotated: Array) -> Array:
        for part, rotation in self._rotations:
            rotated[part] = rotation @ rotated[part]
        vector = np.empty(len(rotated))
        vector[self.groups.order] = rotated
        return vector


def _eigenpairs(gram: Array) -> tuple[Array, Array]:
    """As `eigh`, but each column keeps its digits however short it is beside the others."""
    diagonal = np.maximum(np.diag(gram), 0.0)
    if diagonal.max() <= _MIXED_UNITS * diagonal[diagonal > 0].min(initial=np.inf):
        return np.linalg.eigh(gram)
    lengths = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    shares, vectors = np.linalg.eigh(gram / lengths / lengths[:, None])
    factor = np.sqrt(shares * (shares > 1e-15 * len(shares)))[:, None] * vectors.T * np.sqrt(diagonal)
    # Jacobi's SVD does not mind how the columns are scaled.
    singular, _, rotation, scaling, *_ = lapack.dgejsv(factor, joba=0, jobp=0)
    return (singular * scaling[0] / scaling[1]) ** 2, rotation
