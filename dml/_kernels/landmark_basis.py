"""The space that landmarks span under a kernel, and the ways to take a cross-product in it.

    k(x, x') ~ f(x) . f(x'),    f(x) = k(x, landmarks) @ U / sqrt(s)

`s` and `U` are the eigenvalues and eigenvectors of the kernel among the `m` landmarks, less those that are
only rounding. This is the Nystrom method (Williams and Seeger, 2001), and `U / sqrt(s)` is the whitening.
`Nystroem` uses it always; `KernelRidge` and `KernelPCA` when there are more rows than landmarks. The basis
takes no pass beyond the draw, `O(m**2)` memory and `O(m**3)` time.

Whitening every row costs twice as much as the cross-product itself. So where rounding allows, the
cross-product of the raw kernel values is taken, and whitened once afterwards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.kernel_map import KernelMap
from dml._kernels.landmarks import Landmarks
from dml.engine.matrix import Matrix
from dml.engine.settings import forced_route
from dml.engine.signature import signature
from dml.numerics.arrays import EPS64, FLOAT32, FLOAT64, Array, Values
from dml.solvers.precision import Precision
from dml.solvers.sides import FeatureSide

_ROUNDINGS = 8


class RawValues(NamedTuple):
    """A view of the kernel values, and what rounding will do to their cross-product."""

    view: Matrix
    precision: Precision
    # The rounding error in any direction, as a share of the diagonal.
    rounding: float
    # Directions in which the landmarks' kernel has a smaller eigenvalue than this are lost in that error.
    resolution: float


@dataclass(frozen=True, eq=False)
class LandmarkBasis:
    kernel: KernelFunction
    rows: Values

    @staticmethod
    def of(kernel: KernelFunction, landmarks: Landmarks) -> "LandmarkBasis":
        """One object for all the candidates of a fold that have this kernel."""
        return landmarks.shared(signature(kernel), lambda: LandmarkBasis(kernel, landmarks.values))

    def matrix(self) -> Array:
        """The kernel among the landmarks. It is not kept, since a search has a basis for every candidate."""
        return self.kernel(self.rows, self.rows)

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """Its eigenvalues that are not just rounding, in rising order, and their columns of `whitening`."""
        if split := self.kernel.split(self.rows):
            values, vectors = split.spectrum()
        else:
            values, vectors = np.linalg.eigh(self.matrix())
            live = _above_rounding(values)
            values, vectors = values[live], vectors[:, live]
        if not len(values):
            return np.ones(1), np.zeros((len(vectors), 1))
        return values, vectors / np.sqrt(np.abs(values))

    @property
    def roundings(self) -> float:
        """How many roundings of a kernel value an eigenvalue must exceed to be in `spectrum`."""
        return 1 if self.kernel.split(self.rows) else _ROUNDINGS

    @property
    def whitening(self) -> Array:
        """Maps kernel values to features whose inner products are Nystrom's approximation of the kernel."""
        return self.spectrum[1]

    @cached_property
    def eigenvalues(self) -> Array:
        """All of them, in rising order, for half the cost of `spectrum`. Mere rounding is zero."""
        values = np.linalg.eigvalsh(self.matrix())
        return values * _above_rounding(values)

    @cached_property
    def _column_sizes(self) -> tuple[float, float]:
        """The variance and the squared mean of a typical column of kernel values."""
        matrix = self.matrix()
        return float(matrix.var(axis=0).mean()), float(np.square(matrix.mean(axis=0)).mean())

    def features(self, X: Matrix) -> Matrix:
        """The whitened kernel values, in float64. Rows are not checked for NaN."""
        return X.then(KernelMap(self.kernel, self.rows, self.whitening, checked=False))

    def raw_values(self, X: Matrix, centred: bool) -> Iterator[RawValues]:
        """From the quickest to the most exact. Rows are not checked for NaN."""
        if forced_values() == "whitened":
            return
        count, (variance, squared_mean) = self.rows.shape[0], self._column_sizes
        quick = FeatureSide(X).product_dtype(count**2 // X.shape[1] + count) == FLOAT32
        for precision in (Precision.FLOAT32, Precision.FLOAT64)[not quick :]:
            working = precision.dtype if self.kernel.metric == "rbf" else FLOAT64
            view = X.then(KernelMap(self.kernel, self.rows, dtype=working, working=working, checked=False))
            rounding = count**0.5 * float(np.finfo(precision.dtype).eps)
            # Products are taken about the means, which are put back in float64.
            noise = rounding * variance + (not centred) * count**0.5 * EPS64 * squared_mean
            yield RawValues(view, precision, rounding, (count * noise) ** 0.5)


def forced_values() -> str | None:
    return forced_route("kernel-values", ("raw", "whitened"))


def _above_rounding(eigenvalues: Array) -> Array:
    return np.abs(eigenvalues) > _ROUNDINGS * EPS64 * np.abs(eigenvalues).max()
