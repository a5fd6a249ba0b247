"""Genotype dosages, standardised as population genetics does it."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from dml.base.estimator import Fitted
from dml.base.parameters import check_number
from dml.base.steps import WeightedTransformer, one_pass
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.genomics._dosages import StandardDosages
from dml.numerics.arrays import Array, result_dtype
from dml.reductions.observed import ObservedMoments
from dml.transforms.columns import select_columns


class GenotypeScaler(WeightedTransformer):
    """Turn a dosage `g` into `(g - ploidy * p) / sqrt(ploidy * p * (1 - p))`, and a missing call into 0.

    `p` is the frequency of the alternate alleles among the calls that `fit` sees. Variants that do not vary
    are left out. `fit` takes one pass over any chunking, in memory proportional to the number of variants.

    Parameters
    ----------
    ploidy : int, optional
        By default that of the store, or 2 if it gives none.
    min_frequency : float
        Also leave out variants whose rarer allele has a frequency below this.

    Attributes
    ----------
    ploidy_ : int
    frequencies_ : ndarray of shape (n_features,)
        NaN for variants with no calls.
    support_ : bool ndarray of shape (n_features,)
        The variants that are kept.
    """

    def __init__(self, *, ploidy: int | None = None, min_frequency: float = 0.0) -> None:
        self.ploidy = ploidy
        self.min_frequency = min_frequency

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return one_pass("moments", X, ObservedMoments())

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        ploidy = (X.facts.ploidy or 2) if self.ploidy is None else self.ploidy
        check_number(ploidy, "ploidy", least=1, integer=True)
        check_number(self.min_frequency, "min_frequency", most=0.5)
        seen = yield from ask(X, ObservedMoments(sample))
        for column in np.flatnonzero((seen.low < 0) | (seen.high > ploidy))[:1]:
            cause = "Negative values in data" if seen.low[column] < 0 else "Values too large"
            raise ValueError(
                f"{cause}: column {column:,} runs from {seen.low[column]:g} to {seen.high[column]:g}, "
                f"but dosages lie between 0 and ploidy={ploidy}. If a number marks missing calls, "
                "pass it to dml.open as missing_value"
            )
        self.ploidy_, self.frequencies_ = ploidy, seen.mean / ploidy
        rarer = np.minimum(self.frequencies_, 1 - self.frequencies_)
        self.support_ = (seen.high > seen.low) & (rarer >= self.min_frequency)
        if not self.support_.any():
            raise ValueError(
                f"No variant varies across the {X.shape[0]:,} sample(s) of X "
                f"with a frequency of at least {self.min_frequency:g}"
            )
        return Fitted("moments")

    def _view(self, X: Matrix) -> Matrix:
        ploidy = self.ploidy or self.ploidy_
        if self.ploidy is None and X.facts.ploidy not in (None, ploidy):
            raise ValueError(
                f"X has ploidy {X.facts.ploidy}, but GenotypeScaler was fitted to ploidy {ploidy}"
            )
        p, dtype = self.frequencies_[self.support_], result_dtype(X.dtype)
        mean, deviation = ploidy * p, np.sqrt(ploidy * p * (1 - p))
        kept = select_columns(X, np.flatnonzero(self.support_))
        return kept.then(StandardDosages(mean, 1 / deviation, ploidy, dtype))

    def _names_out(self, names: Array) -> Array:
        return names[self.support_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.positive_only = True
        return tags
