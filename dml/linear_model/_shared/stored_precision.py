"""Tell a combination of columns that is only the rounding of stored values from one that is merely small.

Shares that sum to one, stored in float32, do so only to within 1e-7. Least squares in float64 would fit that
remainder with huge slopes. A stored value is uncertain in proportion to its distance from zero, so a
combination is rounding if it is no longer than those uncertainties, added in quadrature.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.engine.matrix import Matrix
from dml.numerics.arrays import EPS64, Array
from dml.transforms.checked_columns import CheckedColumns
from dml.transforms.columns import ArrangeColumns, SelectColumns
from dml.transforms.missing import FillLeftOut, FillMissing
from dml.transforms.offset import Offset
from dml.transforms.rescale import ScaleColumns

# A combination of unit-length columns that is longer than this is never rounding. That keeps a column which
# varies only in the last bits of its mean, if it is independent of the others.
RESOLVED = 1e-2


class Noise(NamedTuple):
    """The length of each column's rounding errors, as a share of its own length."""

    own: Array
    # The part that a row's values may have in common, as when all were divided by one rounded total.
    common: Array

    def at(self, columns: Array) -> "Noise":
        return Noise(self.own[columns], self.common[columns])

    def along(self, directions: Array) -> Array:
        """How long rounding can make each of these combinations of unit-length columns."""
        return np.minimum(np.sqrt(directions**2 @ self.own**2 + (directions @ self.common) ** 2), RESOLVED)

    def may_explain(self, condition: float) -> bool:
        """Whether some combination may be rounding, if the unit-length Gram has about that condition."""
        most = min(self.own.max(initial=0.0) ** 2 + self.common @ self.common, RESOLVED**2)
        return bool(most > 0.5 / max(condition, 1.0))


@dataclass(frozen=True, eq=False)
class StoredPrecision:
    # Of the coarsest type that the values have been through.
    eps: float
    # What a stored zero has become in each column: centring hides an offset, but not the rounding it caused.
    zeros: Array

    @staticmethod
    def of(X: Matrix) -> "StoredPrecision":
        forms = X.view.forms
        eps = max([EPS64, *(float(np.finfo(form.dtype).eps) for form in forms if form.dtype.kind == "f")])
        zeros: Array = np.broadcast_to(0.0, forms[0].shape[1])
        for step, form in zip(X.transforms, forms[1:], strict=True):
            if isinstance(step, ScaleColumns):
                zeros = zeros if step.centre is None else zeros - step.centre
                zeros = zeros if step.scale is None else zeros / step.scale
            elif isinstance(step, Offset):
                zeros = zeros + step.offset
            elif isinstance(step, SelectColumns | ArrangeColumns):
                zeros = zeros[step.columns if isinstance(step, SelectColumns) else step.order]
            elif not isinstance(step, CheckedColumns | FillMissing | FillLeftOut):
                zeros = np.broadcast_to(0.0, form.shape[1])
        return StoredPrecision(eps, zeros)

    def noise(
        self, means: Array, squares: Array, weight: float, columns: Array | slice = slice(None)
    ) -> Noise:
        """For columns whose rows weigh `weight` in all, and have those sums of `squares` about `means`."""
        stored = means - self.zeros[columns]
        offsets = np.where(np.abs(stored) > np.abs(means), stored, means) * np.sqrt(weight)
        offsets /= np.sqrt(np.where(squares > 0, squares, np.inf))
        return Noise(self.eps * np.hypot(squares > 0, offsets), self.eps * offsets)


def without_rounding(whole: Array, noise: Noise) -> Array:
    """`[X y]'[X y]` once the combinations of `X` that are only rounding have been made exactly zero."""
    width = len(noise.own)
    lengths = np.sqrt(np.where(np.diag(whole) > 0, np.diag(whole), 1.0))
    unit = whole / lengths / lengths[:, None]
    squares, vectors = np.linalg.eigh(unit[:width, :width])
    blurred = vectors[:, squares <= noise.along(vectors.T) ** 2 + 32 * EPS64 * squares[-1]]
    unit[:width] -= blurred @ (blurred.T @ unit[:width])
    unit[:, :width] -= unit[:, :width] @ blurred @ blurred.T
    return unit * lengths * lengths[:, None] * np.outer(np.diag(whole) > 0, np.diag(whole) > 0)
