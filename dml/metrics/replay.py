"""Let scikit-learn's scorers judge predictions that were made elsewhere."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from dml.numerics.arrays import Array


class _MethodCalled(Exception):
    """Carries the name of the method that a scorer called."""


def _replayed(name: str) -> Any:
    def method(self: "_Replay", X: Any) -> Array:
        if self.response is None:
            raise _MethodCalled(name)
        return self.response

    method.__name__ = name
    return available_if(lambda self: hasattr(self.model, name))(method)


class _Replay(BaseEstimator):
    """Looks like `model`, and gives `response` whatever it is asked."""

    def __init__(self, model: Any, response: Array | None) -> None:
        self.model, self.response = model, response

    @property
    def classes_(self) -> Array:
        return self.model.classes_

    predict = _replayed("predict")
    predict_proba = _replayed("predict_proba")
    predict_log_proba = _replayed("predict_log_proba")
    decision_function = _replayed("decision_function")

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)


def can_replay(scorer: Any) -> bool:
    """Whether it came from `make_scorer`, and so looks at nothing but one response."""
    return isinstance(scorer, type(get_scorer("r2")))


def wanted_method(scorer: Any, model: Any) -> str:
    try:
        scorer(_Replay(model, None), None, None)
    except _MethodCalled as wanted:
        return wanted.args[0]
    raise TypeError(f"{scorer!r} asks for no predictions")


def replay(scorer: Any, model: Any, response: Array, truth: Array, weights: Array | None) -> float:
    weighted = {} if weights is None else {"sample_weight": weights}
    return float(scorer(_Replay(model, response), None, truth, **weighted))
