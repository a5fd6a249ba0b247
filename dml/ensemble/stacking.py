"""Fit a final model to the out-of-fold predictions of others."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dml.base.columns import matched_to
from dml.base.delegation import Delegating, inner_has
from dml.base.estimator import Fitted, output
from dml.base.folds import make_folds
from dml.base.foreign import Foreign, unwrapped
from dml.base.parameters import check_choice, check_flag
from dml.base.planning import planned_folds
from dml.base.predictor import Classifier, PredictsInInputPrecision, Regressor
from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.requests.many_fits import on_samples
from dml.engine.rows.long_vectors import is_long
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.ensemble._branches import Given, side_by_side
from dml.ensemble._stacked import as_columns, as_input, joined
from dml.ensemble.members import answer, answerable, in_lockstep, lockstep_plan
from dml.ensemble.named import NamedMembers
from dml.linear_model import LogisticRegression, RidgeCV
from dml.model_selection.evaluation import fit_any, fresh
from dml.model_selection.out_of_fold import out_of_fold
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.pipeline.pipeline import adopt
from dml.reductions.written_rows import written_rows
from dml.storage.row_vectors import mapped
from dml.transforms.columns import select_columns
from dml.tree._grow.row_state import uses_scratch

_METHODS = "predict_proba", "decision_function", "predict"


class _Stacking(Delegating, NamedMembers):
    final_estimator: Any
    cv: Any
    passthrough: bool

    # `transform` gives the members' predictions, which are the final model's input.
    transform, fit_transform = NamedMembers.transform, NamedMembers.fit_transform

    def _final_template(self) -> Any:
        if self.final_estimator is not None:
            return self.final_estimator
        return LogisticRegression() if is_classifier(self) else RidgeCV()

    def _new_member(self, template: Any, name: str) -> Any:
        # A regressor's predictions of the classes' positions may serve a classifier.
        return fresh(template) if is_regressor(adopt(template)) else super()._new_member(template, name)

    def _methods(self, members: list[Any]) -> list[str]:
        check_flag(self.passthrough, "passthrough")
        wanted = getattr(self, "stack_method", "predict")
        check_choice(wanted, "stack_method", ("auto", *_METHODS))
        methods = []
        for name, member in zip(self._names(), members, strict=True):
            found = [method for method in _METHODS if wanted in ("auto", method) and hasattr(member, method)]
            if not found:
                raise ValueError(f"The member {name!r} has no {wanted}")
            methods.append(found[0])
        return methods

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        members, meter = self._new_members(), options["fit_meter"]
        final = super()._new_member(self._final_template(), "final_estimator")
        self.stack_method_ = self._methods(members)
        # Prefit members answer in terms of their own classes, which `y` need not have.
        self._labels = y.classes if isinstance(y, Labels) and not self._prefit else None
        in_scratch = uses_scratch(X)
        _prediction_bytes(X, y, len(members), in_scratch)
        if self._prefit:
            for template in self._templates():
                check_is_fitted(template)
                if matched_to(X, template) is not X:
                    raise ValueError(
                        'With cv="prefit", X must have the columns and alleles of each member, in their order'
                    )
                adopt(template)._open_like_fit(X)
            self._keep([adopt(template) for template in self._templates()])
            asked = answerable(X, sample)
            answers = self._answers(asked)
            self._widths = [view.shape[1] for view in answers]
            view = side_by_side(asked, answers)
            values = yield from written_rows(view, view.shape) if in_scratch else ask(view, Collect())
        else:
            columns = yield from self._out_of_fold(members, X, y, sample, meter)
            self._keep(members)
            self._widths, values = [part.shape[1] for part in columns], joined(columns, X, in_scratch)
            del columns
        values = mapped(values, FLOAT64, np.asarray)
        inputs = side_by_side(X, [X.then(Given(values)), X]) if self.passthrough else as_input(values)
        yield from fit_any(final, inputs, y, sample, meter, {})
        self.final_estimator_ = unwrapped(final)
        self._final_adapter = final if isinstance(final, Foreign) else None
        if isinstance(y, Labels):
            self.classes_ = final.classes_
        return Fitted("stacking")

    @property
    def _prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _out_of_fold(
        self, members: list[Any], X: Matrix, y: Any, sample: Sample, meter: Meter
    ) -> Solver[Any]:
        """Each member's columns for the final model. Its fit to all the rows shares the folds' passes."""
        folds = make_folds(self.cv, X, y, sample)
        numbers = mapped(y.codes, FLOAT64, np.asarray) if isinstance(y, Labels) else y

        def fit_and_predict(member: Any, method: str) -> list[Solver[Any]]:
            targets = y if is_classifier(member) else numbers
            return [
                out_of_fold(member, X, targets, folds, meter, method, lazy=True),
                fit_any(member, X, targets, folds.everything, meter, {}),
            ]

        pairs = list(zip(members, self.stack_method_, strict=True))
        found = yield from in_lockstep((solver for pair in pairs for solver in fit_and_predict(*pair)), X)
        return [
            as_columns(values, method, y.classes if is_classifier(member) else None, sample)
            for (member, method), values in zip(pairs, found[::2], strict=True)
        ]

    def _plan(self, X: Matrix, y: Any) -> Plan:
        members, targets = self._new_members(), None if y is None else self._targets(y, X)
        self._methods(members)
        held = _prediction_bytes(X, targets, len(members), is_long(X))
        final = super()._new_member(self._final_template(), "final_estimator")
        last = final._plan(X, y) if self.passthrough else Plan("", 0, 0)
        if self._prefit:
            return Plan("stacking", 1 + last.passes, held + last.memory)
        folds = planned_folds(self.cv, X, is_classifier(self), targets)
        samples = [*(split.train for split in folds), folds.everything]
        plans, foreign = [], []
        for member in members:
            plan = member._plan(X, y if is_classifier(member) == is_classifier(self) else None)
            plans += [on_samples(plan, [sample]) for sample in samples]
            foreign += [isinstance(member, Foreign)] * len(samples)
        plan = lockstep_plan("stacking", plans, foreign, X)
        memory = max(plan.memory, held + last.memory)
        return replace(plan, passes=plan.passes + 1 + last.passes, memory=memory)

    def _answers(self, X: Matrix) -> list[Matrix]:
        answers = []
        for member, method in zip(self._members(), self.stack_method_, strict=True):
            classes = None
            if is_classifier(member):
                classes = member.classes_ if self._labels is None else self._labels
            view = answer(member, X, method, classes)
            # Two probabilities add up to 1, so the first is redundant.
            answers.append(
                select_columns(view, [1]) if method == "predict_proba" and view.shape[1] == 2 else view
            )
        return answers

    def _view(self, X: Matrix) -> Matrix:
        return side_by_side(X, self._answers(X) + [X] * self.passthrough)

    def _names_out(self, names: Array) -> Array:
        return np.array(
            [*self._column_names(self._widths), *(names if self.passthrough else [])], dtype=object
        )

    def _last(self) -> Any:
        final = getattr(self, "final_estimator_", None)
        if final is not None and unwrapped(self._final_adapter) is final:
            return self._final_adapter
        try:
            return adopt(self._final_template() if final is None else final)
        except TypeError:
            return None  # `fit` says what is wrong with it.

    def _inner(self, X: Matrix) -> tuple[Any, Matrix]:
        return self._last(), self._view(X)


class StackingClassifier(_Stacking, Classifier):
    """A final classifier, fitted to what the members predict for rows that they did not see.

    All members and folds share their passes: fitting takes those of the slowest, and one to predict. The
    final model then learns from those predictions, which are in memory or, if they are long, in
    `dml.scratch`. Predicting takes one pass.

    Parameters
    ----------
    estimators : list of (name, estimator or "drop")
    final_estimator : classifier, optional
        The default is `LogisticRegression()`.
    cv : int, splitter, iterable of splits, "prefit" or None
        Each row must be held out once. None means 5 stratified folds. With "prefit" the members are used
        as they are, so fit on rows that they have not seen.
    stack_method : {"auto", "predict_proba", "decision_function", "predict"}
        "auto" takes the first of those that a member has.
    passthrough : bool
        The final model also gets the columns of `X`, and so makes passes of its own.

    Attributes
    ----------
    estimators_, named_estimators_, final_estimator_, stack_method_, classes_, report_
    """

    def __init__(
        self,
        estimators: Any,
        final_estimator: Any = None,
        *,
        cv: Any = None,
        stack_method: str = "auto",
        passthrough: bool = False,
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.stack_method = stack_method
        self.passthrough = passthrough

    @available_if(inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        """Probabilities of shape (n_samples, n_classes): lazy, unless `X` is in memory."""
        matrix = self._open_like_fit(X)
        dtype = result_dtype(matrix.dtype)
        return output(self._probabilities(matrix), lambda values: values.astype(dtype), lambda: self.classes_)


class StackingRegressor(PredictsInInputPrecision, _Stacking, Regressor):
    """A final regressor, by default `RidgeCV()`, fitted to the members' out-of-fold predictions.

    Its passes, parameters and attributes are those of `StackingClassifier`, without the classes.
    """

    def __init__(
        self, estimators: Any, final_estimator: Any = None, *, cv: Any = None, passthrough: bool = False
    ) -> None:
        self.estimators = estimators
        self.final_estimator = final_estimator
        self.cv = cv
        self.passthrough = passthrough


def _prediction_bytes(X: Matrix, y: Any, members: int, in_scratch: bool) -> int:
    """What the client holds of the members' predictions, or a refusal."""
    if in_scratch:
        return 0
    needed = (
        16 * X.shape[0] * members * (len(y.classes) if isinstance(y, Labels) and len(y.classes) > 2 else 1)
    )
    Budget.here().require(needed, "Holding the members' predictions of every row")
    return needed
