"""Kernels between rows, by scikit-learn's names."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import pairwise_kernels

from dml._kernels.elementwise import decay_in_place
from dml._kernels.polynomial import SplitPolynomial
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values, as_dense
from dml.numerics.distances import as_operand, inner_products, squared_distances

# Among fewer rows, a float64 kernel costs too little to be worth avoiding.
_WORTH_FLOAT32_ROWS = 500
# Polynomials of these degrees are evaluated by repeated multiplication.
_SMALL_DEGREES = range(2, 9)


@dataclass(frozen=True)
class KernelFunction:
    # One of scikit-learn's names, or a function of two rows.
    metric: Any
    # Pairs of a keyword and its value.
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def definite(self) -> bool:
        """Whether its matrices are known to have no negative eigenvalue."""
        if self.metric == "poly":
            options = dict(self.options)
            return bool(options["coef0"] >= 0 and options["degree"] % 1 == 0)
        return self.metric in ("linear", "rbf", "laplacian", "cosine", "chi2")

    @property
    def polynomial(self) -> bool:
        """Whether it is an inner product of monomials."""
        return self.metric == "poly" and self.definite

    def worth_float32(self, rows: Values) -> bool:
        """Whether to try float32 for the kernel among `rows`. Its values are then at most one."""
        return self.metric == "rbf" and rows.dtype == FLOAT32 and rows.shape[0] > _WORTH_FLOAT32_ROWS

    def split(self, landmarks: Values) -> SplitPolynomial | None:
        """A more accurate form of a polynomial kernel against these landmarks, where they need it."""
        options = dict(self.options)
        if not self.polynomial or options["degree"] not in _SMALL_DEGREES:
            return None
        # The split is dense, so sparse landmarks get it only if it is no larger than their kernel matrix.
        if scipy.sparse.issparse(landmarks) and landmarks.shape[1] > landmarks.shape[0]:
            return None
        landmarks = as_dense(landmarks)
        return SplitPolynomial.of(landmarks, options["gamma"], options["coef0"], int(options["degree"]))

    def __call__(self, rows: Values, landmarks: Values, dtype: np.dtype = FLOAT64) -> Array:
        """A new (len(rows), len(landmarks)) array, from finite rows. `dtype` applies to the RBF kernel."""
        options = dict(self.options)
        if self.metric == "rbf":
            # The distances that matter are near `1 / gamma`. Larger ones may overflow, and give zero.
            with np.errstate(over="ignore"):
                values = squared_distances(
                    rows, landmarks, dtype if 1e-20 < options["gamma"] < 1e20 else FLOAT64
                )
            decay_in_place(values, options["gamma"])
            return values.astype(dtype, copy=False)
        same, rows = rows is landmarks, rows.astype(FLOAT64, copy=False)
        landmarks = rows if same else landmarks.astype(FLOAT64, copy=False)
        with np.errstate(over="ignore", invalid="ignore"):
            values = self._values(rows, landmarks, options)
            if not np.isfinite(values.sum()):
                raise ValueError(
                    f"The kernel {self.metric!r} gave NaN or infinity; rescale X or change its parameters"
                )
        return values

    def _values(self, rows: Values, landmarks: Values, options: dict[str, Any]) -> Array:
        if self.metric == "linear":
            return inner_products(rows, landmarks)
        if self.metric == "precomputed":
            # The rows have been cut down to the landmarks' columns.
            return as_operand(rows, sparse=False)
        if self.metric == "poly" and options["degree"] in _SMALL_DEGREES:
            # Many times quicker than a general power.
            base = inner_products(rows, options["gamma"] * landmarks)
            base += options["coef0"]
            values = base * base
            for _ in range(int(options["degree"]) - 2):
                values *= base
            return values
        sparse = scipy.sparse.issparse(rows) and self.metric not in ("chi2", "additive_chi2")
        left = as_operand(rows, sparse)
        if rows is landmarks:
            return pairwise_kernels(left, metric=self.metric, **options)
        right = as_operand(scipy.sparse.csr_array(landmarks) if sparse else landmarks, sparse)
        return pairwise_kernels(left, right, metric=self.metric, **options)
