"""Predict from the targets of the nearest rows."""

from typing import Any

import numpy as np
from sklearn.utils import Tags

from dml.base.estimator import Fitted
from dml.base.parameters import check_choice
from dml.base.predictor import ProbabilisticClassifier, Regressor
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.rows.kept_rows import rows_of
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.neighbors._search.predictions import NeighbourAverage, NeighbourVotes
from dml.neighbors.search import Neighbours
from dml.numerics.arrays import FLOAT64, Array, result_dtype


class _Polling(Neighbours):
    weights: Any

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not callable(self.weights):
            check_choice(self.weights, "weights", ("uniform", "distance", None))

    def _polled(self, X: Matrix, poll: type, *settings: Any) -> Matrix:
        self._check_parameters()
        lists = self._lists(X, self.n_neighbors, self._stored.repeats)
        return lists.then(poll(self._stored, self.n_neighbors, self.weights, *settings))


class KNeighborsClassifier(_Polling, ProbabilisticClassifier):
    """The vote of the nearest rows. A tied vote goes to the first of `classes_`.

    Its passes and memory are those of `NearestNeighbors`. `predict(None)` gives each fitted row's
    leave-one-out prediction.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" is the inverse of the distance. A callable maps an array of distances to one of weights.
    metric : {"minkowski", "euclidean", "l2", "cosine"}, default="minkowski"

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    n_samples_fit_ : int
    effective_metric_ : {"euclidean", "cosine"}
    """

    def __init__(self, n_neighbors: int = 5, *, weights: Any = "uniform", metric: str = "minkowski") -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric

    def _solve(self, X: Matrix, y: Labels, sample: Sample, **options: Any) -> Solver[Fitted]:
        seen = np.bincount(y.codes[rows_of(sample, X.shape[0])], minlength=len(y.classes)) > 0
        fitted = yield from self._keep(X, y, sample, lambda: (seen.cumsum(dtype=np.int32) - 1)[y.codes])
        self.classes_ = y.classes[seen]
        return fitted

    def _probabilities(self, X: Matrix) -> Matrix:
        return self._polled(X, NeighbourVotes, len(self.classes_), result_dtype(X.dtype))

    def _class_scores(self, X: Matrix) -> Matrix:
        return self._polled(X, NeighbourVotes, len(self.classes_), FLOAT64)


class KNeighborsRegressor(_Polling, Regressor):
    """The mean or median of the nearest rows' targets, of which there may be several.

    Its passes, memory and other parameters are those of `KNeighborsClassifier`.

    Parameters
    ----------
    statistic : {"mean", "median"}, default="mean"
        Either is weighted by `weights`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        metric: str = "minkowski",
        statistic: str = "mean",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.statistic = statistic

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice(self.statistic, "statistic", ("mean", "median"))

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        return self._keep(X, y, sample, y.copy)

    def _prediction(self, X: Matrix) -> Matrix:
        return self._polled(X, NeighbourAverage, self.statistic == "median")

    def _predicts_vector(self, prediction: Matrix) -> bool:
        return np.ndim(self._stored.targets) == 1  # type: ignore[arg-type]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
