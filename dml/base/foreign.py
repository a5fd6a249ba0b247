"""Another library's estimator as one of dml's: fitted on rows gathered on a worker, applied by blocks."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import TransformerMixin, clone, is_classifier, is_regressor
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from dml.base.alignment import read_vector
from dml.base.estimator import Estimator, Fitted, flat, output
from dml.base.inputs import as_matrix
from dml.base.predictor import labels_among
from dml.base.targets import Labels, as_labels, as_numbers
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.requests.gathered import OnGatheredRows
from dml.engine.sample import ALL_ROWS, AllRows, Sample, weights_of
from dml.engine.solver import Solver
from dml.engine.view import Form
from dml.numerics.arrays import FLOAT64, Array, Values, as_dense
from dml.transforms.foreign_method import ForeignMethod, ReplaceRows, as_columns, as_foreign_input

_PROBED_ROWS = 32


def targets_at(y: Any, rows: Array) -> Array | None:
    """The targets of those rows, as the user gave them."""
    if isinstance(y, Labels):
        return y.classes[y.codes[rows]]
    return None if y is None else y[rows]


def weights_at(sample: Sample, rows: Array) -> Array | None:
    """The weights of those ascending rows; None if they are all one."""
    weights = None if isinstance(sample, AllRows) else weights_of(sample, int(rows[-1]) + 1)[rows]
    return None if weights is None or (weights == 1).all() else weights


@dataclass(frozen=True, eq=False)
class _Fit:
    """Runs on a worker."""

    estimator: Any
    y: Any
    sample: Sample
    names: Array | None
    length: int
    options: dict[str, Any]
    # A later step will learn from its output.
    feeds: bool

    def __call__(self, values: Values, rows: Array) -> tuple[Any, Form | None, ReplaceRows | None]:
        estimator, weights, extra = clone(self.estimator), weights_at(self.sample, rows), {}
        if weights is not None and has_fit_parameter(estimator, "sample_weight"):
            extra["sample_weight"] = weights
        elif weights is not None:
            if (weights % 1).any():
                raise ValueError(f"{type(estimator).__name__} takes no sample_weight")
            repeats = np.repeat(np.arange(len(rows)), weights.astype(np.intp))
            values, rows = values[repeats], rows[repeats]
        for name, value in self.options.items():
            extra[name] = np.asarray(value)[rows] if np.shape(value)[:1] == (self.length,) else value
        data, plain = (
            (as_foreign_input(values, self.names), targets_at(self.y, rows)),
            TransformerMixin.fit_transform,
        )
        own_output = self.feeds and getattr(type(estimator), "fit_transform", plain) is not plain
        output = (estimator.fit_transform if own_output else estimator.fit)(*data, **extra)
        if not hasattr(estimator, "transform"):
            return estimator, None, None
        probe = _transformed(estimator, values[:_PROBED_ROWS], self.names)
        if not own_output or _starts_with(output := as_columns(output), probe):
            return estimator, _form_of(probe), None
        distinct, places = np.unique(rows, return_index=True)
        return estimator, _form_of(probe), ReplaceRows(distinct, output[places])


def _transformed(estimator: Any, rows: Values, names: Array | None) -> Values:
    return as_columns(estimator.transform(as_foreign_input(rows.copy(), names)))


def _starts_with(values: Values, start: Values) -> bool:
    pair = (as_dense(each) for each in (values[: start.shape[0]], start))
    first, second = (each.astype(FLOAT64) for each in pair)
    return np.allclose(first, second, atol=0, equal_nan=True)


def _form_of(result: Values) -> Form:
    density = max(result.nnz, 1) / np.prod(result.shape) if scipy.sparse.issparse(result) else None
    return Form(result.shape, result.dtype if result.dtype.kind in "biuf" else FLOAT64, density)


def _has(name: str) -> Any:
    return available_if(lambda self: hasattr(self.estimator, name))


class Foreign(Estimator):
    """Fitting replaces `estimator` with a fitted clone. Its training rows must fit in one worker's memory.

    Weights go to its `sample_weight`; if it has none, whole weights repeat rows.
    """

    _transformed: Form | None = None
    _outputs = 1
    # For `_fitting_to_feed`.
    _feeds = False
    _training_output: ReplaceRows | None = None

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        return self._fit(X, y, sample_weight, **params)

    @property
    def classes_(self) -> Array:
        return np.asarray(self.estimator.classes_)

    def _targets(self, y: Any, X: Matrix) -> Any:
        if is_classifier(self):
            return as_labels(y, X)
        if is_regressor(self):
            return as_numbers(y, X, several=True)
        return None if y is None else read_vector(y, "y", X)

    def _request(self, X: Matrix, y: Any, sample: Sample, options: dict[str, Any]) -> OnGatheredRows:
        name = type(self.estimator).__name__
        if get_tags(self).input_tags.pairwise:
            raise ValueError(
                f"{name} takes a precomputed kernel or distances, which dml cannot split by rows"
            )
        fit = _Fit(self.estimator, y, sample, X.feature_names, X.shape[0], options, self._feeds)
        purpose = f"{name} is not a dml estimator, so it cannot learn from chunks. Fitting it"
        return OnGatheredRows(X, sample, fit, purpose)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        (fitted,) = yield [self._request(X, y, sample, options)]
        self.estimator, self._transformed, self._training_output = fitted
        self._outputs = y.size // len(y) if is_regressor(self) else 1
        return Fitted("gathered")

    def _fitting_to_feed(self, fitting: Solver[Any]) -> Solver[ReplaceRows | None]:
        """Run this estimator's `fitting`, and give its `fit_transform` where that differs from `transform`.

        A target encoder, for one, keeps each training row's own target out of its output.
        """
        self._feeds = True
        try:
            yield from fitting
            return self._training_output
        finally:
            self._feeds, self._training_output = False, None

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return self._request(X, None, ALL_ROWS, {}).plan()

    def _open_like_fit(self, X: Any) -> Matrix:
        # One that was fitted elsewhere checks its own input.
        return super()._open_like_fit(X) if hasattr(self, "n_features_in_") else as_matrix(X)

    def _through(self, X: Matrix, method: str, form: Form, classes: Array | None = None) -> Matrix:
        names = self._input_names()
        if names is not None and X.feature_names is not None and not hasattr(self, "n_features_in_"):
            names = X.feature_names  # It was fitted elsewhere, and must see the true names to check them.
        return X.then(ForeignMethod(self.estimator, method, names, form, classes))

    def _input_names(self) -> Array | None:
        return getattr(self, "feature_names_in_", getattr(self.estimator, "feature_names_in_", None))

    def _prediction(self, X: Matrix) -> Matrix:
        if is_classifier(self):
            return self._through(X, "predict", Form((0, 1), np.dtype(np.int32)), self.classes_)
        dtype = FLOAT64 if is_regressor(self) else np.dtype(np.int64)
        return self._through(X, "predict", Form((0, self._outputs), dtype))

    def _predicts_vector(self, prediction: Matrix) -> bool:
        return prediction.shape[1] == 1

    @_has("predict_proba")
    def _probabilities(self, X: Matrix) -> Matrix:
        return self._through(X, "predict_proba", Form((0, len(self.classes_)), FLOAT64))

    @_has("decision_function")
    def _decision(self, X: Matrix) -> Matrix:
        classes = len(getattr(self, "classes_", ()))
        return self._through(X, "decision_function", Form((0, classes if classes > 2 else 1), FLOAT64))

    @_has("transform")
    def _view(self, X: Matrix) -> Matrix:
        form = self._transformed or _form_of(
            _transformed(self.estimator, np.ones((1, X.shape[1])), self._input_names())
        )
        return self._through(X, "transform", form)

    def _names_out(self, names: Array) -> Array | None:
        try:
            return self.estimator.get_feature_names_out(names)
        except AttributeError:
            return None

    @_has("predict")
    def predict(self, X: Any) -> Any:
        then = labels_among(self.classes_) if is_classifier(self) else flat
        return output(self._prediction(self._open_like_fit(X)), then)

    @_has("predict_proba")
    def predict_proba(self, X: Any) -> Any:
        return output(self._probabilities(self._open_like_fit(X)), columns=lambda: self.classes_)

    @_has("predict_log_proba")
    def predict_log_proba(self, X: Any) -> Any:
        form = Form((0, len(self.classes_)), FLOAT64)
        return output(
            self._through(self._open_like_fit(X), "predict_log_proba", form), columns=lambda: self.classes_
        )

    @_has("decision_function")
    def decision_function(self, X: Any) -> Any:
        return output(self._decision(self._open_like_fit(X)), flat)

    @_has("score_samples")
    def score_samples(self, X: Any) -> Any:
        return output(self._through(self._open_like_fit(X), "score_samples", Form((0, 1), FLOAT64)), flat)

    @_has("transform")
    def transform(self, X: Any) -> Any:
        return output(self._view(self._open_like_fit(X)))

    def __sklearn_is_fitted__(self) -> bool:
        check_is_fitted(self.estimator)
        return True

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


def _flat(view: Matrix) -> Any:
    return output(view, flat)


def unwrapped(estimator: Any) -> Any:
    """The estimator as its user knows it."""
    return estimator.estimator if isinstance(estimator, Foreign) else estimator
