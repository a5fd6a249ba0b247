"""Classical scaling (Torgerson, 1952): the principal axes of a table of distances.

    minimise over Y:  |B - Y Y'|**2,    B = -H (D * D) H / 2

`D` holds the distances among `m` landmarks, `H` centres rows and columns, `Y` has a row of coordinates for
each landmark, and the norm is Frobenius's. `Y` is the leading eigenvectors of `B`, scaled by the roots of
their eigenvalues. `ClassicalMDS` uses it for distances that are not Euclidean, `Isomap` for path lengths, and
`MDS` for its default start. It reads no data and holds `O(m**2)` memory.
"""

import numpy as np

from dml._kernels.kernel_axes import KernelAxes, kernel_axes
from dml.numerics.arrays import Array


def classical_scaling(distances: Array, count: int, weights: Array) -> KernelAxes:
    """A row whose squared distances to the table's rows are `s` lies at `s @ projection + offset`."""
    kernel = np.square(distances, dtype=float)
    kernel *= -0.5
    axes = kernel_axes(kernel, count, None if (weights == 1).all() else weights)
    return axes._replace(projection=-0.5 * axes.projection)
