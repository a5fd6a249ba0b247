"""Classical scaling (Torgerson, 1952): the principal axes of a table of distances."""

import numpy as np

from dml._kernels.kernel_axes import KernelAxes, kernel_axes
from dml.numerics.arrays import Array


def classical_scaling(distances: Array, count: int, weights: Array) -> KernelAxes:
    """A row whose squared distances to the table's rows are `s` lies at `s @ projection + offset`."""
    kernel = np.square(distances, dtype=float)
    kernel *= -0.5
    axes = kernel_axes(kernel, count, None if (weights == 1).all() else weights)
    return axes._replace(projection=-0.5 * axes.projection)
