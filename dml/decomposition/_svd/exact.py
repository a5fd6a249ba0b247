"""Leading eigenpairs from the whole cross-product: the covariance method, and TSQR.

    maximise trace(V' G V) subject to V'V = I

`C` is the weighted, standardised matrix, `G` is `C'C` (or `CC'` for wide data) of order `m`, and `V` has a
column for each component. The covariance method sums `G` in one pass and decomposes it in memory. That
squares the condition number. Tall-skinny QR (TSQR; Demmel, Grigori, Hoemmen and Langou, 2012) keeps a
triangular `R` with `R'R = G` instead, and takes its SVD, for several times the arithmetic.

`plan.py` chooses this route when `G` fits in memory and is estimated to be cheaper than iterating. It takes
`O(m**2)` memory and one pass for each precision tried: float32, float64, then TSQR, until the error bound
meets the tolerance. With `CC'`, one more pass turns the left singular vectors into components.
"""

from collections.abc import Iterable

from dml.decomposition._svd.target import Solved, SpectrumTarget
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.numerics.spectra import factor_spectrum, gram_spectrum
from dml.solvers.precision import CrossProduct, Precision, accurately
from dml.solvers.sides import GramSide


def exact_spectrum(side: GramSide, target: SpectrumTarget, precisions: Iterable[Precision]) -> Solver[Solved]:
    def solve(product: CrossProduct) -> tuple[Solved, bool]:
        solved = solve_cross_product(side, target, product)
        return solved, target.accepts(solved)

    solved, _ = yield from accurately(side, solve, precisions)
    return solved


def solve_cross_product(
    side: GramSide, target: SpectrumTarget, product: CrossProduct, guess: Array | None = None
) -> Solved:
    count = min(target.count, side.size)
    if product.precision is Precision.TSQR:
        name, spectrum = "tsqr", factor_spectrum(product.values, count)
    else:
        name, spectrum = (
            "covariance_eigh",
            gram_spectrum(product.values, count, product.raw_squares, product.rounding, guess),
        )
    spectrum = target.wanted(spectrum, product.moments, side.standardising)
    return Solved(spectrum, product.moments, name, product.precision.dtype)
