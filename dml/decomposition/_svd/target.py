"""What a spectrum solver is asked for, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dml.engine.log import log_rejected, log_taken
from dml.numerics.spectra import Spectrum
from dml.reductions.moments import Moments
from dml.reductions.standardising import Standardising


@dataclass(frozen=True)
class SpectrumTarget:
    """`count` eigenpairs or, with `share`, the fewest of those that explain more than that share."""

    count: int
    tol: float
    share: float | None = None
    seed: int = 0

    def wanted(self, spectrum: Spectrum, moments: Moments, standardising: Standardising) -> Spectrum:
        """The wanted pairs of `spectrum`, with exact zeros where the shape of the data implies them."""
        squares = standardising.squares(moments)
        rank = min(int(np.count_nonzero(squares)), moments.rows - standardising.centre)
        spectrum = spectrum.of_columns(squares, rank)
        if self.share is None:
            return spectrum
        short = np.searchsorted(np.cumsum(spectrum.values), self.share * squares.sum(), side="right")
        return spectrum.leading(max(min(int(short) + 1, rank), 1))

    def accepts(self, solved: "Solved") -> bool:
        """Whether the error bounds meet the tolerance. The verdict is logged."""
        error = solved.spectrum.relative_error()
        log = log_taken if error <= self.tol else log_rejected
        reason = f"relative error at most {error:.2g}, against tol={self.tol:g}"
        log("The SVD", f"the result of {solved.solver} in {solved.dtype}", reason)
        return error <= self.tol


class Solved(NamedTuple):
    spectrum: Spectrum
    moments: Moments
    solver: str
    # The type of the products that gave it.
    dtype: np.dtype
