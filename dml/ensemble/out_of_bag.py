"""What bagging and forests share: a bag for each member, and scores from the rows that it left out."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dml.base.scores import explained
from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.collect import Collect
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.rows.long_vectors import is_long
from dml.engine.sample import Sample, weights_in
from dml.engine.solver import Solver, ask
from dml.engine.view import Transform
from dml.ensemble._kept_rows import KeepsRows, KeptAttribute
from dml.ensemble.bags import draw_bags
from dml.ensemble.members import answerable
from dml.numerics.arrays import Array
from dml.numerics.hashing import random_bits
from dml.reductions.target_moments import target_moments
from dml.reductions.written_rows import written_rows
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues
from dml.tree._grow.row_state import summed, uses_scratch

# For each row, beside its prediction: its weight, its target and the metric's copies of them.
_SCORING_BYTES = 48
# The least that a member and its bag take, as Python objects.
_MEMBER_BYTES = 1000


class Bagged(KeepsRows):
    """A subclass gives `_out_of_bag`."""

    oob_decision_function_ = KeptAttribute()
    oob_prediction_ = KeptAttribute()

    n_estimators: int
    bootstrap: bool
    oob_score: Any
    _drawn_by_class = False

    def _out_of_bag(self, X: Matrix, bags: tuple[Bootstrap, ...]) -> Matrix:
        """The mean answer of the members whose bag left a row out. NaN if there are none."""
        raise NotImplementedError

    def _member_states(self, seed: int) -> list[int]:
        Budget.here().require(_MEMBER_BYTES * int(self.n_estimators), f"n_estimators={self.n_estimators:,}")
        return (random_bits(seed, np.arange(self.n_estimators)) >> np.uint64(33)).tolist()

    def _score_bytes(self, X: Matrix, y: Any, in_scratch: bool) -> int:
        """What the client holds for the out-of-bag scores, or a refusal."""
        # A function of the user's takes arrays.
        if not self.oob_score or (in_scratch and not callable(self.oob_score)):
            return 0
        # Without `y`, a plan takes a classifier to have two classes.
        width = len(y.classes) if isinstance(y, Labels) else 1 + is_classifier(self)
        needed = X.shape[0] * (16 * width + _SCORING_BYTES)
        Budget.here().require(needed, "Holding every row's prediction for oob_score")
        return needed

    def _with_scores(self, plan: Plan, X: Matrix, y: Any) -> Plan:
        """`plan`, and the out-of-bag scores that follow it. `y` is as `_solve` takes it."""
        memory = max(plan.memory, self._score_bytes(X, y, is_long(X)))
        return replace(plan, passes=plan.passes + bool(self.oob_score), memory=memory)

    def _draw_bags(
        self, X: Matrix, y: Any, sample: Sample, seed: int, rate: float, factors: Array | None = None
    ) -> tuple[Bootstrap, ...]:
        """Scores that could not be held are refused here, before any member is fitted."""
        self._score_bytes(X, y, bool(self.oob_score) and uses_scratch(X))
        bags = draw_bags(X, y, sample, seed, self.n_estimators, rate, bool(self.bootstrap), factors)
        self._drawn_by_class = factors is not None
        # Plain values, so that saved models do not depend on the engine's classes.
        self._draws = seed, rate, bool(self.bootstrap), X.shape[0], [bag.replicate for bag in bags]
        return tuple(bags)

    @property
    def estimators_samples_(self) -> list[Array]:
        """Each member's rows, with repeats. They are drawn again each time, and ignore `sample_weight`."""
        if self._drawn_by_class:
            raise AttributeError(
                "With weighted classes the bootstraps depend on y, which the forest does not keep, so it "
                "has no estimators_samples_"
            )
        seed, rate, repeats, length, replicates = self._draws
        bags = (Bootstrap(seed, replicate, rate, repeats) for replicate in replicates)
        return [np.repeat(np.arange(length), bag.counts(0, length)) for bag in bags]

    def _score_out_of_bag(
        self, X: Matrix, y: Any, sample: Sample, bags: tuple[Bootstrap, ...]
    ) -> Solver[None]:
        """One pass, if `oob_score` asks for it."""
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_", "_kept_rows"):
            self.__dict__.pop(name, None)
        if not self.oob_score:
            return
        view = self._out_of_bag(answerable(X, sample), bags).then(_NanOutside(sample))
        name = "oob_decision_function_" if isinstance(y, Labels) else "oob_prediction_"
        shape = view.shape if isinstance(y, Labels) else view.shape[:1]
        if uses_scratch(X):
            means = yield from written_rows(view, shape)
            self._keep_rows(name, means)
        else:
            means = (yield from ask(view, Collect())).reshape(shape).copy()
            setattr(self, name, means)
        self.oob_score_ = self._score_of(X, y, means, sample)

    def _score_of(self, X: Matrix, y: Any, means: RowValues, sample: Sample) -> Any:
        truth = y.codes if isinstance(y, Labels) else y
        unscored, scored, weight, loss = summed(X, _losses, means, truth, sample).tolist()
        if unscored:
            message = f"{unscored:,.0f} rows are in every member's bag, and have no out-of-bag prediction"
            warnings.warn(f"{message}; raise n_estimators", stacklevel=3)
        if not scored:
            return math.nan
        if callable(self.oob_score):
            pair = _pair(slice(0, len(means)), means, truth)[1:]
            return self.oob_score(*(y.classes[part] if isinstance(y, Labels) else part for part in pair))
        if isinstance(y, Labels):
            return 1 - loss / weight
        squares = target_moments(X, y, [sample * _Answered(means)]).squares[0]
        return float(explained(np.array([loss]), squares, int(scored))[0])


@dataclass(frozen=True, eq=False)
class _NanOutside(Transform):
    sample: Sample

    def apply(self, block: Block) -> Block:
        inside = weights_in(block.rows, self.sample)[:, None] > 0
        return block.holding(np.where(inside, block.dense(), np.nan))


@dataclass(frozen=True, eq=False)
class _Answered(Sample):
    """The rows that have a prediction."""

    predictions: RowValues

    def weights(self, rows: slice) -> Array:
        return np.where(np.isnan(self.predictions[rows]), 0.0, 1.0)


def _pair(rows: slice, means: RowValues, truth: RowValues) -> tuple[Array, Array, Array]:
    """A mask of the rows that have a prediction, and their true and predicted values or class codes."""
    own = means[rows]
    scored = ~np.isnan(own if own.ndim == 1 else own[:, 0])
    return scored, truth[rows][scored], (own if own.ndim == 1 else own.argmax(axis=1))[scored]


def _losses(rows: slice, means: RowValues, truth: RowValues, sample: Sample) -> Array:
    """How many rows lack a prediction and how many have one, and the weight and the loss of those."""
    (scored, true, predicted), weights = _pair(rows, means, truth), weights_in(rows, sample)
    losses, counted = np.square(true - predicted) if means.ndim == 1 else true != predicted, weights[scored]
    return np.array([np.count_nonzero(weights[~scored]), len(true), counted.sum(), (counted * losses).sum()])
