"""The Pipeline, and `adopt`, which lets any estimator be driven in lockstep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import sklearn.pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dml.base.columns import without_other_columns
from dml.base.delegation import Delegating, inner_has
from dml.base.estimator import Estimator, output
from dml.base.foreign import Foreign, unwrapped
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.requests.many_fits import after_fitted_steps
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.metrics.scoring import Scored, resolved, score_of, targets_for
from dml.numerics.arrays import Array
from dml.pipeline.steps import Passthrough, SharedSteps, fit_last, options_of, output_of, planned_output
from dml.transforms.foreign_method import ReplaceRows


def adopt(estimator: Any) -> Any:
    """`estimator` with dml's private interface: itself, a dml Pipeline of the same steps, or a `Foreign`."""
    if isinstance(estimator, Estimator):
        return estimator
    if type(estimator) is sklearn.pipeline.Pipeline and any(
        not isinstance(adopt(step), Foreign) for _, step in estimator.steps if not _is_skipped(step)
    ):
        return Pipeline(list(estimator.steps))
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise TypeError(f"Expected an estimator, an instance with a fit method, but got {estimator!r}")
    return Foreign(estimator)


def _is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def _for_learning_only(view: Matrix, X: Matrix) -> bool:
    """Whether a step's `fit_transform` went into this view of `X`. Scores come from `transform`."""
    return any(isinstance(step, ReplaceRows) for step in view.transforms[len(X.transforms) :])


class Pipeline(Delegating, sklearn.pipeline.Pipeline):
    """scikit-learn's Pipeline, with each step reading a lazy view of `X` that keeps its column names.

    Fitting takes the sum of the steps' passes, and predicting takes one. Nothing between steps is stored.
    A step from another library gets its input in one worker's memory, so put it after those that shrink `X`.

    Parameters
    ----------
    steps : list of (name, estimator)
        All but the last transform. "passthrough" skips a step.

    Attributes
    ----------
    named_steps, classes_, n_features_in_, feature_names_in_, alleles_in_
    report_ : dml.Report
        Of all the steps together.
    """

    # Parameters of scikit-learn's that have no meaning for views.
    memory, verbose, transform_input = None, False, None
    # For the fitted steps from other libraries, by name.
    _adapters: dict[str, Foreign]
    _outputs: list[Matrix] | None = None

    def __init__(self, steps: list[tuple[str, Any]]) -> None:
        self.steps = steps

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice) or index.step not in (1, None):
            return super().__getitem__(index)
        part = type(self)(self.steps[index])
        if hasattr(self, "_adapters"):
            part._adapters = self._adapters
        return part

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each step in turn. `sample_weight` goes to every step, and `step__name` to one."""
        return self._fit(X, y, params.pop("sample_weight", None), **params)

    @available_if(inner_has("transform"))
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, and the last step's output for the same rows: lazy, unless `X` is in memory."""
        matrix = self._open(X)
        with self._keeping_output() as outputs:
            self.fit(matrix, y, **params)
        return output(outputs[0]) if _for_learning_only(outputs[0], matrix) else self.transform(matrix)

    @available_if(lambda self: hasattr(unwrapped(self._last()), "fit_predict"))
    def fit_predict(self, X: Any, y: Any = None, **params: Any) -> Any:
        """`fit`, then the last step's labels for the same rows."""
        matrix = self._open(X)
        last = unwrapped(self.fit(matrix, y, **params)._last())
        return last.labels_ if hasattr(last, "labels_") else self.predict(matrix)

    @available_if(lambda self: hasattr(unwrapped(self._last()), "score"))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The last step's score, in one pass."""
        return score_of(None, self, self._open_like_fit(X), y, sample_weight)["score"]

    @property
    def alleles_in_(self) -> Array:
        """Those of the first step, if it was fitted to genotypes."""
        return self._adopted()[0][1].alleles_in_

    def _own_scoring(self) -> Any:
        return resolved(None, self._last())

    def _adopted(self) -> list[tuple[str, Any]]:
        """The steps that are not skipped, and the last in any case."""
        kept = getattr(self, "_adapters", {})
        steps = [
            (name, kept[name] if name in kept and kept[name].estimator is step else adopt(step))
            for name, step in self.steps
            if not _is_skipped(step)
        ]
        return steps if self.steps and not _is_skipped(self.steps[-1][1]) else [*steps, ("", Passthrough())]

    def _last(self) -> Any:
        try:
            return self._adopted()[-1][1]
        except (TypeError, ValueError):
            return None  # `fit` says what is wrong with the steps.

    def _inner(self, X: Matrix) -> tuple[Any, Matrix]:
        *front, (_, last) = self._adopted()
        for _, step in front:
            X = output_of(step, step._open_like_fit(X))
        return last, last._open_like_fit(X)

    def _open(self, X: Any) -> Matrix:
        self._check_steps()
        return self._adopted()[0][1]._open(X)

    def _open_like_fit(self, X: Any) -> Matrix:
        check_is_fitted(self)
        # The first step that knows its columns matches them, in `_inner`.
        return self._open(without_other_columns(X, self))

    def _names_out(self, names: Array) -> Array | None:
        for _, step in self._adopted():
            names = None if names is None else step._names_out(names)
        return names

    def _check_steps(self) -> None:
        if not isinstance(self.steps, list | tuple) or not self.steps:
            raise ValueError(f"steps must be a list of (name, estimator), not {self.steps!r}")
        names = [name for name, _ in self.steps]
        if len(set(names)) < len(names) or any("__" in name or name == "steps" for name in names):
            raise ValueError(f"The names of steps must differ, and have no '__' in them: {names}")
        for name, step in self._adopted()[:-1]:
            if not hasattr(step, "transform"):
                raise TypeError(f"Step {name!r} does not transform, so it can only be the last")

    def _targets(self, y: Any, X: Matrix) -> Any:
        self._check_steps()
        return targets_for(self._last(), y, X)

    def _fitting(self, X: Matrix, y: Any, sample: Sample, meter: Meter, **options: Any) -> Solver[Self]:
        # The names and the width of the input are the first step's.
        yield from self._solve(X, y, sample, meter=meter, **options)
        return self

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Any]:
        meter = options.pop("meter", None) or Meter()
        return (yield from self._fit_steps(X, y, sample, meter, options))

    def _fit_steps(
        self,
        X: Matrix,
        y: Any,
        sample: Sample,
        meter: Meter,
        options: Mapping[str, Any],
        held_out: Sequence[Sample] = (),
        shared: SharedSteps | None = None,
    ) -> Solver[tuple[Scored, Sequence[Array | None]]]:
        """As `fit_last`. Pipelines that are given one `shared` fit their common first steps once."""
        self._check_steps()
        *front, (last_name, last) = steps = self._adopted()
        given = options_of([name for name, _ in steps], options, X)
        shared, fitted, view = shared or SharedSteps(), {}, X
        for name, step in front:
            fitted[name], view = yield from shared.fitted(step, view, y, sample, meter, given[name])
        held = () if _for_learning_only(view, X) else held_out
        errors: Sequence[Array | None] = [None] * len(held_out)
        if self._outputs is None:
            errors = (yield from fit_last(last, view, y, sample, meter, given[last_name], held)) or errors
        else:
            self._outputs.append(
                (yield from shared.fitted(last, view, y, sample, meter, given[last_name]))[1]
            )
        fitted[last_name] = last
        self.steps = [(name, unwrapped(fitted.get(name, step))) for name, step in self.steps]
        self._adapters = {name: step for name, step in fitted.items() if isinstance(step, Foreign)}
        solvers = " + ".join(step.report_.solver for name, step in fitted.items() if name)
        self.report_ = meter.report(solvers, last.report_.error_estimate)
        return Scored(self, last, self._inner(X)[1] if _for_learning_only(view, X) else view), errors

    @contextmanager
    def _keeping_output(self) -> Iterator[list[Matrix]]:
        """A fit in this context adds the view that a later step should learn from."""
        self._outputs = []
        try:
            yield self._outputs
        finally:
            del self._outputs

    def _plan(self, X: Matrix, y: Any) -> Plan:
        self._check_steps()
        plans = []
        for name, step in self._adopted():
            plans += [step._plan(X, y)] if name else []
            X = planned_output(step, X)
        memory = max((plan.memory for plan in plans), default=0)
        solver, passes = " + ".join(plan.solver for plan in plans), sum(plan.passes for plan in plans)
        main = plans[-1] if plans else Plan(solver, 0, 0)
        main = after_fitted_steps(main) if passes > main.passes else main
        tasks = max((plan.tasks for plan in plans), default=0)
        return replace(main, solver=solver, passes=passes, memory=memory, tasks=tasks)

    def __sklearn_tags__(self) -> Tags:
        tags = sklearn.pipeline.Pipeline.__sklearn_tags__(self)
        if (last := self._last()) is not None:
            steps = [get_tags(step) for _, step in self._adopted()]
            tags.target_tags.required = any(step.target_tags.required for step in steps)
            tags.transformer_tags = get_tags(last).transformer_tags
        return tags


def make_pipeline(*steps: Any) -> Pipeline:
    """A Pipeline whose steps are named after their classes, in lower case."""
    return Pipeline(sklearn.pipeline.make_pipeline(*steps).steps)
