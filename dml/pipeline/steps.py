"""Fit the steps of pipelines, each distinct one once."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from dml.base.estimator import Fitted
from dml.base.foreign import Foreign, unwrapped
from dml.base.inputs import as_matrix, as_sample
from dml.base.transformer import Transformer
from dml.engine.lockstep.admission import Shared
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.sample import Sample
from dml.engine.signature import signature
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.transforms.columns import select_columns


class Passthrough(Transformer):
    """Stands for a last step that is skipped."""

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        yield from ()
        return Fitted("passthrough")

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return Plan("passthrough", 0, 0)

    def _open_like_fit(self, X: Any) -> Matrix:
        return as_matrix(X)

    def _view(self, X: Matrix) -> Matrix:
        return X

    def _names_out(self, names: Array) -> Array:
        return names


class SharedSteps:
    """The steps fitted to one sample of one matrix, by their parameters and their input."""

    def __init__(self) -> None:
        # Keys contain object ids, so each entry keeps those objects alive to stop the ids being reused.
        self._fits: dict[Hashable, tuple[Shared[tuple[Any, Matrix]], Any]] = {}

    def fitted(
        self, step: Any, X: Matrix, y: Any, sample: Sample, meter: Meter, options: Mapping[str, Any]
    ) -> Solver[tuple[Any, Matrix]]:
        """`step` or its equal, fitted, and the output that the next step learns from."""
        key = id(X), _settings(step), _settings(options)
        if key not in self._fits:
            kept = X, step.get_params(), options
            self._fits[key] = Shared(_fit_and_view(step, X, y, sample, meter, options)), kept
        return self._fits[key][0].result()


def _settings(value: Any) -> Any:
    if isinstance(value, BaseEstimator):
        return type(value), _settings(value.get_params(deep=False))
    if isinstance(value, Mapping):
        return tuple((name, _settings(item)) for name, item in value.items())
    return tuple(map(_settings, value)) if isinstance(value, list | tuple) else signature(value)


def _fit_and_view(
    step: Any, X: Matrix, y: Any, sample: Sample, meter: Meter, options: Mapping[str, Any]
) -> Solver[tuple[Any, Matrix]]:
    fitting, replaced = fit_last(step, X, y, sample, meter, options), None
    if hasattr(step, "_keeping_output"):
        with step._keeping_output() as outputs:
            yield from fitting
        return step, outputs[0]
    if isinstance(step, Foreign):
        replaced = yield from step._fitting_to_feed(fitting)
    else:
        yield from fitting
    view = output_of(step, X)
    return step, view if replaced is None else view.then(replaced, lambda: view.feature_names)


def fit_last(
    step: Any,
    X: Matrix,
    y: Any,
    sample: Sample,
    meter: Meter,
    options: Mapping[str, Any],
    held_out: Sequence[Sample] = (),
) -> Solver[Sequence[Array | None]]:
    """Fit one estimator, and give its squared errors on `held_out` if they need no further pass."""
    others = {name: value for name, value in options.items() if name != "sample_weight"}
    if "sample_weight" in options:
        sample = sample * options["sample_weight"]
    y = step._targets(y, X)
    if held_out and not others and hasattr(step, "_fitting_with_errors"):
        return (yield from step._fitting_with_errors(X, y, sample, meter, held_out))
    _check_options(step, others)
    yield from step._fitting(X, y, sample, meter, **others)
    return [None] * len(held_out)


def _check_options(step: Any, options: Mapping[str, Any]) -> None:
    """Refuse the options that `fit` would refuse, since `_solve` ignores unknown ones."""
    if options:
        try:
            inspect.signature(unwrapped(step).fit).bind_partial(**options)
        except TypeError as error:
            raise TypeError(f"{type(unwrapped(step)).__name__}.fit {error}") from None


def with_samples(options: Mapping[str, Any], X: Matrix) -> dict[str, Any]:
    """Parameters of `fit`, with row weights read once, so that all folds share them."""
    return {
        name: as_sample(value, X)
        if name.endswith("__sample_weight") and not isinstance(value, Sample)
        else value
        for name, value in options.items()
    }


def options_of(names: Sequence[str], options: Mapping[str, Any], X: Matrix) -> dict[str, dict[str, Any]]:
    """For each step, the parameters named `step__parameter`."""
    given: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key, value in with_samples(options, X).items():
        name, _, parameter = key.partition("__")
        if name not in given or not parameter:
            raise ValueError(
                f"Pipeline.fit does not take {key}; write step__parameter, for one of {list(names)}"
            )
        given[name][parameter] = value
    return given


def output_of(step: Any, X: Matrix) -> Matrix:
    """A fitted step's view of `X`, with names if `X` has them."""
    return step._view(X).with_names(
        X.lazy_row_names, lambda: None if X.feature_names is None else step._names_out(X.feature_names)
    )


def planned_output(step: Any, X: Matrix) -> Matrix:
    """A stand-in for an unfitted step's output: as wide as `X`, unless a parameter says less."""
    parameters = unwrapped(step).get_params(deep=False)
    for name in ("n_components", "k", "max_features"):
        if isinstance(width := parameters.get(name), Integral) and 0 < int(width) < X.shape[1]:
            return select_columns(X, np.arange(int(width)))
    return X
