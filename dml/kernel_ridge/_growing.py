"""Add landmarks to kernel ridge regression until more would not raise its R².

Each step adds rows drawn by their squared residuals, so a rare cluster that the model misses is found. More
landmarks always lower the residuals, if only by fitting noise. So each step also fits two random halves of
the rows, whose cross-products add up to that of the whole. With `d` the change that the new landmarks make to
a half's prediction, and `r` a row's earlier residual under the half that it is not in,

    gain = sum_i w_i (2 r_i d_other(x_i) - d_own(x_i) d_other(x_i))

is the fall in squared bias: the noise of one half is independent of the other's, and averages out.

The error is that gain, with two standard errors added, times the like gains that may still come: one for each
doubling up to all the rows, and no fewer than if every landmark gained as much up to the largest exact fit.
A step takes three passes: to gather the landmarks, to fit and to measure.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dml._kernels.growth import TOLERANCE, Growth
from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml._kernels.landmarks import Landmarks, count_rows, draw_rows
from dml._kernels.priorities import FindPriorities
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver, together
from dml.engine.view import Form, Reach, Transform
from dml.kernel_ridge._systems import on_landmarks
from dml.numerics.arrays import EPS64, FLOAT64, Array
from dml.numerics.hashing import random_uniform
from dml.reductions.moments import ColumnMoments, Moments
from dml.storage.block import Block

# Kernel matrices that a step holds at once.
MATRICES = 12
# A close fit goes on until its error is also this share of its residuals.
_OF_RESIDUALS = 0.05
# A gain is itself a matter of chance, so no estimate claims less than this.
_UNRESOLVED = 1e-5


def grown_fit(
    growth: Growth,
    kernel: KernelFunction,
    gather: Callable[[Array], Solver[tuple[Matrix, Landmarks]]],
    X: Matrix,
    y: Array,
    sample: Sample,
    alphas: Array,
    seed: int,
) -> Solver[tuple[Landmarks, Array, float] | None]:
    """The landmarks, their coefficients and the error; or None, if the fit should be exact."""
    present = count_rows(X, sample)
    if not (counts := growth.below(present)):
        return None
    whole = _Halved(sample, seed)
    rows = np.sort(draw_rows(X.shape[0], sample, counts[0], seed))
    before, earlier = rows[:0], np.empty((0, 2 * len(alphas)))
    scales = np.ptp(y[rows].reshape(len(rows), -1).astype(FLOAT64), axis=0)
    for count, following in zip(counts, [*counts[1:], 0], strict=True):
        view, landmarks = yield from gather(rows)
        basis = LandmarkBasis(kernel, landmarks.values)
        # With half the penalty, half the rows shrink a model as much.
        fits = [(whole, alphas), *((half, alphas / 2) for half in whole.parts())]
        coef, *halves = (
            found for found, _ in (yield from together(on_landmarks(basis, view, y, *fit) for fit in fits))
        )
        del basis
        coarse = np.zeros((count, 2 * len(alphas)))
        coarse[np.searchsorted(rows, before)] = earlier
        view = view.then(KernelMap(kernel, landmarks.values, np.hstack([*halves, coarse]), checked=False))
        view = view.then(_Gains(y, whole, np.where(scales > 0, scales, 1.0)))
        moments, priorities = yield [
            Request(view, ColumnMoments(sample)),
            Request(view, FindPriorities(sample, following, seed + count)),
        ]
        if len(before):
            gain, margin, loss = _measured(moments)
            to_come = _gains_to_come(len(before), count, present, growth.largest_exact)
            error = np.minimum((np.maximum(gain, 0) + margin) * to_come, loss) + _UNRESOLVED
            settled = (error <= np.clip(_OF_RESIDUALS * loss, 2 * _UNRESOLVED, TOLERANCE)).all()
            if growth.suffices(count, error.max(), (gain - margin).max(), settled):
                return landmarks, coef, float(error.max())
        before, earlier, rows = rows, np.hstack(halves), priorities.added_to(rows)
    return None


def _gains_to_come(before: int, count: int, rows: int, largest_exact: int) -> float:
    doublings, step = np.log(rows / count) / np.log(count / before), count - before
    return max(doublings, (min(rows, largest_exact) - count) / step, min(2, (rows - count) / step))


def _measured(moments: Moments) -> tuple[Array, Array, Array]:
    """The gain, two standard errors of it, and the held-out loss, as shares of each target's variance."""
    means = moments.mean[:-1].reshape(4, -1)
    variances = moments.squares[:-1].reshape(4, -1) / moments.weight
    target_squares, _, _, gain_squares = variances + means**2
    # A constant target has no variance to explain, so its own size stands in.
    varies = variances[0] > EPS64**1.5 * target_squares
    total = np.where(varies, variances[0], target_squares + np.finfo(float).tiny)
    return means[1] / total, 2 * np.sqrt(gain_squares / moments.weight) / total, means[2] / total


@dataclass(frozen=True, eq=False)
class _Halved(Sample):
    """`sample`, whose parts are two random halves; or with a `half`, one of those."""

    sample: Sample
    seed: int
    half: bool | None = None

    def in_second(self, rows: slice) -> Array:
        return random_uniform(self.seed - 1, np.arange(rows.start, rows.stop)) < 0.5

    def weights(self, rows: slice) -> Array | None:
        weights = self.sample.weights(rows)
        if self.half is None:
            return weights
        return (self.in_second(rows) == self.half) * (1.0 if weights is None else weights)

    def parts(self) -> tuple[Sample, ...]:
        halves = (False, True) if self.half is None else (self.half,)
        return tuple(_Halved(self.sample, self.seed, half) for half in halves)


@dataclass(frozen=True, eq=False)
class _Gains(Transform):
    """From the two halves' predictions, now and at the last step.

    For each target it gives `y`, the row's gain, its held-out loss, and the gain times its weight's root.
    The last column sums the losses. Targets are in units of `scales`, lest their fourth powers overflow.
    """

    y: Array
    halved: _Halved
    scales: Array

    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        y = self.y[block.rows].reshape(block.shape[0], -1) / self.scales
        now, earlier = block.values.reshape(len(y), 2, 2, -1).swapaxes(0, 1) / self.scales
        weights = self.halved.weights(block.rows)
        other = np.arange(len(y)), 1 - self.halved.in_second(block.rows)
        changes = now - earlier
        gain = 2 * (y - earlier[other]) * changes[other] - changes[:, 0] * changes[:, 1]
        loss, roots = np.square(y - now[other]), 1.0 if weights is None else np.sqrt(weights)[:, None]
        return block.holding(np.column_stack([y, gain, loss, gain * roots, loss.sum(axis=1)]), 0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], form.shape[1] + 1), FLOAT64)
