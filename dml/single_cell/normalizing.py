"""Counts to log-normalised expression."""

from typing import Any

from sklearn.utils import Tags

from dml.base.estimator import Fitted
from dml.base.parameters import check_number
from dml.base.steps import StatelessTransformer
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.reductions.finite import RequireFinite
from dml.single_cell._log_counts import Counts, LogCounts


class LogNormalizer(StatelessTransformer):
    """Scale each cell's counts to a total of `target_sum`, and take `log1p`.

    It is scanpy's `normalize_total` and `log1p`. Sparse input stays sparse, cells with no counts stay zero,
    and negative values are refused. So is the `X` of an AnnData that has `uns/log1p`. `fit` reads nothing,
    and `transform` reads whole rows.

    Parameters
    ----------
    target_sum : float
    """

    def __init__(self, target_sum: float = 1e4) -> None:
        self.target_sum = target_sum

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        self._view(X)
        # Other input is not worth a pass: the view checks it when it is read.
        if X.source.in_memory and not X.transforms:
            yield from ask(X.then(Counts()), RequireFinite(sample))
        return Fitted("shape")

    def _view(self, X: Matrix) -> Matrix:
        check_number(self.target_sum, "target_sum", strict=True)
        if X.facts.is_logged:
            raise ValueError(
                "X already holds logarithms: it has uns/log1p, or comes from a LogNormalizer. Leave out "
                "LogNormalizer (--log-normalize), or choose the layer of counts with array (--array). If X "
                "has been set back to counts, delete uns/log1p."
            )
        return X.then(LogCounts("l1", float(self.target_sum)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags
