"""Solve one least-squares problem for many ridge penalties, in memory.

    (A'A + penalty * I) x = right

`A` is `X` on tall data and `X'` on wide data. `GramSystem` works from `A'A`, by Cholesky. `FactorSystem`
works from a QR factor of `A`, and serves when the Gram is too ill-conditioned. Each solution comes with an
estimate of the condition, from which the caller decides whether another pass in finer arithmetic is needed.
"""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg import lapack

from dml.linear_model._shared.stored_precision import RESOLVED, Noise
from dml.numerics.arrays import EPS64, Array
from dml.numerics.definite import cholesky, magnification, solve_factored

# A tridiagonal form mixes the columns' units, so it serves only while the plain condition is below this.
_TRIDIAGONAL_CONDITION = 1e7
# The share of a solution's length, on unit-length columns, that a Krylov space may miss.
_KRYLOV_ERROR = 1e-10
# The Krylov space may take one step for this many columns, which keeps it cheaper than a tridiagonal form. It
# is not tried if that allows fewer than `_FEWEST_STEPS`, which seldom converge.
_COLUMNS_PER_STEP, _FEWEST_STEPS = 16, 12


class RidgeSolution(NamedTuple):
    # One column for each right-hand side.
    values: Array
    # As `magnification` defines it; infinite if the system could not be solved.
    condition: float


class RidgeSystem(ABC):
    """`(A'A + penalty * I) x = right`. With no penalty, the solution of least norm."""

    @abstractmethod
    def solve(self, penalty: float) -> RidgeSolution: ...

    @abstractmethod
    def spectrum(self) -> tuple[int, Array]:
        """The rank and the singular values of `A`, after a solution with no penalty."""

    def solve_all(self, penalties: Array) -> RidgeSolution:
        """From `penalties` of shape (n_models, n_right), values of shape (size, n_models, n_right)."""
        found, condition = None, 0.0
        for penalty in np.unique(penalties).tolist():
            solution, (models, columns) = self.solve(penalty), np.nonzero(penalties == penalty)
            found = np.zeros((len(solution.values), *penalties.shape)) if found is None else found
            found[:, models, columns], condition = (
                solution.values[:, columns],
                max(condition, solution.condition),
            )
        assert found is not None
        return RidgeSolution(found, condition)


class GramSystem(RidgeSystem):
    """Cholesky for one penalty. Further ones cost `O(size**2)` each, or less.

    They share a Krylov space of that factor while it stays small, and otherwise a tridiagonal form.
    """

    def __init__(
        self,
        gram: Array,
        right: Array,
        sum_of_squares: Array,
        good_condition: float,
        filled: Array | None = None,
    ) -> None:
        """A condition below `good_condition` is not worth a closer estimate.

        `filled` is a null direction of `A`, which the caller has given a length to make `gram` definite.
        """
        self._filled = filled
        self._gram, self._right, self._squares, self._good = gram, right, sum_of_squares, good_condition
        self._conditions: dict[float, float] = {}
        self._krylov: _Krylov | None = None

    def solve(self, penalty: float) -> RidgeSolution:
        if self._krylov is not None and (values := self._krylov.solve(penalty)) is not None:
            return RidgeSolution(values, self._conditions[self._krylov.penalty])
        self._krylov = None
        if self._conditions and len(self._gram) > 2 and penalty > 0:
            form = self._tridiagonal
            least = max(form.smallest, 0.0) + penalty
            known = (condition for smaller, condition in self._conditions.items() if smaller <= penalty)
            condition = min([self._squares.max() / least, *known])
            if condition <= self._good and form.largest <= _TRIDIAGONAL_CONDITION * least:
                return RidgeSolution(form.solve(penalty), condition)
        factor = self._factor(penalty)
        if factor is None:
            return RidgeSolution(np.zeros(self._right.shape), np.inf)
        values = solve_factored(factor, self._right)
        condition = magnification(partial(solve_factored, factor), self._squares)
        steps = len(factor) // _COLUMNS_PER_STEP
        if (
            not self._conditions
            and condition <= self._good
            and values.shape[1] == 1
            and steps >= _FEWEST_STEPS
        ):
            self._krylov = _Krylov(factor, penalty, values[:, 0], np.sqrt(self._squares), steps)
        self._conditions[penalty] = condition
        return RidgeSolution(values, condition)

    def spectrum(self) -> tuple[int, Array]:
        live, filled = self._squares > 0, self._filled
        if filled is None:
            squares = np.linalg.eigvalsh(self._gram)[::-1]
            # Small values of a Gram in mixed units are lost, but its factor keeps them.
            factor = self._factor(0.0) if squares[-1] < 1e-8 * squares[0] else None
            singular = np.sqrt(np.maximum(squares, 0)) if factor is None else np.linalg.svdvals(factor * live)
            return int(live.sum()), singular
        squares = np.linalg.eigvalsh(self._gram - np.outer(self._gram @ filled, filled))[:0:-1]
        return int(live.sum()) - 1, np.append(np.sqrt(np.maximum(squares, 0)), 0.0)

    def _factor(self, penalty: float) -> Array | None:
        # A column of zeros is uncoupled from the rest, so a pivot of one gives it a coefficient of zero.
        return cholesky(self._gram, penalty + (self._squares == 0))

    @cached_property
    def _tridiagonal(self) -> "_Tridiagonal":
        return _Tridiagonal(self._gram, self._right)


class _Krylov:
    """From the solution `x` for one penalty, that for a penalty larger by `d` is `inv(I + d M) @ x`.

    `M` is the inverse that `factor` stands for. One Krylov space of it serves every `d`, and a few steps are
    enough while `d` is not far above the least eigenvalue.
    """

    def __init__(self, factor: Array, penalty: float, solution: Array, lengths: Array, steps: int) -> None:
        self._factor, self.penalty, self._lengths = factor, penalty, lengths
        self._norm = scipy.linalg.norm(solution, check_finite=False)
        self._basis, self._projected = np.zeros((steps + 1, len(factor))), np.zeros((steps + 1, steps))
        self._basis[0], self._steps = solution / (self._norm or 1.0), 0

    def solve(self, penalty: float) -> Array | None:
        """Of shape (size, 1), or None if the space cannot give it accurately."""
        shift = penalty - self.penalty
        while shift >= 0:
            if steps := self._steps:
                shifted = shift * self._projected[: steps + 1, :steps]
                shares = np.linalg.solve(np.eye(steps) + shifted[:-1], np.eye(steps)[0])
                values = shares @ self._basis[:steps]
                # No eigenvalue of `I + d M` is below one, so the residual bounds the error.
                error = abs(shifted[-1, -1] * shares[-1]) + steps * EPS64 * np.abs(shifted).max(initial=1.0)
                if error <= _KRYLOV_ERROR * np.linalg.norm(self._lengths / self._lengths.max() * values):
                    return self._norm * values[:, None]
            if not self._grow():
                break
        return None

    def _grow(self) -> bool:
        step = self._steps
        if step == self._projected.shape[1] or not self._basis[step].any():
            return False
        basis = self._basis[: step + 1]
        vector = solve_factored(self._factor, basis[-1][:, None])[:, 0]
        for _ in range(2):
            along = basis @ vector
            vector -= along @ basis
            self._projected[: step + 1, step] += along
        self._projected[step + 1, step] = length = scipy.linalg.norm(vector, check_finite=False)
        self._basis[step + 1], self._steps = vector / (length or 1.0), step + 1
        return True


class _Tridiagonal:
    """`gram = Q T Q'`, which takes less than half the time of an eigendecomposition."""

    def __init__(self, gram: Array, right: Array) -> None:
        space = int(lapack.dsytrd_lwork(len(gram), lower=True)[0])
        packed, self._diagonal, self._off_diagonal, self._scales, _ = lapack.dsytrd(
            gram.T, lower=True, lwork=space
        )
        self._reflectors = np.asfortranarray(packed[1:, :-1])
        self._right = self._rotated("T", right)
        self.largest = float(self._diagonal.max() + 2 * np.abs(self._off_diagonal).max())
        unit = self.largest or 1.0
        self.smallest = unit * float(
            scipy.linalg.eigvalsh_tridiagonal(
                self._diagonal / unit, self._off_diagonal / unit, select="i", select_range=(0, 0)
            )[0]
        )

    def solve(self, penalty: float) -> Array:
        return self._rotated("N", lapack.dptsv(self._diagonal + penalty, self._off_diagonal, self._right)[2])

    def _rotated(self, transpose: str, vectors: Array) -> Array:
        width = vectors.shape[1]
        # The least workspace selects the unblocked routine, which is far quicker for a few columns.
        space = width if width < 8 else 64 * (width + 65)
        rest = lapack.dormqr("L", transpose, self._reflectors, self._scales, vectors[1:], space)[0]
        return np.concatenate([vectors[:1], rest])


class FactorSystem(RidgeSystem):
    """From the factor R of `[A b] = QR`, for `right = A'b`. The condition is never squared."""

    def __init__(self, factor: Array, size: int, noise: Noise) -> None:
        self._factor = np.pad(factor, ((0, factor.shape[1] - len(factor)), (0, 0)))
        self._size, self._noise = size, noise
        self._triangle, self._targets = self._factor[:size, :size], self._factor[:, size:]
        self._lengths = np.linalg.norm(self._triangle, axis=0)

    def solve(self, penalty: float) -> RidgeSolution:
        if penalty == 0:
            return self._least_norm[0]
        size, width = self._size, len(self._factor)
        below = np.sqrt(penalty) * np.eye(size, width)
        factor = lapack.dtpqrt(size, min(32, width), self._factor, below)[0]
        triangle = np.asfortranarray(factor[:size, :size])
        condition = magnification(partial(solve_factored, triangle), self._lengths**2)
        return self._solution(scipy.linalg.solve_triangular(triangle, factor[:size, size:]), condition)

    def spectrum(self) -> tuple[int, Array]:
        return self._least_norm[1], np.linalg.svdvals(self._triangle)

    def _solution(self, values: Array, condition: float, dropped: float = 0.0) -> RidgeSolution:
        """The condition grows with the residual, and with the length of any direction taken to be zero."""
        residuals = np.linalg.norm(self._targets - self._factor[:, : self._size] @ values, axis=0)
        sizes = np.linalg.norm(np.vstack([values * self._lengths[:, None], self._targets]), axis=0)
        share = float((residuals / np.where(sizes > 0, sizes, 1.0)).max())
        growth = max(1.0, share * condition**0.5, dropped / (32 * EPS64))
        return RidgeSolution(values, condition * growth * growth)

    @cached_property
    def _least_norm(self) -> tuple[RidgeSolution, int]:
        """Rank is decided on unit-length columns, and the norm is least in the original units."""
        right, live = self._targets[: self._size], np.flatnonzero(self._lengths)
        if not len(live):
            return RidgeSolution(np.zeros(right.shape), 0.0), 0
        # The shortest columns come first, so that the QR factorisation below keeps each one's digits.
        live = live[np.argsort(self._lengths[live], kind="stable")]
        values, lengths = np.zeros(right.shape), self._lengths[live, None]
        left, singular, rows = np.linalg.svd(self._triangle[:, live] / lengths.T, full_matrices=False)
        arithmetic = EPS64 * max(len(live), 32) * singular[0]
        kept = singular > np.maximum(arithmetic, self._noise.at(live).along(rows))
        condition = float(singular[kept].min() ** -2)
        if kept.sum() == self._size:
            return self._solution(scipy.linalg.solve_triangular(self._triangle, right), condition), self._size
        inverse, null, dropped = rows[kept].T / singular[kept], rows[~kept].T, singular[~kept].max(initial=0)
        found = inverse @ (left[:, kept].T @ right) / lengths
        # Rounding must not draw a column of tiny units into a dependency that it has no part in.
        stray = np.minimum(max(arithmetic, dropped) * np.linalg.norm(inverse, axis=1), RESOLVED)
        null[np.linalg.norm(null, axis=1) < stray] = 0.0
        basis = scipy.linalg.qr(null / lengths, mode="economic", pivoting=True)[0]
        values[live] = found - basis @ (basis.T @ found)
        return self._solution(values, condition, dropped), int(kept.sum())
