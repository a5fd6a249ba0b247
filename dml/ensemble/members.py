"""What ensembles of any estimators share: fitting members of any library, and their predictions as views."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import Tags, get_tags

from dml.base.delegation import innermost
from dml.base.foreign import Foreign, unwrapped
from dml.base.predictor import Predictor
from dml.engine.budget import Budget
from dml.engine.lockstep.admission import within_memory
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.requests.many_fits import plan_together
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.ensemble._branches import side_by_side
from dml.ensemble._votes import Average, Lookup
from dml.metrics.held_out import response_view
from dml.model_selection.evaluation import fresh
from dml.numerics.arrays import FLOAT64, Array
from dml.pipeline.pipeline import adopt
from dml.transforms.linear_combination import LinearCombination
from dml.transforms.missing import FillLeftOut


class Ensemble(Predictor):
    """`_solve` gets the fit's `meter` among its options, and ends with `_keep`."""

    estimators_: list[Any]
    # For the fitted members from other libraries, by position.
    _adapters: dict[int, Foreign]
    # A member that needs `y` in memory loads it.
    _lazy_targets = True

    def _fitting(self, X: Matrix, y: Any, sample: Sample, meter: Meter, **options: Any) -> Solver[Any]:
        return super()._fitting(X, y, sample, meter, **options, fit_meter=meter)

    def _templates(self) -> list[Any]:
        """The unfitted members, as far as the parameters are valid."""
        raise NotImplementedError

    def _new_member(self, template: Any, name: str) -> Any:
        adopt(template)
        wanted, kind = (is_classifier, "classifier") if is_classifier(self) else (is_regressor, "regressor")
        if not wanted(template):
            raise ValueError(f"{name} should be a {kind}, but is a {type(template).__name__}")
        return fresh(template)

    def _seeded_member(self, state: int) -> Any:
        """A copy of the one template, with every `random_state` in it set."""
        member = self._new_member(self._templates()[0], "estimator")
        names = [name for name in member.get_params() if name.rpartition("__")[2] == "random_state"]
        return member.set_params(**{name: (state + step) % 2**31 for step, name in enumerate(names)})

    def _keep(self, members: Sequence[Any]) -> None:
        self.estimators_ = [unwrapped(member) for member in members]
        self._adapters = {index: one for index, one in enumerate(members) if isinstance(one, Foreign)}

    def _members(self) -> list[Any]:
        return [
            self._adapters[index] if unwrapped(self._adapters.get(index)) is member else adopt(member)
            for index, member in enumerate(self.estimators_)
        ]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = [get_tags(one).input_tags for one in self._templates() if hasattr(one, "__sklearn_tags__")]
        tags.input_tags.allow_nan = all(one.allow_nan for one in inputs)
        tags.input_tags.sparse = all(one.sparse for one in inputs)
        return tags


def in_lockstep(solvers: Iterable[Solver[Any]], X: Matrix) -> Solver[list[Any]]:
    """Run the solvers on shared passes, within half of the memory limit. The rest is left for reading."""
    return within_memory(solvers, Budget.of(X.source).shared_limit // 2)


def lockstep_plan(name: str, plans: Sequence[Plan], foreign: Sequence[bool], X: Matrix) -> Plan:
    """dml's members share their passes while memory lasts; each of the others reads for itself."""
    limit = Budget.of(X.source).shared_limit
    shared = [plan for plan, alone in zip(plans, foreign, strict=True) if not alone]
    passes = sum(plan.passes for plan in plans) - sum(plan.passes for plan in shared)
    memory = max(plan.memory for plan in plans)
    if not shared:
        return Plan(name, passes, memory)
    together = plan_together(name, shared, limit // 2)
    memory = max(memory, together.memory, min(sum(plan.memory for plan in shared), limit))
    return Plan(name, passes + together.passes, memory, together.tasks)


def answerable(X: Matrix, sample: Sample) -> Matrix:
    """`X` with no NaN or infinity outside `sample`, so that members can predict for every row."""
    return X if observations(X, sample)[0] == X.shape[0] else X.then(FillLeftOut(sample))


def answer(member: Any, X: Matrix, method: str, classes: Array | None = None) -> Matrix:
    """A member's answer, in terms of the ensemble's `classes`, of which it may know only some.

    A classifier's "predict" is one column of positions, and its "vote" is a one in that class's column.
    """
    model, view = innermost(member, X)
    view = response_view(model, view, "predict" if method == "vote" else method)
    if classes is None:
        return view
    known = np.searchsorted(classes, model.classes_)
    complete = np.array_equal(known, np.arange(len(classes)))
    if method == "predict":
        return view if complete else view.then(Lookup(known[:, None].astype(np.int32)))
    if method == "decision_function":
        if not complete:
            raise ValueError(
                f"A member was fitted to only the classes {model.classes_.tolist()}, so its "
                "decision_function cannot be combined with the others'"
            )
        return _times(view, np.array([[-1.0], [1.0]])) if view.shape[1] == len(classes) == 2 else view
    columns = np.eye(len(classes))[known]
    return view.then(Lookup(columns)) if method == "vote" else view if complete else _times(view, columns)


def _times(view: Matrix, right: Array) -> Matrix:
    return view.then(LinearCombination(np.arange(len(right)), right, np.zeros(right.shape[1])))


def average(X: Matrix, answers: Sequence[Matrix], weights: Array, dtype: np.dtype = FLOAT64) -> Matrix:
    """The weighted mean of views of `X`. That of linear models is one linear model."""
    chains = [view.transforms[len(X.transforms) :] for view in answers]
    linear = [chain[0] for chain in chains if len(chain) == 1 and isinstance(chain[0], LinearCombination)]
    if len(linear) < len(answers) or dtype != FLOAT64:
        return side_by_side(X, answers).then(Average(weights, dtype))
    total, offset = np.zeros((X.shape[1], answers[0].shape[1])), np.zeros(answers[0].shape[1])
    for share, step in zip(weights / weights.sum(), linear, strict=True):
        total[step.columns] += share * step.weights
        offset += share * step.offset
    columns = np.unique(np.concatenate([step.columns for step in linear]))
    return X.then(LinearCombination(columns, total[columns], offset))
