"""Take a cross-product in the cheapest arithmetic that is accurate enough for its use.

The cross-product is `G = C'C` or `CC'` of a standardised matrix `C`. Three precisions are tried in turn:

    float32   products within a block in float32, and totals across blocks in float64
    float64   products in float64
    TSQR      a triangular `R` with `R'R = G`, by tall-skinny QR, which does not square the condition number

The first is only for large, dense data that float32 holds exactly. After each attempt the caller solves its
problem, and turns `CrossProduct.rounding` into a bound on its own result's error. If that misses its
tolerance, the next precision is tried. Each attempt is one pass, in `O(m**2)` memory for `G` of order `m`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from dml.engine.log import log_rejected, log_taken
from dml.engine.solver import Request, Solver
from dml.numerics.arrays import EPS64, FLOAT32, FLOAT64, Array
from dml.numerics.gram import gram_rounding
from dml.numerics.summaries import Gram, Triangle
from dml.reductions.moments import Moments
from dml.reductions.scatter import Summed
from dml.solvers.sides import GramSide

Result = TypeVar("Result")


class Precision(Enum):
    FLOAT32 = auto()
    FLOAT64 = auto()
    TSQR = auto()

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def dtype(self) -> np.dtype:
        return FLOAT32 if self is Precision.FLOAT32 else FLOAT64

    @property
    def finer(self) -> list["Precision"]:
        return [precision for precision in Precision if precision.value > self.value]

    def request(self, side: GramSide, lines: range | None = None) -> Request:
        return side.request(Triangle() if self is Precision.TSQR else Gram(), self.dtype, lines)


@dataclass(frozen=True, eq=False)
class CrossProduct:
    """The standardised cross-product of one side."""

    moments: Moments
    precision: Precision
    # In float64. With TSQR a factor F, whose F'F is the cross-product; otherwise the Gram itself.
    values: Array
    # The diagonal before the correction for the means. It sets the rounding error.
    raw_squares: Array

    @cached_property
    def rounding(self) -> float:
        """For a Gram: as in `gram_rounding`. For a factor: the relative error of its columns."""
        if self.precision is Precision.TSQR:
            return 32 * EPS64
        return gram_rounding(
            self.values, np.maximum(self.raw_squares, np.diag(self.values)), self.precision.dtype
        )

    def magnified(self, condition: float) -> float:
        """A bound on the relative error of the solution of a system with that `magnification`."""
        return self.rounding * (1 + (condition**0.5 if self.precision is Precision.TSQR else condition))

    @staticmethod
    def of(side: GramSide, summed: Summed | None, precision: Precision) -> "CrossProduct":
        summed = side.answered(summed)
        moments = summed.moments
        if precision is Precision.TSQR:
            factor = side.adjust(side.total(summed, Triangle()).T, moments).T
            return CrossProduct(moments, precision, factor, np.einsum("ij,ij->j", factor, factor))
        raw = side.total(summed, Gram()).astype(FLOAT64, copy=False)
        return CrossProduct(moments, precision, side.adjust_gram(raw, moments), side.raw_squares(summed))


def precisions_to_try(side: GramSide) -> list[Precision]:
    """From the cheapest to the most accurate."""
    return list(Precision)[side.product_dtype(side.size) != FLOAT32 :]


def accurately(
    side: GramSide,
    solve: Callable[[Any], tuple[Result, bool]],
    precisions: Iterable[Precision],
    read: Callable[..., Any] = CrossProduct.of,
) -> Solver[tuple[Result, Precision]]:
    """One pass for each precision, until `solve` says that its result is accurate or none is left."""
    for precision in precisions:
        (summed,) = yield [precision.request(side)]
        result, accurate = solve(read(side, summed, precision))
        del summed
        if accurate:
            log_taken(
                f"The Gram of {side}",
                str(precision),
                "it is the cheapest precision that is not yet ruled out",
            )
            break
        reason = f"a unit roundoff of {np.finfo(precision.dtype).eps:.1e} misses the solver's tolerance"
        log_rejected(f"The Gram of {side}", str(precision), reason)
    return result, precision
