"""The cross-product of `[X y]`, from which a tall linear model is fitted and scored with no further pass."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.requests.reductions import plan_rounds
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.linear_model._shared.far_targets import has_far_target
from dml.linear_model._shared.stored_precision import Noise, StoredPrecision
from dml.linear_model._shared.target_scatter import TargetScatter
from dml.numerics.arrays import EPS64, FLOAT32, FLOAT64, Array
from dml.numerics.definite import cholesky, magnification, solve_factored
from dml.numerics.summaries import Summary
from dml.reductions.standardising import Standardising
from dml.solvers.precision import CrossProduct, Precision, accurately, precisions_to_try
from dml.solvers.sides import FeatureSide
from dml.storage.row_vectors import RowValues

Result = TypeVar("Result")

# The largest error bounds accepted without a pass in finer arithmetic. Real errors are some tens of times
# below their bounds.
TOLERANCES = {Precision.FLOAT32: 1e-3, Precision.FLOAT64: 1e-7, Precision.TSQR: np.inf}


@dataclass(frozen=True, eq=False)
class RegressionSide(FeatureSide):
    """`[X y]` over a sample. Sides that differ only in sample or centring share their work."""

    targets: RowValues = field(kw_only=True)

    @staticmethod
    def of(X: Matrix, y: RowValues, sample: Sample, centre: bool = True) -> "RegressionSide":
        """Pass the same `y` object for every fold: large arrays are compared by identity."""
        return RegressionSide(X, sample, Standardising(centre), targets=y)

    def reduction(self, summary: Summary, dtype: np.dtype) -> TargetScatter:
        return TargetScatter(summary, dtype, self.sample, targets=self.targets)

    def product_dtype(self, width: int) -> np.dtype:
        is_single = super().product_dtype(width) == FLOAT32
        return FLOAT32 if is_single and not has_far_target(self.matrix, self.targets) else FLOAT64

    def plan(self, grams: int = 4, precision: Precision | None = None, solver: str = "gram") -> Plan:
        """For a solver that holds `grams` cross-products on the client. Raises if they are too large."""
        size = self.size + self.targets.size // len(self.targets)
        solving = grams * 8 * size**2
        Budget.here().require(solving, f"Solving from cross-products of {size:,} x {size:,}")
        return plan_rounds(solver, (precision or precisions_to_try(self)[0]).request(self), memory=solving)


@dataclass(frozen=True, eq=False)
class RegressionMoments:
    """Weighted sums of products: about the means if `centred`, else about zero. Read-only, as it is shared.

    Targets are always columns here: `cross` has shape (n_features, n_targets).
    """

    product: CrossProduct
    n_features: int
    centred: bool
    stored: StoredPrecision
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(side: FeatureSide, summed: Any, precision: Precision) -> "RegressionMoments":
        """From the answer to `precision.request(side)`. Equal requests give one and the same object."""
        side.answered(summed)
        derived, centred = summed.derived, side.standardising.centre
        if centred not in derived:
            product = CrossProduct.of(side, summed, precision)
            derived[centred] = RegressionMoments(product, side.size, centred, StoredPrecision.of(side.matrix))
        return derived[centred]

    def shared(self, make: Callable[["RegressionMoments"], Result]) -> Result:
        """`make(self)`, computed once for all the candidates that are fitted to these rows."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    @property
    def precision(self) -> Precision:
        return self.product.precision

    @property
    def factor(self) -> Array | None:
        """After TSQR, the upper triangular F with `F'F = whole`. It may have fewer rows than columns."""
        return self.product.values if self.precision is Precision.TSQR else None

    @cached_property
    def whole(self) -> Array:
        """`[X y]'[X y]`."""
        return self.product.values if self.factor is None else self.factor.T @ self.factor

    @property
    def gram(self) -> Array:
        return self.whole[: self.n_features, : self.n_features]

    @property
    def cross(self) -> Array:
        return self.whole[: self.n_features, self.n_features :]

    @property
    def target_squares(self) -> Array:
        return np.diag(self.whole)[self.n_features :]

    @property
    def rows(self) -> int:
        """How many rows have a weight."""
        return self.product.moments.rows

    @property
    def weight(self) -> float:
        return self.product.moments.weight

    @cached_property
    def origin(self) -> Array:
        """The point of `[X y]` that the fit passes through: the means if `centred`, else zero."""
        return self.product.moments.mean * self.centred

    @cached_property
    def sum_of_squares(self) -> Array:
        """The diagonal that sets the rounding error of `whole`, as in `gram_rounding`."""
        moments = self.product.moments
        if self.centred or self.factor is not None:
            return self.product.raw_squares
        # The means are put back in float64, whatever the type of the products.
        return moments.raw_squares + moments.weight * moments.mean**2 * (
            EPS64 / np.finfo(self.precision.dtype).eps
        )

    @cached_property
    def noise(self) -> Noise:
        """The rounding of the stored values of `X`."""
        squares = Standardising(self.centred).squares(self.product.moments)[: self.n_features]
        return self.stored.noise(self.origin[: self.n_features], squares, self.weight)

    @property
    def rounding(self) -> float:
        """The level of `gram_rounding` for `whole`."""
        return self.product.rounding

    @property
    def tolerance(self) -> float:
        """The largest `coefficient_error` that is not worth another pass in more exact arithmetic."""
        return TOLERANCES[self.precision]

    def intercept(self, coef: Array, target: int | slice = 0) -> Array:
        """For `coef` of shape (n_features,) or (n_features, n_models)."""
        return self.origin[self.n_features :][target] - self.origin[: self.n_features] @ coef

    def coefficient_error(
        self, columns: Array | None = None, penalty: float = 0.0, curvature: Array | None = None
    ) -> float:
        """A bound on what rounding does to the solution of `(gram + penalty * I) b = cross` on `columns`.

        Coefficients are taken on unit-length columns, and the error is relative to the length of `[b, 1]`.
        It holds for every subset of `columns` and every larger penalty, and is infinite for a singular Gram.
        `curvature` is the Hessian of any further penalty on `columns`.
        """
        columns = np.arange(self.n_features) if columns is None else np.asarray(columns, np.intp)
        varying = np.diag(self.whole)[columns] > 0
        if not len(columns := columns[varying]):
            return 0.0
        if self.factor is None:
            gram = self.whole[np.ix_(columns, columns)]
            if curvature is not None:
                gram += curvature[np.ix_(varying, varying)]
            factor = cholesky(gram, penalty)
        else:
            rows = np.concatenate([self.factor[:, columns], np.sqrt(penalty) * np.eye(len(columns))])
            factor = np.linalg.qr(rows, mode="r")
        if factor is None:
            return np.inf
        return self.product.magnified(
            magnification(partial(solve_factored, factor), self.sum_of_squares[columns])
        )

    def squared_errors(self, coef: Array, intercept: Array | float, target: int = 0) -> tuple[Array, Array]:
        """The weighted sums of squared residuals over these rows, and bounds on their rounding errors.

        `coef` has shape (n_features, n_models), and `intercept` (n_models,). The moments must be `centred`.
        """
        assert self.centred
        used = np.append(np.flatnonzero(coef.any(axis=1)), self.n_features + target)
        vectors = np.concatenate([coef[used[:-1]], np.full((1, coef.shape[1]), -1.0)])
        moments, size = self.product.moments, self.sum_of_squares[used] @ vectors**2
        bias = (moments.shift[used] @ vectors + intercept) + moments.offset[used] @ vectors
        if self.factor is None:
            whole = self.whole if len(used) == len(self.whole) else self.whole[np.ix_(used, used)]
            centred_errors = np.maximum(np.einsum("ij,ij->j", vectors, whole @ vectors), 0.0)
            bound = self.rounding * (size + centred_errors)
        else:
            centred_errors = np.square(self.factor[:, used] @ vectors).sum(axis=0)
            bound = self.rounding * (2 * np.sqrt(size * centred_errors) + self.rounding * size)
        return centred_errors + moments.weight * bias**2, bound


def from_moments(
    side: RegressionSide,
    solve: Callable[[RegressionMoments], tuple[Result, bool]],
    precisions: Iterable[Precision] | None = None,
) -> Solver[tuple[Result, Precision]]:
    """One pass, and one more each time `solve` says that its result is not accurate: see `accurately`."""
    return accurately(
        side, solve, precisions_to_try(side) if precisions is None else precisions, RegressionMoments.of
    )
