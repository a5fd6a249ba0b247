"""Keep the columns that a model finds important."""

from copy import deepcopy
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted
from dml.base.foreign import unwrapped
from dml.base.inputs import as_matrix
from dml.base.parameters import check_flag, check_number
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.feature_selection.selector import Selector
from dml.numerics.arrays import Array
from dml.pipeline.pipeline import adopt

_SPARSE_THRESHOLD = 1e-5
_ABOVE_ZERO = float(np.finfo(np.float32).smallest_subnormal)
_AVERAGES: dict[str, Any] = {"mean": np.mean, "median": np.median}


class SelectFromModel(MetaEstimatorMixin, Selector):
    """Keep the columns whose importance in a fitted model reaches a threshold.

    Passes and memory are those of `estimator`. One from another library must fit its rows in memory.

    Parameters
    ----------
    estimator : estimator with `coef_` or `feature_importances_`
    threshold : number, "mean", "median" or such as "1.25*mean", optional
        By default 1e-5 for a model with an L1 penalty, just above zero for one that selects columns itself,
        and otherwise "mean".
    prefit : bool
        `estimator` is already fitted.
    norm_order : number
        The norm that joins a column's coefficients for several targets or classes.
    max_features : int or callable, optional
        A callable takes `X`, as a `dml.Matrix`.
    importance_getter : "auto", a dotted attribute name, or a callable that takes the fitted estimator

    Attributes
    ----------
    estimator_ : the fitted estimator
    threshold_ : float
    max_features_ : int, if `max_features` is given
    """

    def __init__(
        self,
        estimator: Any,
        *,
        threshold: float | str | None = None,
        prefit: bool = False,
        norm_order: float = 1,
        max_features: Any = None,
        importance_getter: Any = "auto",
    ) -> None:
        self.estimator = estimator
        self.threshold = threshold
        self.prefit = prefit
        self.norm_order = norm_order
        self.max_features = max_features
        self.importance_getter = importance_getter

    def _fresh(self) -> Any:
        return adopt(clone(self.estimator))

    def _targets(self, y: Any, X: Matrix) -> Any:
        return None if self.prefit else self._fresh()._targets(y, X)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return super()._plan(X, y) if self.prefit else self._fresh()._plan(X, y)

    def _fitting(self, X: Matrix, y: Any, sample: Sample, meter: Meter, **options: Any) -> Solver[Self]:
        return super()._fitting(X, y, sample, meter, inner_meter=meter)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        check_flag(self.prefit, "prefit")
        # A bad threshold is refused before the passes.
        self._threshold(np.ones(1), self.estimator)
        if self.max_features is not None:
            self.max_features_ = self.max_features(X) if callable(self.max_features) else self.max_features
            check_number(self.max_features_, "max_features", integer=True)
        if self.prefit:
            check_is_fitted(self.estimator)
            self.estimator_, fitted = deepcopy(self.estimator), Fitted("prefit")
            self._check_prefit_names(X)
        else:
            inner = yield from self._fresh()._fitting(X, y, sample, options["inner_meter"])
            self.estimator_, fitted = (
                unwrapped(inner),
                Fitted(inner.report_.solver, inner.report_.error_estimate),
            )
        if (count := len(self._importances())) != X.shape[1]:
            raise ValueError(f"The estimator has importances for {count} features, but X has {X.shape[1]}")
        return fitted

    def _check_prefit_names(self, X: Matrix) -> None:
        names = getattr(self.estimator, "feature_names_in_", None)
        if names is not None and X.feature_names is not None and not np.array_equal(names, X.feature_names):
            raise ValueError("The feature names of X differ from those that the estimator was fitted to")

    def _model(self) -> Any:
        return self.estimator_ if hasattr(self, "estimator_") else self.estimator

    def _importances(self) -> Array:
        model, getter = self._model(), self.importance_getter
        if getter == "auto":
            getter = next((name for name in ("coef_", "feature_importances_") if hasattr(model, name)), None)
            if getter is None:
                kind = type(model).__name__
                raise ValueError(f"{kind} has neither coef_ nor feature_importances_; give importance_getter")
        values = np.asarray(getter(model) if callable(getter) else attrgetter(getter)(model))
        return np.abs(values) if values.ndim == 1 else np.linalg.norm(values, self.norm_order, axis=0)

    def _threshold(self, importances: Array, model: Any) -> float:
        threshold = self.threshold
        if threshold is None:
            threshold = _default_threshold(model)
        if not isinstance(threshold, str):
            check_number(threshold, "threshold", least=-np.inf)
            return float(threshold)
        factor, _, name = threshold.replace(" ", "").rpartition("*")
        try:
            return float(factor or 1) * float(_AVERAGES[name](importances))
        except (KeyError, ValueError):
            raise ValueError(
                f'threshold must be a number or like "mean" or "2*median", not {threshold!r}'
            ) from None

    @property
    def threshold_(self) -> float:
        return self._threshold(self._importances(), self.estimator_)

    def _mask(self) -> Array:
        importances = self._importances()
        mask = importances >= self._threshold(importances, self._model())
        if self.max_features is not None:
            mask[
                np.argsort(-importances, kind="stable")[getattr(self, "max_features_", self.max_features) :]
            ] = False
        return mask

    def _open_like_fit(self, X: Any) -> Matrix:
        if hasattr(self, "estimator_") or not self.prefit:
            return super()._open_like_fit(X)
        matrix = as_matrix(X)
        # Fitting a stand-in reads nothing, and checks the columns against the model's.
        type(self)(**self.get_params(deep=False)).fit(matrix)
        return matrix

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "estimator_") or (self.prefit is True and not callable(self.max_features))

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags.sparse, tags.input_tags.allow_nan = (
            inner.input_tags.sparse,
            inner.input_tags.allow_nan,
        )
        tags.target_tags.required = inner.target_tags.required and not self.prefit
        return tags


def _default_threshold(model: Any) -> float | str:
    if hasattr(model, "selected_"):
        # Its coefficients are in the columns' own units, so a selected one may be of any size.
        return _ABOVE_ZERO
    share = getattr(model, "l1_ratio_", getattr(model, "l1_ratio", None))
    is_l1 = getattr(model, "penalty", None) == "l1" or (share is not None and np.allclose(share, 1))
    return _SPARSE_THRESHOLD if is_l1 or "Lasso" in type(model).__name__ else "mean"
