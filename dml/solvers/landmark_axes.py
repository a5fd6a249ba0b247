"""Kernel principal axes of all the rows, within the span of landmarks."""

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.kernel_axes import KernelAxes, greatest_eigenpairs
from dml.numerics.spectra import component_signs
from dml.numerics.summaries import Gram
from dml.reductions.scatter import Scatter
from dml.solvers.landmark_basis import LandmarkBasis

# Directions may be left out whose variance is below this share of the first one that is not wanted.
_NEGLIGIBLE = 1e-4


def landmark_axes(basis: LandmarkBasis, X: Matrix, sample: Sample, count: int) -> Solver[KernelAxes]:
    """In one pass. `vectors` has the landmarks' entries only, and the largest of those is positive."""
    values, whitening = basis.spectrum
    # Centring can take away one direction.
    unwanted = values[-count - 2] if count + 2 <= len(values) else 0.0
    for raw in basis.raw_values(X, centred=True):
        kept = values > raw.resolution
        if (kept.all() and len(values) == len(whitening)) or raw.resolution <= _NEGLIGIBLE * unwanted:
            summed = yield from ask(raw.view, Scatter(Gram(), raw.precision.dtype, sample))
            whitening = whitening[:, kept]
            scatter, mean = whitening.T @ (summed.total @ whitening), summed.moments.mean @ whitening
            break
    else:
        summed = yield from ask(basis.features(X), Scatter(Gram(), FLOAT64, sample))
        scatter, mean = summed.total, summed.moments.mean
    squares, directions = greatest_eigenpairs(scatter, count)
    noise = summed.moments.weight * np.finfo(FLOAT64).eps ** 1.5 * (mean @ mean)
    live = squares > max(1e-12 * squares[0], noise)
    squares, directions = _widened(squares * live, count), _widened(directions * live, count)
    projection, offset = whitening @ directions, -mean @ directions
    embedding = basis.matrix() @ projection + offset
    signs = component_signs(embedding.T)
    vectors = embedding * signs / np.sqrt(np.where(squares > 0, squares, 1.0))
    return KernelAxes(squares, vectors, projection * signs, offset * signs)


def _widened(values: Array, count: int) -> Array:
    """With zeros for the axes past the kernel's rank."""
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, count - values.shape[-1])])
