"""The bases of regressors and classifiers. Predictions are views, so that many models share a pass."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score

from dml.base.estimator import Estimator, flat, flat_as, output
from dml.base.inputs import weighted
from dml.base.scores import error_totals, explained, labels_to_score, reduce_predictions, total_squares
from dml.base.targets import Labels, as_labels, as_numbers
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import Array, result_dtype
from dml.reductions.totals import LabelPairs
from dml.transforms.best_column import BestColumn


class Predictor(Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features) and `y`. A weight of 2 counts a row twice."""
        return self._fit(X, y, sample_weight)

    @abstractmethod
    def _prediction(self, X: Matrix) -> Matrix:
        """A view with one column for each target; for a classifier, one column of positions in `classes_`."""


class Regressor(RegressorMixin, Predictor):
    """`_solve` takes `y` in float64. It is 2-D only if the tags allow several targets."""

    def _targets(self, y: Any, X: Matrix) -> Any:
        several = self.__sklearn_tags__().target_tags.multi_output
        return as_numbers(y, X, several=several, lazy=self._lazy_targets)

    def _fitting_with_errors(
        self, X: Matrix, y: Array, sample: Sample, meter: Meter, held_out: Sequence[Sample]
    ) -> Solver[Sequence[Array | None]]:
        """`_fitting`, and for each of `held_out` the weighted sum of squared errors, of shape (n_targets,).

        Cross-validation gets R², MSE and RMSE from these. None means that it must predict, in a later pass:
        the answer when moments are too large, or too coarse for this model's error to about six digits.

        A linear model asks for the held-out moments in the same rounds as its own, again if it escalates,
        with reductions that differ only in their sample. All candidates of a fold are sent the same result
        object, so a factorisation cached on it is made once.
        """
        yield from self._fitting(X, y, sample, meter)
        return [None] * len(held_out)

    def _predicts_vector(self, prediction: Matrix) -> bool:
        return prediction.shape[1] == 1

    def predict(self, X: Any) -> Any:
        """Predictions of shape (n_samples,) or (n_samples, n_targets): lazy, unless `X` is in memory."""
        prediction = self._prediction(self._open_like_fit(X))
        return output(prediction, flat if self._predicts_vector(prediction) else None)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, in one pass."""
        matrix = self._open_like_fit(X)
        y, weights = weighted(y, sample_weight, matrix)
        truth = as_numbers(y, matrix, several=True, lazy=True)
        view = self._prediction(matrix)
        squares = reduce_predictions(view, error_totals(view, truth, weights))[0]
        return float(explained(squares, total_squares(matrix, truth, weights), len(truth)).mean())


class PredictsInInputPrecision:
    """For a regressor whose `_prediction` is more precise than users need. List it before other bases."""

    def predict(self: Any, X: Any) -> Any:
        """Predictions of shape (n_samples,) or (n_samples, n_targets): lazy, unless `X` is in memory.

        They are float32 if `X` is. A linear model reads only the chunks that hold a non-zero coefficient.
        """
        matrix = self._open_like_fit(X)
        prediction, dtype = self._prediction(matrix), result_dtype(matrix.dtype)
        is_vector = self._predicts_vector(prediction)
        return output(prediction, flat_as(dtype) if is_vector else lambda values: values.astype(dtype))


class Classifier(ClassifierMixin, Predictor):
    """`_solve` takes `y` as `Labels`, and sets `classes_`."""

    classes_: Array

    def _targets(self, y: Any, X: Matrix) -> Labels:
        return as_labels(y, X, lazy=self._lazy_targets)

    @abstractmethod
    def _class_scores(self, X: Matrix) -> Matrix:
        """A view with one column for each of `classes_`; the largest wins."""

    def _prediction(self, X: Matrix) -> Matrix:
        return self._class_scores(X).then(BestColumn())

    def predict(self, X: Any) -> Any:
        """Labels of shape (n_samples,): lazy, unless `X` is in memory."""
        return output(self._prediction(self._open_like_fit(X)), labels_among(self.classes_))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows labelled correctly, in one pass."""
        matrix = self._open_like_fit(X)
        y, weights = weighted(y, sample_weight, matrix)
        truth = labels_to_score(y, "y", matrix)
        pairs = reduce_predictions(self._prediction(matrix), LabelPairs(truth.codes, weights))
        true, predicted = truth.classes[pairs.keys[0]], self.classes_[pairs.keys[1]]
        return float(accuracy_score(true, predicted, sample_weight=pairs.totals))


class ProbabilisticClassifier(Classifier):
    @abstractmethod
    def _probabilities(self, X: Matrix) -> Matrix:
        """A view with one column for each of `classes_`, whose rows sum to one."""

    def _class_scores(self, X: Matrix) -> Matrix:
        return self._probabilities(X)

    def predict_proba(self, X: Any) -> Any:
        """Probabilities of shape (n_samples, n_classes): lazy, unless `X` is in memory."""
        return output(self._probabilities(self._open_like_fit(X)), columns=lambda: self.classes_)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return output(self._probabilities(self._open_like_fit(X)), np.log, lambda: self.classes_)


def labels_among(classes: Array) -> Callable[[Any], Any]:
    """For `output`: from a column of positions in `classes` to a vector of labels."""

    def labels(positions: Any) -> Any:
        if isinstance(positions, da.Array):
            return positions[:, 0].map_blocks(classes.take, dtype=classes.dtype, meta=classes[:0])
        return classes[positions[:, 0]]

    return labels
