"""A few eigenpairs by block Krylov: one pass a step, until the error bounds meet the tolerance."""

import numpy as np

from dml.engine.solver import Request, Solver, ask
from dml.numerics.arrays import FLOAT32, FLOAT64, Array
from dml.numerics.krylov import PROBES, BlockKrylov
from dml.numerics.spectra import Spectrum, leading_eigenpairs
from dml.numerics.summaries import GramTimes, Stack
from dml.reductions.moments import ColumnMoments, Moments
from dml.solvers.sides import Side
from dml.solvers.spectrum_goal import Goal, Solved

MOST_STEPS = 150
_PILOT_CELLS, _PILOT_LINES = 16_000_000, 1024
# Beside the basis: the block, its product, the remainder and their temporaries.
_SPARE_BLOCKS = 5


def block_width(side: Side, count: int) -> int:
    width = 16 * -(-(count + max(count * 3 // 5, 12) + PROBES) // 16)
    return width if side.size >= 3 * width else side.size


def step_request(side: Side, vectors: Array, depth: int) -> Request:
    return side.request(
        GramTimes(vectors), vectors.dtype, held_bytes=8 * vectors.size * (depth + _SPARE_BLOCKS)
    )


def pilot_lines(side: Side, width: int) -> range:
    """The first rows (or columns), if their PCA is a start worth their reading; otherwise none."""
    source = side.matrix.source
    length = side.matrix.shape[side.axis]
    lines = min(_PILOT_LINES, _PILOT_CELLS // side.size, 16 * width, length // 4)
    first_tile = 0 if source.in_memory else np.diff(source.edges[side.axis]).max() / source.shape[side.axis]
    return range(lines if lines >= 2 * width and width < side.size and first_tile <= 0.25 else 0)


def krylov_spectrum(
    side: Side, goal: Goal, depth: int, pilot: range | None, most_steps: int
) -> Solver[Solved]:
    """Returns after `most_steps` even if the tolerance is not met; the errors then say so."""
    count = min(goal.count, side.size)
    width = block_width(side, count)
    dtype = side.product_dtype(4 * width)
    moments: Moments | None = None
    if side.needs_moments:
        moments = yield from ask(side.matrix, ColumnMoments(side.sample, side.standardising.allow_missing))
    guess = None if pilot is None else (yield from _pilot_vectors(side, pilot, width, dtype, moments))
    krylov = BlockKrylov(count, side.size, width, depth, guess, goal.seed)
    del guess
    near_rounding = 0
    for step in range(most_steps):
        vectors = side.adjust(krylov.block, moments)
        request = step_request(side, np.ascontiguousarray(vectors, _holding(vectors, dtype)), depth)
        summed = side.answered((yield [request])[0])
        krylov.absorb(side.adjust(side.total(summed, GramTimes(vectors)).T, moments))
        moments = summed.moments
        del request, summed, vectors
        values = krylov.values
        rounding = np.finfo(dtype).eps * (32 * values + 2 * values[0])
        unexplained = max(side.standardising.squares(moments).sum() - values.sum(), 0) + rounding.sum()
        errors = np.minimum(krylov.errors, unexplained) + rounding
        spectrum = goal.wanted(Spectrum(values, np.empty((0, count)), errors), moments, side.standardising)
        near_rounding += spectrum.relative_error(goal.tol) <= goal.tol
        if spectrum.relative_error() <= goal.tol or near_rounding == 2 or step == most_steps - 1:
            break
        lost = (rounding > 0.5 * goal.tol * values)[: len(spectrum.values)] & (spectrum.errors > 0)
        if dtype == FLOAT32 and lost.any():
            dtype, guess = FLOAT64, krylov.vectors(width)
            del krylov
            krylov = BlockKrylov(count, side.size, width, depth, guess, goal.seed + 1)
    return Solved(
        spectrum._replace(vectors=krylov.vectors(len(spectrum.values))), moments, "randomized", dtype
    )


def _holding(vectors: Array, dtype: np.dtype) -> np.dtype:
    """float64 where the columns' scales would take the vectors out of float32's range."""
    return dtype if 1e-12 < np.abs(vectors).max() < 1e12 else FLOAT64


def _pilot_vectors(
    side: Side, lines: range, width: int, dtype: np.dtype, moments: Moments | None
) -> Solver[Array | None]:
    (summed,) = yield [side.request(Stack(len(lines)), dtype, lines)]
    if summed is None:
        return None
    rows = side.total(summed, Stack(len(lines)))
    rows = side.adjust(rows.T, moments).T
    # Scaled so that the products cannot overflow.
    rows = np.divide(rows, max(rows.max(), -rows.min(), 1e-30), dtype=rows.dtype)
    values, left = leading_eigenpairs(rows @ rows.T, min(width, len(rows)))
    return (left[:, values > np.finfo(rows.dtype).eps * values[0]].T @ rows).T.astype(FLOAT64)
