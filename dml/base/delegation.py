"""Estimators that answer through another: pipelines and searches."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from sklearn.utils.metaestimators import available_if

from dml.base.estimator import Estimator
from dml.engine.matrix import Matrix


def _delegated(name: str, doc: str | None = None) -> Any:
    """A method that exists when the inner estimator has it."""

    def method(self: "Delegating", X: Any) -> Any:
        inner, view = self._inner(X if name.startswith("_") else self._open_like_fit(X))
        return getattr(inner, name)(view)

    method.__name__, method.__doc__ = name, doc
    return available_if(inner_has(name))(method)


def inner_has(name: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(self._last(), name)


class Delegating(Estimator):
    """A subclass gives `_last` and `_inner`. Results are lazy, unless `X` is in memory."""

    @abstractmethod
    def _last(self) -> Any:
        """The estimator that answers, fitted or not."""

    @abstractmethod
    def _inner(self, X: Matrix) -> tuple[Any, Matrix]:
        """The fitted estimator that answers, and the view of `X` that it takes."""

    def _predicts_vector(self, prediction: Matrix) -> bool:
        return self._last()._predicts_vector(prediction)

    @available_if(inner_has("transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, then `transform`, opening `X` once."""
        matrix = self._open(X)
        return self.fit(matrix, y, **params).transform(matrix)

    predict = _delegated("predict", "Predictions of shape (n_samples,) or (n_samples, n_targets).")
    predict_proba = _delegated("predict_proba", "Probabilities of shape (n_samples, n_classes).")
    predict_log_proba = _delegated("predict_log_proba", "The logarithm of `predict_proba`.")
    decision_function = _delegated(
        "decision_function", "Scores of shape (n_samples,) or (n_samples, n_classes)."
    )
    score_samples = _delegated("score_samples", "A score for each row, of shape (n_samples,).")
    transform = _delegated("transform", "The transformed rows, of shape (n_samples, n_features_out).")
    _prediction = _delegated("_prediction")
    _probabilities = _delegated("_probabilities")
    _class_scores = _delegated("_class_scores")
    _view = _delegated("_view")


def innermost(estimator: Any, X: Matrix) -> tuple[Any, Matrix]:
    """The fitted estimator inside any pipelines and searches, and its view of `X`."""
    while isinstance(estimator, Delegating):
        estimator, X = estimator._inner(X)
    return estimator, X
