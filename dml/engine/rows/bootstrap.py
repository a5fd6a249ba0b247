"""Bootstraps as Poisson row weights: each row's count depends on no other row, so none needs a pass."""

from dataclasses import dataclass

import numpy as np

from dml.engine.sample import Sample
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.resampling import draw_counts


@dataclass(frozen=True)
class Bootstrap(Sample):
    """Each row `rate` times on average. Without `replace`, once with that probability."""

    seed: int
    replicate: int
    rate: float = 1.0
    replace: bool = True

    def counts(self, start: int, stop: int) -> Array:
        """How often each of those rows was drawn, as int32."""
        return draw_counts(self.seed, self.replicate, self.rate, self.replace, start, stop)

    def weights(self, rows: slice) -> Array:
        return self.counts(rows.start, rows.stop).astype(FLOAT64)

    @property
    def out_of_bag(self) -> "OutOfBag":
        return OutOfBag(self)


@dataclass(frozen=True)
class OutOfBag(Sample):
    """The rows that a bootstrap did not draw."""

    bag: Bootstrap

    def weights(self, rows: slice) -> Array:
        return np.equal(self.bag.counts(rows.start, rows.stop), 0).astype(FLOAT64)
