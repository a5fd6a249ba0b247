"""Kernel PCA (Schölkopf, Smola and Müller, 1998): exact, or within the span of landmarks.

    maximise sum_i w_i |V' (f(x_i) - mean)|**2 subject to V'V = I

`f` maps a row to the kernel's feature space, `w` holds the rows' weights, and `V` has a column for each axis.
If every row is a landmark, the answer comes from the centred kernel matrix, after the one pass that gathers
the rows. Otherwise `f` is the Nystrom map of `m` landmarks, and a second pass sums the `m x m` scatter of all
the rows' features. Either way memory is quadratic in the landmarks.

More landmarks can only raise the eigenvalues, so `grown_axes` doubles them until the eigenvalues settle. A
pass between steps finds the rows with large scores, which shape the axes most, to draw them more often.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dml._kernels.growth import Growth, error_left
from dml._kernels.kernel_axes import KernelAxes, greatest_eigenpairs, kernel_axes
from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmark_basis import LandmarkBasis
from dml._kernels.landmarks import Landmarks, count_rows, draw_rows
from dml._kernels.priorities import FindPriorities
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values
from dml.numerics.distances import squared_lengths
from dml.numerics.spectra import component_signs
from dml.numerics.summaries import Gram
from dml.reductions.scatter import Scatter
from dml.storage.block import Block

# Directions may be left out whose variance is below this share of the first one that is not wanted.
_NEGLIGIBLE = 1e-4
# Float32 is tried for at most this many axes, and may move their eigenvalues by this share.
_FEW_AXES, _FLOAT32_ERROR = 20, 1e-5


def exact_axes(kernel: KernelFunction, rows: Values, count: int, weights: Array | None) -> KernelAxes:
    if kernel.worth_float32(rows) and count <= _FEW_AXES and weights is None:
        axes = kernel_axes(kernel(rows, rows, FLOAT32), count, dtype=FLOAT32)
        error = np.finfo(FLOAT32).eps * (rows.shape[0] ** 0.5 + axes.values[0])
        reason = f"rounding of {error:.2g}, against a least eigenvalue of {axes.values[-1]:.2g}"
        if error <= _FLOAT32_ERROR * axes.values[-1]:
            log_taken("KernelPCA", "float32", reason)
            return axes
        log_rejected("KernelPCA", "float32", reason)
    return kernel_axes(kernel(rows, rows), count, weights)


def landmark_axes(basis: LandmarkBasis, X: Matrix, sample: Sample, count: int) -> Solver[KernelAxes]:
    """In one pass. `vectors` has the landmarks' entries only, and the largest of those is positive."""
    values, whitening = basis.spectrum
    # Centring can take away one direction.
    unwanted = values[-count - 2] if count + 2 <= len(values) else 0.0
    for raw in basis.raw_values(X, centred=True):
        kept = np.abs(values) > raw.resolution
        route = f"raw kernel values in {raw.precision}"
        reason = f"rounding of {raw.resolution:.2g} hides {np.sum(~kept):,} of {len(kept):,} directions"
        if (kept.all() and len(values) == len(whitening)) or raw.resolution <= _NEGLIGIBLE * unwanted:
            log_taken("KernelPCA", route, reason)
            summed = yield from ask(raw.view, Scatter(Gram(), raw.precision.dtype, sample))
            values, whitening = values[kept], whitening[:, kept]
            scatter, mean = whitening.T @ (summed.total @ whitening), summed.moments.mean @ whitening
            break
        log_rejected("KernelPCA", route, reason)
    else:
        log_taken("KernelPCA", "whitened kernel values", f"{len(values):,} directions")
        summed = yield from ask(basis.features(X), Scatter(Gram(), FLOAT64, sample))
        scatter, mean = summed.total, summed.moments.mean
    squares, directions = _signed_eigenpairs(scatter, np.sign(values), count)
    noise = summed.moments.weight * np.finfo(FLOAT64).eps ** 1.5 * (mean @ mean)
    live = squares > max(1e-12 * squares[0], noise)
    squares, directions = zero_padded(squares * live, count), zero_padded(directions * live, count)
    projection, offset = whitening @ directions, -mean @ directions
    embedding = basis.matrix() @ projection + offset
    signs = component_signs(embedding.T)
    vectors = embedding * signs / np.sqrt(np.where(squares > 0, squares, 1.0))
    return KernelAxes(squares, vectors, projection * signs, offset * signs)


def grown_axes(
    growth: Growth,
    kernel: KernelFunction,
    gather: Callable[[Array], Solver[tuple[Matrix, Landmarks]]],
    X: Matrix,
    sample: Sample,
    wanted: Callable[[int], int],
    seed: int,
) -> Solver[tuple[Landmarks, KernelAxes, float] | None]:
    """The landmarks, `wanted(n_landmarks)` axes and the error; or None, if the fit should be exact."""
    if not (counts := growth.below(present := count_rows(X, sample))):
        return None
    rows, before = np.sort(draw_rows(X.shape[0], sample, counts[0], seed)), None
    for count, following in zip(counts, [*counts[1:], 0], strict=True):
        view, landmarks = yield from gather(rows)
        axes = yield from landmark_axes(LandmarkBasis(kernel, landmarks.values), view, sample, wanted(count))
        if before is not None:
            known, values = before
            gain = np.abs(axes.values[: len(values)] - values).max() / (axes.values[0] or 1.0)
            if growth.suffices(count, error := error_left(gain, known, count, present), gain):
                return landmarks, axes, error
        before, leading = (count, axes.values), slice(_FEW_AXES)
        scores = KernelMap(
            kernel, landmarks.values, axes.projection[:, leading].copy(), axes.offset[leading], checked=False
        )
        del axes
        if following:
            request = FindPriorities(sample, following, seed + count)
            rows = (yield from ask(view.then(scores).then(_SquaredLengths()), request)).added_to(rows)
    return None


@dataclass(frozen=True)
class _SquaredLengths(Transform):
    reach = Reach.ROWS

    def apply(self, block: Block) -> Block:
        return block.holding(squared_lengths(block.values)[:, None], column_start=0)

    def form(self, form: Form) -> Form:
        return Form((form.shape[0], 1), FLOAT64)


def _signed_eigenpairs(scatter: Array, signs: Array, count: int) -> tuple[Array, Array]:
    """For the kernel `features * signs @ features.T`: its eigenvalues, and the maps to their scores."""
    if signs.min() > 0:
        return greatest_eigenpairs(scatter, count)
    values, vectors = np.linalg.eigh(scatter)
    root = vectors * np.sqrt(np.maximum(values, 0))
    squares, inner = greatest_eigenpairs((root.T * signs) @ root, count)
    return squares, signs[:, None] * (root @ inner) / np.sqrt(np.where(squares > 0, squares, 1.0))


def zero_padded(values: Array, count: int) -> Array:
    """With zeros for the axes past the kernel's rank."""
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, count - values.shape[-1])])
