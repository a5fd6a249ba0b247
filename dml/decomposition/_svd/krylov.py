"""A few leading eigenpairs by block Krylov iteration, which users know as the "randomized" solver.

    maximise trace(V' G V) subject to V'V = I and V in span(B, G B, G**2 B, ...)

`G` is the cross-product of the standardised matrix, of order `m`, and is never formed. `B` is a starting
block of `w` columns, somewhat more than the number of components. It is random or, if memory allows, comes
mostly from a pilot: the PCA of the first rows. This is randomized block Lanczos (Musco and Musco, 2015),
with restarts; `numerics/krylov.py` has the in-memory part and the error bounds.

`plan.py` chooses it when `G` is too large to hold or to be worth forming. Each product with `G` is one pass,
and it stops when the error bounds meet the tolerance. Memory is `O(m * w * depth)`. If float32 rounding would
hide a wanted eigenvalue, it restarts in float64 from the vectors found so far.
"""

from dataclasses import dataclass, replace

import numpy as np

from dml.decomposition._svd.sketched_gram import SketchedGram
from dml.decomposition._svd.target import Solved, SpectrumTarget
from dml.engine.collect import Collect
from dml.engine.log import log_rejected
from dml.engine.solver import Request, Solver, ask
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values
from dml.numerics.krylov import PROBES, BlockKrylov, width_for_one_step
from dml.numerics.spectra import Spectrum, leading_eigenpairs
from dml.numerics.summaries import GramTimes, KeptRows
from dml.reductions.moments import ColumnMoments, Moments
from dml.solvers.sides import GramSide
from dml.storage.block import Block
from dml.storage.workspace import Workspace

MOST_STEPS = 150
# The pilot is held and decomposed in memory, so it must stay much cheaper than a pass.
_PILOT_CELLS, _PILOT_LINES = 16_000_000, 1024
# Beside the basis: the block, its product, the remainder and their temporaries.
_SPARE_BLOCKS = 5
# The rows of the sketch that sharpens the error bounds.
_BUCKETS = 256


def block_width(side: GramSide, count: int) -> int:
    """Spare columns speed up convergence. A cross-product under three blocks wide is taken whole."""
    width = 16 * -(-(count + max(count * 3 // 5, 12) + PROBES) // 16)
    return width if side.size >= 3 * width else side.size


@dataclass(frozen=True)
class KrylovOptions:
    """What the memory limit leaves room for. Each saves passes."""

    # The blocks that the basis holds before a restart.
    depth: int = 2
    # The rows (or columns) whose own PCA is the first block.
    pilot: range = range(0)
    # Whether the first pass also sketches the rows, for sharper error bounds.
    sketch: bool = False
    # How far the block may grow, if the pilot shows that one pass would then be enough.
    widest: int = 0


def step_request(
    side: GramSide, vectors: Array, options: KrylovOptions, first: bool, seed: int = 0
) -> Request:
    buckets = _BUCKETS * options.sketch
    summary = SketchedGram(vectors, seed, buckets) if first and options.sketch else GramTimes(vectors)
    held = len(vectors) * (
        8 * vectors.shape[1] * (options.depth + _SPARE_BLOCKS) + vectors.itemsize * buckets
    )
    # The projected problems, and the search for a bound on missed eigenvalues.
    projected = min((options.depth + 1) * vectors.shape[1], len(vectors))
    held += 8 * projected * (8 * projected + 200 * PROBES)
    return side.request(summary, vectors.dtype, held_bytes=held)


def pilot_lines(side: GramSide, width: int) -> range:
    """The first rows (or columns), if their PCA is a start worth their reading; otherwise none."""
    source = side.matrix.source
    length = side.matrix.shape[side.axis]
    lines = min(_PILOT_LINES, _PILOT_CELLS // side.size, 16 * width, length // 4)
    first_tile = 0 if source.in_memory else np.diff(source.edges[side.axis]).max() / source.shape[side.axis]
    return range(lines if lines >= 2 * width and width < side.size and first_tile <= 0.25 else 0)


def krylov_spectrum(
    side: GramSide, target: SpectrumTarget, options: KrylovOptions, most_steps: int
) -> Solver[Solved]:
    """Returns after `most_steps` even if the tolerance is not met; the errors then say so."""
    count = min(target.count, side.size)
    width = block_width(side, count)
    dtype = side.product_dtype(4 * width)
    moments: Moments | None = None
    if side.needs_moments:
        reduction = ColumnMoments(side.sample, side.standardising.allow_missing)
        moments = yield from ask(side.matrix, reduction, again=2)
    guess, needs_steps = None, True
    if options.pilot:
        (pilot,) = yield [pilot_request(side, options.pilot)]
        guess, needs_steps = _pilot_vectors(
            side, pilot, target, range(width, max(width, options.widest) + 1, 16), dtype, moments
        )
        width = width if guess is None else max(width, guess.shape[1] + PROBES)
        del pilot
    krylov = BlockKrylov(count, side.size, width, options.depth, guess, target.seed)
    del guess
    near_rounding, sketch = 0, None
    for step in range(most_steps):
        vectors = side.adjust(krylov.block, moments)
        vectors = np.ascontiguousarray(vectors, _safe_dtype(vectors, dtype))
        request = step_request(side, vectors, options, step == 0, target.seed)
        summed = side.answered((yield [replace(request, again=2 * (needs_steps or step > 1))])[0])
        moments = summed.moments
        if step == 0 and options.sketch:
            product, rows = SketchedGram(vectors, target.seed).product(summed.total)
            sketch = side.adjust(rows.T, moments).T
            sketch = sketch.astype(_safe_dtype(sketch, dtype), copy=False)
            del rows
        else:
            product = side.total(summed, GramTimes(vectors))
        krylov.absorb(side.adjust(product.T, moments), sketch)
        del request, summed, product, vectors
        values = krylov.values
        rounding = np.finfo(dtype).eps * (32 * values + 2 * values[0])
        unexplained = max(side.standardising.squares(moments).sum() - values.sum(), 0) + rounding.sum()
        # No eigenvalue can be short by more than the part of the trace that is still unexplained.
        errors = np.minimum(krylov.errors, unexplained + krylov.raised.sum()) + rounding
        spectrum = target.wanted(Spectrum(values, np.empty((0, count)), errors), moments, side.standardising)
        # Errors at the level of float64 rounding will not fall, so they get only one more step.
        near_rounding += spectrum.relative_error(target.tol) <= target.tol
        if spectrum.relative_error() <= target.tol or near_rounding == 2 or step == most_steps - 1:
            break
        lost = (rounding > 0.5 * target.tol * values)[: len(spectrum.values)] & (spectrum.errors > 0)
        if dtype == FLOAT32 and lost.any():
            reason = f"rounding of {rounding[0]:.2g} beside eigenvalues down to {spectrum.values[-1]:.2g}"
            log_rejected("The SVD", "block Krylov in float32", f"{reason}, against tol={target.tol:g}")
            dtype, guess = FLOAT64, krylov.vectors(width)
            del krylov
            krylov = BlockKrylov(count, side.size, width, options.depth, guess, target.seed + 1)
        elif krylov.exhausted:
            break
    assert moments is not None
    return Solved(
        spectrum._replace(vectors=krylov.vectors(len(spectrum.values))), moments, "randomized", dtype
    )


def _safe_dtype(vectors: Array, dtype: np.dtype) -> np.dtype:
    """`dtype`, or float64 if products with vectors of this size could leave float32's range."""
    return dtype if 1e-8 < max(vectors.max(), -vectors.min()) < 1e8 else FLOAT64


def pilot_request(side: GramSide, lines: range) -> Request:
    """Collected tile by tile, so that all threads share the decoding of the first panel."""
    nbytes = len(lines) * side.matrix.shape[1 - side.axis] * 8
    # Two copies of the lines, and the decomposition of their Gram.
    held = 2 * nbytes + 48 * len(lines) ** 2
    return replace(side.request(KeptRows(), FLOAT64, lines), reduction=Collect(nbytes), held_bytes=held)


def _pilot_vectors(
    side: GramSide,
    pilot: Values,
    target: SpectrumTarget,
    widths: range,
    dtype: np.dtype,
    moments: Moments | None,
) -> tuple[Array | None, bool]:
    """The pilot's leading directions, and whether several steps are likely.

    They are for the narrowest of `widths` that should converge in one step.
    """
    reduction = side.reduction(KeptRows(), dtype)
    state = reduction.fold(None, Block.of(pilot, 0, 0, Workspace()))
    if state is None:
        return None, True
    rows = side.adjust(side.total(reduction.finish(reduction.seal(state)), KeptRows()).T, moments).T
    # Scaled so that the products cannot overflow.
    rows /= max(rows.max(), -rows.min(), 1e-30)
    values, left = leading_eigenpairs((rows @ rows.T).astype(FLOAT64), len(rows))
    widths = (
        widths[: (len(rows) // 4 - widths[0]) // widths.step + 1]
        if len(rows) >= 4 * widths[0]
        else widths[:1]
    )
    enough = len(widths) > 1 and width_for_one_step(values, target.count, widths, target.tol)
    width = enough or widths[0]
    kept = np.flatnonzero(values > np.finfo(rows.dtype).eps * values[0])[: width - PROBES]
    return (left[:, kept].T.astype(rows.dtype) @ rows).T.astype(FLOAT64), not enough
