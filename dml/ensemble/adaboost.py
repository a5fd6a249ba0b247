"""AdaBoost: SAMME (Zhu et al., 2009) for classes, and AdaBoost.R2 (Drucker, 1997) for values.

Each round fits a member to the row weights `w`, which add up to 1, finds each row's loss `l_i`, and sets

    e = sum_i w_i l_i,    alpha = learning_rate * (log((1 - e) / e) + log(K - 1)),    w_i *= exp(alpha l_i)

For `K` classes, `l_i` is 1 for a wrong label and else 0, and the model is the members' vote weighted by
`alpha`. For values, `K` is 2, `l_i` is the `loss` of the row's error over the largest error, each member is
fitted to a Poisson bootstrap drawn by `w`, and the model is the members' median weighted by `alpha`.

dml's trees share one binning, so X is read twice in all. Any other member costs its own fit and one more pass
in each round. The rows' weights and predictions are in a `RowState`.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, flat, output
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_number
from dml.base.predictor import ProbabilisticClassifier, Regressor, labels_among
from dml.base.targets import Labels
from dml.engine.log import log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.rows.long_vectors import is_long, observations
from dml.engine.sample import Sample, Weights, weights_in
from dml.engine.solver import Solver
from dml.ensemble import _reweighting as rule
from dml.ensemble._boosted import SammeScores, WeightedMedian
from dml.ensemble._branches import side_by_side
from dml.ensemble.members import Ensemble, answer
from dml.ensemble.rounds import ROW_BYTES, Rounds, TreeRounds
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.storage.row_vectors import RowValues
from dml.transforms.best_column import BestColumn
from dml.transforms.softmax import Softmax
from dml.tree._grow.binning import scratch_folder
from dml.tree._grow.row_state import RowState, summed
from dml.tree._grow.tree_outputs import TreePredictions
from dml.tree.decision_tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from dml.tree.fitting import plan_trees


class _RoundLoss(NamedTuple):
    """Each row's loss from 0 to 1 under one member, and the largest that there can be."""

    losses: RowValues
    largest: float


class _AdaBoost(Ensemble):
    estimator: Any
    n_estimators: int
    learning_rate: float
    random_state: Any

    @abstractmethod
    def _default_member(self) -> DecisionTree: ...

    @abstractmethod
    def _round_loss(self, rounds: Rounds, predicted: RowValues) -> _RoundLoss: ...

    def _training_weights(
        self, rounds: Rounds, weights: RowValues, generator: np.random.Generator
    ) -> RowValues:
        return weights

    def _templates(self) -> list[Any]:
        return [self._default_member() if self.estimator is None else self.estimator]

    def _member(self) -> Any:
        """The unfitted member. Checks the parameters."""
        check_number(self.n_estimators, "n_estimators", least=1, integer=True)
        check_number(self.learning_rate, "learning_rate", strict=True)
        return self._seeded_member(0)

    def _next_member(self, template: Any, state: int) -> Any:
        if not isinstance(template, DecisionTree):
            return self._seeded_member(state)
        # On small data, cloning would take longer than growing the tree.
        tree = copy(template)
        tree.random_state = state
        return tree

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        is_tree, meter = isinstance(self._member(), DecisionTree), options["fit_meter"]
        self.estimator_ = clone(self._templates()[0])
        if isinstance(y, Labels):
            self.classes_, self.n_classes_ = y.classes, len(y.classes)
        route = "one binning for all rounds" if is_tree else "a whole fit in each round"
        log_taken("AdaBoost", route, f"up to {self.n_estimators:,} of {type(self.estimator_).__name__}")
        with scratch_folder() as folder, closing(RowState(X)) as state:
            rounds = (
                TreeRounds(state, y, sample, meter, self.n_estimators, folder)
                if is_tree
                else Rounds(state, y, sample, meter)
            )
            self._keep((yield from self._boost(rounds)))
        return Fitted(rounds.solver)

    def _boost(self, rounds: Rounds) -> Solver[list[Any]]:
        X, y, sample, state = rounds.X, rounds.y, rounds.sample, rounds.state
        chance = 1 - 1 / np.count_nonzero(y.totals(X, sample)[0]) if isinstance(y, Labels) else 0.5
        unscaled, total = state.store("weights", FLOAT64, weights_in, sample)
        generator = np.random.default_rng(as_seed(self.random_state))
        template, members = self._member(), []
        self.estimator_weights_, self.estimator_errors_ = (
            np.zeros(self.n_estimators),
            np.ones(self.n_estimators),
        )
        for number in range(self.n_estimators):
            weights = state.derived(rule.shares, unscaled, total, sample)
            member = self._next_member(template, int(generator.integers(2**31)))
            predicted = yield from rounds.fit(
                member, Weights(self._training_weights(rounds, weights, generator))
            )
            losses, largest = self._round_loss(rounds, predicted)
            error = float(np.divide(*summed(X, rule.loss_and_weight, losses, weights)))
            useless = error > 0 and error >= chance
            if useless and number:
                break
            if useless and is_classifier(self):
                raise ValueError(
                    f"The first member is no better than chance (error {error:.3g}); use a stronger one"
                )
            members.append(member)
            if useless or error <= 0:
                self.estimator_weights_[number], self.estimator_errors_[number] = 1.0, error
                break
            alpha = self.learning_rate * math.log((1 - error) / error * chance / (1 - chance))
            self.estimator_weights_[number], self.estimator_errors_[number] = alpha, error
            unscaled, total = state.store("weights", FLOAT64, rule.raised, weights, losses, largest, alpha)
        return members

    def _plan(self, X: Matrix, y: Any) -> Plan:
        member = self._member()
        if isinstance(member, DecisionTree):
            return plan_trees(X, y, member, 1, 1.0, self.n_estimators, ROW_BYTES)
        each = member._plan(X, y)
        return Plan(
            Rounds.solver,
            self.n_estimators * (each.passes + 1),
            each.memory + (0 if is_long(X) else ROW_BYTES * X.shape[0]),
            each.tasks,
        )

    def _side_by_side(self, X: Matrix, count: int | None) -> tuple[Matrix, Array]:
        """The predictions of the first `count` members, and their weights as shares of the total."""
        members = self._members()[:count]
        if isinstance(members[0], DecisionTree):
            view = X.then(TreePredictions(tuple(member.tree_ for member in members), is_classifier(self)))
        else:
            classes = getattr(self, "classes_", None)
            view = side_by_side(X, [answer(member, X, "predict", classes) for member in members])
        alpha = self.estimator_weights_[: len(members)]
        return view, alpha / alpha.sum()

    def _stages(
        self, X: Any, view: Callable[[Matrix, int], Matrix], then: Callable[[Any], Any] | None = None
    ) -> Iterator[Any]:
        matrix = self._open_like_fit(X)
        return (output(view(matrix, count), then) for count in range(1, len(self.estimators_) + 1))

    def staged_score(self, X: Any, y: Any, sample_weight: Any = None) -> Iterator[float]:
        """`score` after each round, in one pass for each."""
        matrix, stage = self._open_like_fit(X), copy(self)
        for count in range(1, len(self.estimators_) + 1):
            stage.estimators_ = self.estimators_[:count]
            yield stage.score(matrix, y, sample_weight)  # type: ignore[attr-defined]

    @property
    def feature_importances_(self) -> Array:
        """The members' importances, weighted by `estimator_weights_`, of shape (n_features,)."""
        check_is_fitted(self)
        importances = [member.feature_importances_ for member in self.estimators_]
        return np.average(importances, axis=0, weights=self.estimator_weights_[: len(importances)])


class AdaBoostClassifier(_AdaBoost, ProbabilisticClassifier):
    """Members fitted in turn, each with more weight on the rows that the last got wrong (SAMME).

    With dml's trees as members, `X` is read twice and binned once for all the rounds; if its codes go to
    `dml.scratch`, a round costs a pass over them for each level, and one more. Any other member costs its own
    fit and one pass a round. About 64 bytes a row stay in memory; for long lazy data, up to 36 are in
    `dml.scratch` instead.

    Parameters
    ----------
    estimator : classifier or None
        None means `DecisionTreeClassifier(max_depth=1)`.
    n_estimators : int
        The most rounds. A perfect member, or one no better than chance, ends them.
    learning_rate : float
    random_state : int or None

    Attributes
    ----------
    estimators_ : list of classifiers
    estimator_weights_, estimator_errors_ : (n_estimators,)
    classes_ : (n_classes,)
    feature_importances_ : (n_features,)
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.n_estimators = estimator, n_estimators
        self.learning_rate, self.random_state = learning_rate, random_state

    def _default_member(self) -> DecisionTree:
        return DecisionTreeClassifier(max_depth=1)

    def _round_loss(self, rounds: Rounds, predicted: RowValues) -> _RoundLoss:
        return _RoundLoss(rounds.state.derived(rule.wrong, predicted, rounds.y.codes), 1.0)

    def _decision(self, X: Matrix, count: int | None = None, factor: float = 1.0) -> Matrix:
        predictions, shares = self._side_by_side(X, count)
        return predictions.then(SammeScores(shares, self.n_classes_, result_dtype(X.dtype), factor))

    def _probabilities(self, X: Matrix, count: int | None = None) -> Matrix:
        if self.n_classes_ == 1:
            return answer(self._members()[0], X, "vote", self.classes_)
        return self._decision(X, count, 1 / (self.n_classes_ - 1)).then(Softmax(result_dtype(X.dtype)))

    def decision_function(self, X: Any) -> Any:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two: lazy, unless `X` is in memory."""
        return output(self._decision(self._open_like_fit(X)), flat)

    def staged_decision_function(self, X: Any) -> Iterator[Any]:
        """`decision_function` after each round."""
        return self._stages(X, self._decision, flat)

    def staged_predict_proba(self, X: Any) -> Iterator[Any]:
        """`predict_proba` after each round."""
        return self._stages(X, self._probabilities)

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """`predict` after each round."""
        labels = labels_among(self.classes_)
        return self._stages(
            X, lambda matrix, count: self._probabilities(matrix, count).then(BestColumn()), labels
        )


class AdaBoostRegressor(_AdaBoost, Regressor):
    """The weighted median of members fitted in turn to Poisson bootstraps that favour the worst rows.

    Its passes, memory and attributes are those of `AdaBoostClassifier`.

    Parameters
    ----------
    estimator : regressor or None
        None means `DecisionTreeRegressor(max_depth=3)`.
    loss : {"linear", "square", "exponential"}
        Of each row's error, relative to the largest.
    n_estimators, learning_rate, random_state
        As in `AdaBoostClassifier`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        learning_rate: float = 1.0,
        loss: str = "linear",
        random_state: Any = None,
    ) -> None:
        self.estimator, self.n_estimators, self.loss = estimator, n_estimators, loss
        self.learning_rate, self.random_state = learning_rate, random_state

    def _default_member(self) -> DecisionTree:
        return DecisionTreeRegressor(max_depth=3)

    def _member(self) -> Any:
        check_choice(self.loss, "loss", rule.LOSSES)
        return super()._member()

    def _training_weights(
        self, rounds: Rounds, weights: RowValues, generator: np.random.Generator
    ) -> RowValues:
        rows, total = observations(rounds.X, rounds.sample)[0], 0.0
        while not total:
            seed = int(generator.integers(2**63))
            counts, total = rounds.state.store("counts", np.uint32, rule.drawn, weights, rows, seed)
        return counts

    def _round_loss(self, rounds: Rounds, predicted: RowValues) -> _RoundLoss:
        errors = rounds.state.derived(rule.errors, predicted, rounds.y, rounds.sample)
        largest = summed(rounds.X, rule.largest, errors, merge=max) or 1.0
        losses = rounds.state.derived(rule.relative_losses, errors, largest, self.loss)
        return _RoundLoss(losses, float(rule.LOSSES[self.loss](1.0)))

    def _prediction(self, X: Matrix, count: int | None = None) -> Matrix:
        predictions, shares = self._side_by_side(X, count)
        return predictions.then(WeightedMedian(shares, result_dtype(X.dtype)))

    def staged_predict(self, X: Any) -> Iterator[Any]:
        """`predict` after each round."""
        return self._stages(X, self._prediction, flat)
