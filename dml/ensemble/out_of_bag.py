"""What bagging and forests share: a bag for each member, and scores from the rows that it left out."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, r2_score

from dml.base.targets import Labels
from dml.engine.bootstrap import Bootstrap
from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.ensemble.bags import draw_bags
from dml.ensemble.members import answerable
from dml.numerics.arrays import Array
from dml.numerics.hashing import random_bits

# For each row, beside its prediction: its weight, its target and the metric's copies of them.
_SCORING_BYTES = 48


class Bagged:
    """A subclass gives `_out_of_bag`."""

    n_estimators: int
    bootstrap: bool
    oob_score: Any
    _drawn_by_class = False

    def _out_of_bag(self, X: Matrix, bags: tuple[Bootstrap, ...]) -> Matrix:
        """The mean answer of the members whose bag left a row out. NaN if there are none."""
        raise NotImplementedError

    def _member_states(self, seed: int) -> list[int]:
        return (random_bits(seed, np.arange(self.n_estimators)) >> np.uint64(33)).tolist()

    def _score_bytes(self, X: Matrix, y: Any) -> int:
        """What the client holds for the out-of-bag scores, or a refusal."""
        if not self.oob_score:
            return 0
        # Without `y`, a plan takes a classifier to have two classes.
        width = len(y.classes) if isinstance(y, Labels) else 1 + is_classifier(self)
        needed = X.shape[0] * (16 * width + _SCORING_BYTES)
        Budget.here().require(needed, "Holding every row's prediction for oob_score")
        return needed

    def _with_scores(self, plan: Plan, X: Matrix, y: Any) -> Plan:
        """`plan`, and the out-of-bag scores that follow it. `y` is as `_solve` takes it."""
        memory = max(plan.memory, self._score_bytes(X, y))
        return Plan(plan.solver, plan.passes + bool(self.oob_score), memory, plan.tasks)

    def _draw_bags(
        self, X: Matrix, y: Any, rows: Array, seed: int, rate: float, factors: Array | None = None
    ) -> tuple[Bootstrap, ...]:
        """Scores that could not be held are refused here, before any member is fitted."""
        self._score_bytes(X, y)
        bags = draw_bags(seed, self.n_estimators, rate, bool(self.bootstrap), y, rows, factors)
        self._drawn_by_class = factors is not None
        # Plain values, so that saved models do not depend on the engine's classes.
        self._draws = seed, rate, bool(self.bootstrap), X.shape[0], [bag.replicate for bag in bags]
        return tuple(bags)

    @property
    def estimators_samples_(self) -> list[Array]:
        """Each member's rows, with repeats. They are drawn again each time, and ignore `sample_weight`."""
        if self._drawn_by_class:
            raise AttributeError(
                "With class_weight the bootstraps depend on y, which the forest does not keep, so it has no "
                "estimators_samples_"
            )
        seed, rate, repeats, length, replicates = self._draws
        bags = (Bootstrap(seed, replicate, rate, repeats) for replicate in replicates)
        return [np.repeat(np.arange(length), bag.counts(0, length)) for bag in bags]

    def _score_out_of_bag(
        self, X: Matrix, y: Any, sample: Sample, bags: tuple[Bootstrap, ...]
    ) -> Solver[None]:
        """One pass, if `oob_score` asks for it."""
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        if not self.oob_score:
            return
        means = (yield from ask(self._out_of_bag(answerable(X, sample), bags), Collect())).copy()
        weights = sample.weights(slice(0, len(means)))
        weights = np.ones(len(means)) if weights is None else weights
        means[weights == 0] = np.nan
        scored = ~np.isnan(means[:, 0])
        if unscored := np.count_nonzero(weights[~scored]):
            message = f"{unscored:,} rows are in every member's bag, and have no out-of-bag prediction"
            warnings.warn(f"{message}; raise n_estimators", stacklevel=2)
        if isinstance(y, Labels):
            self.oob_decision_function_, metric = means, accuracy_score
            pair = y.codes[scored], means.argmax(axis=1)[scored]
            pair = (y.classes[pair[0]], y.classes[pair[1]]) if callable(self.oob_score) else pair
        else:
            self.oob_prediction_, metric = means[:, 0], r2_score
            pair = y[scored], means[scored, 0]
        if not scored.any():
            self.oob_score_ = math.nan
        elif callable(self.oob_score):
            self.oob_score_ = self.oob_score(*pair)
        else:
            self.oob_score_ = float(metric(*pair, sample_weight=weights[scored]))
