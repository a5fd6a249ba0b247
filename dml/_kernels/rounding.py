"""Refuse a polynomial kernel whose rounding would hide terms that count.

Its values grow as `|x|**(2 * degree)`, while the eigenvalues that carry the curvature of a column grow only
as that power of the column's deviation. So a large mean, a large column or one far row can put them below
the rounding of the values, where no float64 coefficients can express them. Other kernels are bounded.
"""

import numpy as np
import scipy.sparse

from dml._kernels.kernel_functions import KernelFunction
from dml.numerics.arrays import EPS64, FLOAT64, Array, Values, as_dense
from dml.numerics.distances import squared_lengths

# Rounding may be this share of what counts. Results then err by about a quarter of that.
_TOLERANCE = 1e-2


class RoundingError(ValueError):
    """Its argument is the place to blame."""

    def __str__(self) -> str:
        return (
            f"The polynomial kernel's values are so large, most of all from {self.args[0]}, that their "
            "rounding would spoil the result. Centre and scale the columns, as StandardScaler does, and clip "
            "far outliers"
        )


def require_resolved(kernel: KernelFunction, rows: Values, floor: float, roundings: float = 8) -> None:
    """Raise if `roundings` of the kernel among `rows` hide an eigenvalue above `floor * len(rows)`."""
    if not kernel.polynomial:
        return
    noise = roundings * EPS64 * _own_values(kernel, rows).mean() / _TOLERANCE
    if noise > floor and noise > floor + _least_term(kernel, rows):
        raise RoundingError(f"column {np.argmax(as_dense(abs(rows).max(axis=0))):,}")


def require_resolved_features(kernel: KernelFunction, rows: Values) -> None:
    """With no penalty to say what counts, the usual row and the columns' curvature must show."""
    if kernel.polynomial:
        options = dict(kernel.options)
        curvature = (options["gamma"] * _moments(rows)[1].sum()) ** options["degree"]
        require_resolved(kernel, rows, min(curvature, np.median(_own_values(kernel, rows))))


def _own_values(kernel: KernelFunction, rows: Values) -> Array:
    options = dict(kernel.options)
    with np.errstate(over="ignore"):
        return (options["gamma"] * squared_lengths(rows) + options["coef0"]) ** options["degree"]


def _least_term(kernel: KernelFunction, rows: Values) -> float:
    """About the least eigenvalue that is not zero, for each row, if no columns are nearly collinear."""
    options, (means, variances) = dict(kernel.options), _moments(rows)
    varied = variances > 0
    if not varied.any() or not options["gamma"]:
        return np.inf
    least = options["gamma"] * variances[varied].min()
    if constant := options["coef0"] + options["gamma"] * np.square(means[~varied]).sum():
        # Far from the origin, the constant term is nearly a multiple of the mean's direction.
        least = min(least, constant / (1 + (means[varied] ** 2 / variances[varied]).sum()))
    with np.errstate(over="ignore"):
        return float(least ** options["degree"])


def _moments(rows: Values) -> tuple[Array, Array]:
    """The means and variances of the columns. A constant column has a variance of exactly zero."""
    rows = rows.astype(FLOAT64, copy=False)
    means, varied = np.ravel(rows.mean(axis=0)), np.ravel(as_dense(rows.max(axis=0) - rows.min(axis=0))) > 0
    if not scipy.sparse.issparse(rows):
        return means, rows.var(axis=0) * varied
    return means, np.maximum(np.ravel(rows.multiply(rows).mean(axis=0)) - means**2, EPS64 * means**2) * varied
