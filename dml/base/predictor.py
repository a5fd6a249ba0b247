"""The bases of regressors and classifiers. Predictions are views, so that many models share a pass."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from dml.base.estimator import Estimator, output
from dml.base.inputs import as_weights, in_memory
from dml.base.targets import Labels, as_labels, as_numbers, read_vector
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import Array, result_dtype
from dml.transforms.best_column import BestColumn


class Predictor(Estimator):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features) and `y`. A weight of 2 counts a row twice."""
        return self._fit(X, y, sample_weight)

    @abstractmethod
    def _prediction(self, X: Matrix) -> Matrix:
        """A view with one column for each target; for a classifier, one column of positions in `classes_`."""


def score_weights(sample_weight: Any, X: Matrix) -> Array | None:
    return None if sample_weight is None else as_weights(sample_weight, X.shape[0], "sample_weight", "row")


class Regressor(RegressorMixin, Predictor):
    """`_solve` takes `y` as a float64 array. It is 2-D only if the tags allow several targets."""

    def _targets(self, y: Any, X: Matrix) -> Array:
        return as_numbers(y, X, several=self.__sklearn_tags__().target_tags.multi_output)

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
        return output(prediction)[:, 0] if self._predicts_vector(prediction) else output(prediction)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of the predictions, in one pass."""
        matrix = self._open_like_fit(X)
        truth, weights = as_numbers(y, matrix, several=True), score_weights(sample_weight, matrix)
        return float(r2_score(truth, in_memory(self._prediction(matrix)), sample_weight=weights))


class PredictsInInputPrecision:
    """For a regressor whose `_prediction` is more precise than users need. List it before other bases."""

    def predict(self, X: Any) -> Any:
        """Predictions of shape (n_samples,) or (n_samples, n_targets): lazy, unless `X` is in memory.

        They are float32 if `X` is. A linear model reads only the chunks that hold a non-zero coefficient.
        """
        matrix = self._open_like_fit(X)  # type: ignore[attr-defined]
        return super().predict(matrix).astype(result_dtype(matrix.dtype))  # type: ignore[misc]


class Classifier(ClassifierMixin, Predictor):
    """`_solve` takes `y` as `Labels`, and sets `classes_`."""

    classes_: Array

    def _targets(self, y: Any, X: Matrix) -> Labels:
        return as_labels(y, X)

    @abstractmethod
    def _class_scores(self, X: Matrix) -> Matrix:
        """A view with one column for each of `classes_`; the largest wins."""

    def _prediction(self, X: Matrix) -> Matrix:
        return self._class_scores(X).then(BestColumn())

    def predict(self, X: Any) -> Any:
        """Labels of shape (n_samples,): lazy, unless `X` is in memory."""
        positions = output(self._prediction(self._open_like_fit(X)))[:, 0]
        return labels_at(self.classes_, positions)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows labelled correctly, in one pass."""
        matrix = self._open_like_fit(X)
        truth, weights = read_vector(y, "y", matrix), score_weights(sample_weight, matrix)
        predicted = self.classes_[in_memory(self._prediction(matrix))[:, 0]]
        return float(accuracy_score(truth, predicted, sample_weight=weights))


class ProbabilisticClassifier(Classifier):
    @abstractmethod
    def _probabilities(self, X: Matrix) -> Matrix:
        """A view with one column for each of `classes_`, whose rows sum to one."""

    def _class_scores(self, X: Matrix) -> Matrix:
        return self._probabilities(X)

    def predict_proba(self, X: Any) -> Any:
        """Probabilities of shape (n_samples, n_classes): lazy, unless `X` is in memory."""
        return output(self._probabilities(self._open_like_fit(X)))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def labels_at(classes: Array, positions: Any) -> Any:
    if isinstance(positions, da.Array):
        return positions.map_blocks(classes.take, dtype=classes.dtype, meta=classes[:0])
    return classes[positions]
