"""What the transformers that learn little or nothing have in common."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from dml.base.inputs import as_matrix
from dml.base.transformer import Transformer
from dml.engine.drive import plan_rounds
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver, ask
from dml.numerics.arrays import Array
from dml.reductions.finite import RequireFinite


class SimpleTransformer(Transformer):
    """A transformer that by default keeps the names of the columns, and reads nothing to fit."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features)."""
        return self._fit(X, y)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return Plan("shape", 0, 0)

    def _names_out(self, names: Array) -> Array:
        return names

    def _output_names(self, X: Matrix) -> Any:
        """For `Matrix.then`: the names of a view of `X`, if `X` has any."""
        return lambda: None if X.feature_names is None else self._names_out(X.feature_names)


class WeightedTransformer(SimpleTransformer):
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features). A weight of 2 counts a row twice."""
        return self._fit(X, y, sample_weight)


class StatelessTransformer(SimpleTransformer):
    """It learns nothing, so `transform` works without `fit`."""

    def _open_like_fit(self, X: Any) -> Matrix:
        return super()._open_like_fit(X) if hasattr(self, "n_features_in_") else as_matrix(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


def one_pass(solver: str, X: Matrix, reduction: Reduction) -> Plan:
    """The plan of a fit that asks for one reduction."""
    return plan_rounds(solver, Request(X, reduction))


def check_values_at_hand(X: Matrix, sample: Sample) -> Solver[None]:
    """Refuse NaN in an in-memory array now. Other input is not worth a pass: its view checks it."""
    if X.source.in_memory and not X.transforms and X.dtype.kind == "f":
        yield from ask(X, RequireFinite(sample))


def rows_in(X: Matrix, sample: Sample) -> Array | range:
    """The numbers of the rows that have a weight."""
    weights = sample.weights(slice(0, X.shape[0]))
    return range(X.shape[0]) if weights is None else np.flatnonzero(weights)
