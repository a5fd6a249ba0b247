"""A quadratic model of a convex function: a block-diagonal matrix, corrected by BFGS updates."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.linalg import block_diag, cho_solve

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

_SWEEPS, _ROUNDS, _DIAGONAL_ROUNDS = 12, 60, 4
# A step with an L1 penalty is finished by solving for the non-zeros: with blocks, for at most this many.
_LARGEST_SUPPORT, _MOST_HELD = 2500, 200


class Quadratic:
    """Begins with `rebase`, and then learns from each step."""

    def __init__(self, most_secants: int) -> None:
        self._most_secants = most_secants
        self._secants: list[tuple[Array, Array]] = []

    def rebase(self, blocks: Array, jitter: float, forget: bool) -> None:
        """Take over `blocks`, of shape (count, size, size): one is a full matrix, and size 1 a diagonal.

        `jitter` times the diagonal is added, to make up for rounding. With `forget`, updates are dropped.
        """
        self._blocks, self._jitter = blocks, jitter
        self.__dict__.pop("_factors", None)
        self._diagonal = np.einsum("kii->ki", blocks)
        self._diagonal[self._diagonal <= 0] = 1.0
        self._diagonal *= 1 + jitter
        self._secants = [] if forget else self._secants
        # A diagonal says little of the size of a step, so the last one rescales it.
        self._size = 1.0
        if self._secants and blocks.shape[1] == 1:
            step, change = self._secants[-1]
            self._size = change @ self._solve_blocks(change) / (step @ change)

    @cached_property
    def _factors(self) -> Array:
        while True:
            try:
                return np.linalg.cholesky(self._blocks)
            except np.linalg.LinAlgError:
                self._jitter *= 100
                if self._jitter > 1e4:
                    raise
                self._diagonal *= 1 + self._jitter

    @property
    def independence(self) -> float:
        """The least share of a variable's curvature that the variables before it do not explain."""
        return float((np.einsum("kii->ki", self._factors) ** 2 / self._diagonal).min())

    def learn(self, step: Array, change: Array) -> None:
        """Take in that `step` changed the gradient by `change`."""
        if step @ change > 0:
            self._secants = [*self._secants, (step, change)][-self._most_secants :]

    def widest_gap(self, slopes: Array) -> float:
        """How far the minimum would be if the `slopes` pointed along the flattest of the last steps."""
        diagonal = self._diagonal.ravel()
        stiffness = [moved @ change / (moved**2 @ diagonal) for moved, change in self._secants]
        return float((slopes**2 / diagonal).sum() / min(stiffness, default=1.0) / 2)

    def step(self, gradient: Array) -> Array:
        """The step to the model's minimum."""
        step, shares = -gradient, []
        for moved, change in reversed(self._secants):
            shares.append(moved @ step / (moved @ change))
            step -= shares[-1] * change
        step = self._solve_blocks(step) / self._size
        for moved, change in self._secants:
            step += (shares.pop() - change @ step / (moved @ change)) * moved
        return step

    def sparse_step(self, gradient: Array, point: Array, l1: Array) -> Array:
        """The step from `point` to the minimum of the model plus `l1 @ abs(point + step)`."""
        vectors, signs = self._corrections()
        is_diagonal, target, gained = self._blocks.shape[1] == 1, point.copy(), 0.0
        for _ in range(_DIAGONAL_ROUNDS if is_diagonal else _ROUNDS):
            moved = target - point
            slopes, along = gradient + self._size * self._times_blocks(moved), signs * (moved @ vectors)
            gain, last = _descend(self._blocks, self._size, vectors, signs, slopes, along, l1, target)
            gained += gain
            if last <= 1e-8 * gained:
                break
            if is_diagonal or np.count_nonzero(target) <= _LARGEST_SUPPORT:
                self._solve_support(target, slopes + vectors @ along, l1, vectors, signs)
        return target - point

    def _solve_support(self, target: Array, slopes: Array, l1: Array, vectors: Array, signs: Array) -> None:
        """Solve for the non-zeros with their signs fixed, since descent is slow on correlated columns."""
        support = np.flatnonzero((target != 0) | (l1 == 0))
        try:
            solve = self._solver_for(support, vectors[support], signs)
        except np.linalg.LinAlgError:
            return
        values, penalised = target[support], l1[support] > 0
        step = -solve(slopes[support] + l1[support] * np.sign(values))
        # Stop where the first value reaches zero, hold it there, and go on with the others.
        # Holding a value is a rank-one downdate of the matrix's inverse, by one row of `held`.
        most = _MOST_HELD if len(support) <= _LARGEST_SUPPORT else self._most_secants
        held = np.empty((min(len(support), most), len(support)))
        for count in range(len(held) + 1):
            crossing = np.flatnonzero(penalised & (values * (values + step) < 0))
            if not len(crossing):
                break
            shares = -values[crossing] / step[crossing]
            first, share = crossing[shares.argmin()], shares.min()
            values += share * step
            column = solve(np.eye(1, len(support), first)[0])
            column -= held[:count, first] @ held[:count]
            if count == len(held) or column[first] <= 0:
                step[:] = 0.0
                break
            held[count], values[first] = column / np.sqrt(column[first]), 0.0
            step = (1 - share) * (step - step[first] / column[first] * column)
            step[penalised & (values == 0)] = 0.0
        moved = np.zeros(len(target))
        moved[support] = values + step - target[support]
        curvature = self._size * moved @ self._times_blocks(moved) + signs @ (moved @ vectors) ** 2
        if moved @ slopes + curvature / 2 + l1 @ (np.abs(target + moved) - np.abs(target)) < 0:
            target[support] = values + step

    def _solver_for(self, support: Array, vectors: Array, signs: Array) -> Callable[[Array], Array]:
        """Multiplies by the inverse of the model's matrix on `support`, whose rows `vectors` holds."""
        if self._blocks.shape[1] == 1:
            # By Woodbury's identity, since a diagonal is used where no square would fit.
            roots = np.sqrt(self._size * self._blocks.ravel()[support])
            vectors /= roots[:, None]
            inner = np.linalg.inv(np.diag(signs) + vectors.T @ vectors)
            return lambda right: (right / roots - vectors @ (inner @ (right / roots @ vectors))) / roots
        block, place = np.divmod(support, self._blocks.shape[1])
        parts = (self._blocks[one][np.ix_(*[place[block == one]] * 2)] for one in np.unique(block))
        matrix = block_diag(*parts) + (vectors * signs) @ vectors.T
        return partial(cho_solve, (np.linalg.cholesky(matrix).T, False), check_finite=False)

    def _corrections(self) -> tuple[Array, Array]:
        """Columns `V` and signs `s` such that the updates add `V @ diag(s) @ V.T` to the blocks."""
        vectors = np.zeros((2 * len(self._secants), self._diagonal.size))
        signs = np.tile([1.0, -1.0], len(self._secants))
        for index, (moved, change) in enumerate(self._secants):
            known = vectors[: 2 * index]
            expected = self._size * self._times_blocks(moved) + (signs[: 2 * index] * (known @ moved)) @ known
            if (curvature := moved @ expected) > 0:
                vectors[2 * index] = change / np.sqrt(moved @ change)
                vectors[2 * index + 1] = expected / np.sqrt(curvature)
        return np.ascontiguousarray(vectors.T), signs

    def _times_blocks(self, vector: Array) -> Array:
        if self._blocks.shape[1] == 1:
            return self._blocks.ravel() * vector
        return (self._blocks @ vector.reshape(len(self._blocks), -1, 1)).ravel()

    def _solve_blocks(self, vector: Array) -> Array:
        if self._blocks.shape[1] == 1:
            return vector / self._blocks.ravel()
        parts = zip(self._factors, vector.reshape(len(self._blocks), -1), strict=True)
        return np.concatenate(
            [cho_solve((lower.T, False), part, check_finite=False) for lower, part in parts]
        )


@kernel
def _descend(
    blocks: Array,
    size: float,
    vectors: Array,
    signs: Array,
    slopes: Array,
    along: Array,
    l1: Array,
    point: Array,
) -> tuple[float, float]:
    """Coordinate descent, where the gradient is `slopes + vectors @ along`. The gain in all, and lately."""
    width, gained, gain = blocks.shape[1], 0.0, 0.0
    for sweep in range(_SWEEPS):
        gain, everything = 0.0, sweep % (_SWEEPS - 1) == 0
        for j in range(len(point)):
            if point[j] == 0 and l1[j] > 0 and not everything:
                continue
            block, place = j // width, j % width
            row = blocks[block, place]
            slope, curvature = slopes[j], size * row[place]
            for k in range(len(signs)):
                slope += vectors[j, k] * along[k]
                curvature += signs[k] * vectors[j, k] ** 2
            if curvature <= 0:
                continue
            free = point[j] - slope / curvature
            value = np.sign(free) * max(abs(free) - l1[j] / curvature, 0.0)
            moved = value - point[j]
            if moved != 0:
                point[j] = value
                gain += curvature * moved * moved
                own = slopes[block * width : (block + 1) * width]
                for k in range(width):
                    own[k] += size * moved * row[k]
                for k in range(len(signs)):
                    along[k] += moved * signs[k] * vectors[j, k]
        gained += gain
    return gained, gain
