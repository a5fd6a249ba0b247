"""Eigenpairs from the whole cross-product: one pass, or more if rounding hides a wanted value."""

from collections.abc import Iterable
from functools import partial

from dml.decomposition._svd.target import Solved, SpectrumTarget
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.numerics.spectra import factor_spectrum, gram_spectrum
from dml.solvers.precision import CrossProduct, Precision, accurately
from dml.solvers.sides import GramSide


def exact_spectrum(side: GramSide, target: SpectrumTarget, precisions: Iterable[Precision]) -> Solver[Solved]:
    solved, _ = yield from accurately(side, partial(solve_cross_product, side, target), precisions)
    return solved


def solve_cross_product(
    side: GramSide, target: SpectrumTarget, product: CrossProduct, guess: Array | None = None
) -> tuple[Solved, bool]:
    count = min(target.count, side.size)
    if product.precision is Precision.TSQR:
        name, spectrum = "tsqr", factor_spectrum(product.values, count)
    else:
        name, spectrum = (
            "covariance_eigh",
            gram_spectrum(product.values, count, product.raw_squares, product.rounding, guess),
        )
    spectrum = target.wanted(spectrum, product.moments, side.standardising)
    return Solved(
        spectrum, product.moments, name, product.precision.dtype
    ), spectrum.relative_error() <= target.tol
