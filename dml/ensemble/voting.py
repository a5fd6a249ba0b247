"""Average different models, fitted on the same passes."""

from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from dml.base.estimator import Fitted, output
from dml.base.foreign import Foreign
from dml.base.inputs import as_weights
from dml.base.parameters import check_choice, check_flag
from dml.base.predictor import Classifier, PredictsInInputPrecision, Regressor
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.ensemble._branches import side_by_side
from dml.ensemble.members import answer, average, in_lockstep, lockstep_plan
from dml.ensemble.named import NamedMembers, is_dropped
from dml.model_selection.evaluation import fit_any
from dml.numerics.arrays import Array, result_dtype
from dml.pipeline.steps import SharedSteps


class _Voting(NamedMembers):
    weights: Any

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        members, meter, shared = self._new_members(), options["fit_meter"], SharedSteps()
        self._weights()
        yield from in_lockstep((fit_any(one, X, y, sample, meter, {}, shared=shared) for one in members), X)
        self._keep(members)
        if isinstance(y, Labels):
            self.classes_ = y.classes
        return Fitted("voting")

    def _plan(self, X: Matrix, y: Any) -> Plan:
        members = self._new_members()
        foreign = [isinstance(member, Foreign) for member in members]
        return lockstep_plan("voting", [member._plan(X, y) for member in members], foreign, X)

    def _weights(self) -> Array:
        kept = np.array([not is_dropped(member) for _, member in self._pairs()])
        if self.weights is not None and np.shape(self.weights) != kept.shape:
            raise ValueError(f"weights must have one number for each of the {len(kept)} estimators")
        weights = np.ones(len(kept)) if self.weights is None else np.asarray(self.weights)
        return as_weights(np.where(kept, weights, 0), len(kept), "weights", "member")[kept]

    def _answers(self, X: Matrix, method: str) -> list[Matrix]:
        return [answer(member, X, method, getattr(self, "classes_", None)) for member in self._members()]


def _votes_softly(voting: "VotingClassifier") -> bool:
    if voting.voting != "soft":
        raise AttributeError(f"predict_proba is not available when voting={voting.voting!r}")
    return True


class VotingClassifier(_Voting, Classifier):
    """The majority of different classifiers, or the mean of their probabilities.

    Members share their passes, so fitting takes as many as the slowest, and predicting takes one. A member
    from another library is fitted on a worker, whose memory must hold `X`.

    Parameters
    ----------
    estimators : list of (name, classifier or "drop")
    voting : {"hard", "soft"}
        Count the members' labels, or average their probabilities. Ties go to the first of `classes_`.
    weights : array of shape (n_estimators,), optional
    flatten_transform : bool
        With soft voting, `transform` gives shape (n_samples, n_members * n_classes) if True, and
        (n_members, n_samples, n_classes) if False. With hard voting it gives positions in `classes_`.

    Attributes
    ----------
    estimators_, named_estimators_, classes_, report_
    """

    def __init__(
        self, estimators: Any, *, voting: str = "hard", weights: Any = None, flatten_transform: bool = True
    ) -> None:
        self.estimators = estimators
        self.voting = voting
        self.weights = weights
        self.flatten_transform = flatten_transform

    def _new_members(self) -> list[Any]:
        check_choice(self.voting, "voting", ("hard", "soft"))
        check_flag(self.flatten_transform, "flatten_transform")
        members = super()._new_members()
        for name, member in zip(self._names(), members, strict=True):
            if self.voting == "soft" and not hasattr(member, "predict_proba"):
                raise ValueError(f"The member {name!r} has no predict_proba, which soft voting needs")
        return members

    @available_if(_votes_softly)
    def _probabilities(self, X: Matrix) -> Matrix:
        return average(X, self._answers(X, "predict_proba"), self._weights(), result_dtype(X.dtype))

    def _class_scores(self, X: Matrix) -> Matrix:
        return average(
            X, self._answers(X, "predict_proba" if self.voting == "soft" else "vote"), self._weights()
        )

    @available_if(_votes_softly)
    def predict_proba(self, X: Any) -> Any:
        """Probabilities of shape (n_samples, n_classes): lazy, unless `X` is in memory."""
        return output(self._probabilities(self._open_like_fit(X)), columns=lambda: self.classes_)

    def _view(self, X: Matrix) -> Matrix:
        return side_by_side(X, self._answers(X, "predict_proba" if self.voting == "soft" else "predict"))

    def transform(self, X: Any) -> Any:
        """Each member's answer: lazy, unless `X` is in memory."""
        values = super().transform(X)
        if self.voting == "hard" or self.flatten_transform:
            return values
        return values.reshape(len(values), -1, len(self.classes_)).transpose(1, 0, 2)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """`fit`, then `transform`."""
        return self.fit(X, y, **fit_params).transform(X)

    def _names_out(self, names: Array) -> Array:
        width = len(self.classes_) if self.voting == "soft" else 1
        return np.array(self._column_names([width] * len(self.estimators_)), dtype=object)


class VotingRegressor(PredictsInInputPrecision, _Voting, Regressor):
    """The weighted mean of different regressors. `transform` gives their predictions side by side.

    Its passes, `estimators`, `weights` and attributes are those of `VotingClassifier`.
    """

    def __init__(self, estimators: Any, *, weights: Any = None) -> None:
        self.estimators = estimators
        self.weights = weights

    def _prediction(self, X: Matrix) -> Matrix:
        return average(X, self._answers(X, "predict"), self._weights())

    def _view(self, X: Matrix) -> Matrix:
        return side_by_side(X, self._answers(X, "predict"))

    def _names_out(self, names: Array) -> Array:
        return np.array(self._column_names([1] * len(self.estimators_)), dtype=object)
