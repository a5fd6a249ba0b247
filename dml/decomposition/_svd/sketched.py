"""A few eigenpairs of a large, tall matrix in one pass, with most of the Gram's arithmetic left out.

    maximise trace(V' (E'E + H) V) subject to V'V = I

`E` holds the first and last rows of the standardised matrix, whose Gram is exact. `H` estimates the Gram of
the rows between them: exactly along the leading eigenvectors of `E'E`, and by a CountSketch across them (see
`sketched_gram.py`). Reports call it "sketched_covariance".

With `svd_solver="auto"` it replaces the covariance method on dense data with at least 512 columns, 64 rows a
column and 16 columns a component. If the spectrum of `E'E` falls slowly, or the two ends differ, the rows
between get the exact Gram in the same pass. If the sketch's error bound misses the tolerance, the exact route
follows, with passes of its own. Memory is `O(n_features**2)`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dml.decomposition._svd.exact import exact_spectrum, solve_cross_product
from dml.decomposition._svd.sketched_gram import SketchedGram, sketch_errors, width_for
from dml.decomposition._svd.target import Solved, SpectrumTarget
from dml.engine.budget import local_threads
from dml.engine.log import log_rejected, log_taken
from dml.engine.solver import Solver
from dml.engine.tasks.blas import blas_shared_by
from dml.numerics.arrays import FLOAT32
from dml.numerics.spectra import leading_eigenpairs
from dml.numerics.summaries import Gram
from dml.reductions.scatter import Summed
from dml.solvers.precision import CrossProduct, Precision
from dml.solvers.sides import FeatureSide, GramSide

# With fewer columns, the exact Gram costs little beside reading the data.
_FEWEST_COLUMNS = 512
# Each end needs several rows a column for its leading subspace to be near that of all the rows.
_END_ROWS_PER_COLUMN = 8
# The sketch costs four multiplications a cell for each direction, and the Gram one for each column.
_COLUMNS_PER_DIRECTION = 8


def end_windows(
    side: GramSide, target: SpectrumTarget, however_narrow: bool = False
) -> tuple[range, range] | None:
    """The first and last rows, in whole tiles, if the shape leaves enough to gain."""
    rows, columns = side.matrix.shape
    dense = side.matrix.form.density is None
    if (
        side.axis != 0
        or not dense
        or target.share is not None
        or columns < max(0 if however_narrow else _FEWEST_COLUMNS, 16 * target.count)
    ):
        return None
    source = side.matrix.source
    if rows < 8 * _END_ROWS_PER_COLUMN * columns:
        return None
    edges, least = source.in_panels(0).edges[0], _END_ROWS_PER_COLUMN * columns
    head, tail = int(edges[np.searchsorted(edges, least)]), int(edges[edges <= rows - least][-1])
    return (range(head), range(tail, rows)) if tail - head >= 0.75 * rows else None


def sketched_spectrum(
    side: FeatureSide, target: SpectrumTarget, ends: tuple[range, range], precisions: Sequence[Precision]
) -> Solver[Solved]:
    precision = precisions[0]
    scatter = side.reduction(Gram(), precision.dtype)
    head, tail = yield [precision.request(side, window) for window in ends]
    between = range(ends[0].stop, ends[1].start)
    parts = [part for part in (head, tail) if part is not None]
    sketch = None
    if len(parts) == 2:
        parts = [scatter.merge(head, tail)]
        # BLAS's threads gain little at this size, and would go on spinning beside the next pass's tasks.
        with blas_shared_by(local_threads()):
            sketch = _choose_sketch(side, target, head, tail, CrossProduct.of(side, parts[0], precision))
    del head, tail
    held = Gram().nbytes(side.size)
    (middle,) = yield [side.request(sketch or Gram(), precision.dtype, between, held)]
    if sketch is not None and middle is not None:
        solved = _solve_sketch(side, target, sketch, parts[0], middle, precision)
    else:
        parts += [] if middle is None else [middle]
        whole = scatter.merge(*parts) if len(parts) == 2 else next(iter(parts), None)
        solved = solve_cross_product(side, target, CrossProduct.of(side, whole, precision))
        precisions = precisions[1:]
    if target.accepts(solved) or not precisions:
        return solved
    return (yield from exact_spectrum(side, target, precisions))


def _choose_sketch(
    side: GramSide, target: SpectrumTarget, head: Summed, tail: Summed, ends: CrossProduct
) -> SketchedGram | None:
    gram, moments = ends.values, ends.moments
    widest = min(side.size // _COLUMNS_PER_DIRECTION, 4 * target.count + 48)
    # float32 is twice as fast, and any basis is valid: a poor one only shows in the errors.
    size = max(np.trace(gram), np.finfo(float).tiny)
    values, vectors = leading_eigenpairs((gram / size).astype(FLOAT32), widest + 1)
    values = values.astype(float) * size
    tail_squares = max(float(np.vdot(gram, gram) - values @ values), 0.0)
    width = width_for(
        values, tail_squares, target.count, int(moments.weight**2 / moments.squared_weight), target.tol
    )
    if width is None:
        log_rejected("The SVD", "sketched_covariance", f"tol={target.tol:g} needs over {widest} directions")
        return None
    vectors = side.adjust(vectors[:, :width], moments)
    # Sorted rows show as ends that differ in their means or variances. The rows between would differ too.
    leading = vectors[:, : target.count]
    first, last = (
        np.einsum("ji,ji->i", leading, end.total @ leading) / end.moments.weight for end in (head, tail)
    )
    apart = np.square(np.nan_to_num(head.moments.mean - tail.moments.mean) @ leading)
    if not (np.abs(first - last) + 4 * apart < 0.15 * (first + last)).all():
        reason = "the first and last rows differ in mean or variance along a component"
        log_rejected("The SVD", "sketched_covariance", reason)
        return None
    log_taken("The SVD", "sketched_covariance", f"{width} of {side.size:,} directions should meet tol")
    return SketchedGram((vectors / np.linalg.norm(vectors, axis=0)).astype(ends.precision.dtype), target.seed)


def _solve_sketch(
    side: FeatureSide,
    target: SpectrumTarget,
    sketch: SketchedGram,
    ends: Summed,
    middle: Summed,
    precision: Precision,
) -> Solved:
    moments, row = ends.moments.merged(middle.moments)
    product = CrossProduct.of(side, Summed(moments, Gram().add_row(ends.total, row)), precision)
    estimate, basis, across = sketch.gram(middle.total, side.standardising.multipliers(moments))
    estimate += product.values
    solved = solve_cross_product(side, target, replace(product, values=estimate), basis)
    values, vectors, errors, _ = solved.spectrum
    spectrum = solved.spectrum._replace(errors=errors + sketch_errors(values, vectors, across))
    return solved._replace(spectrum=spectrum, solver="sketched_covariance")
