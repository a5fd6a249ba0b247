"""The logistic loss at one point, with its gradient and an estimate of its curvature."""

from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import combinations
from typing import Any

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.sample import Sample
from dml.engine.view import Form
from dml.linear_model._logistic.loss_kernels import log_loss, margin_range, score_count
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.linear_model._shared.design import Design
from dml.numerics import costs
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.hashing import random_uniform
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues


class Structure(IntEnum):
    """How much of the Hessian is formed."""

    DIAGONAL = 0
    # One Gram for each class.
    BLOCKS = 1
    # One Gram for each pair of classes.
    FULL = 2

    def grams(self, classes: int) -> int:
        return (0, classes, classes * (classes - 1) // 2)[self]


@dataclass(frozen=True)
class Curvature:
    """A row enters a Gram with a chance of `rate` times its curvature there and its squared length.

    The length brings in the few rows that hold a rare column. An infinite rate takes every row.
    """

    structure: Structure = Structure.DIAGONAL
    # For all the Grams, or for each.
    rate: float | Array = np.inf
    dtype: np.dtype = FLOAT64
    seed: int = 0


@dataclass(frozen=True, eq=False)
class LossAt:
    loss: float
    gradient: Array
    # For each class, the weighted sum of p (1 - p).
    variances: Array
    grams: Array
    # The least margin at the point; the least and the most that `last_step` added to a margin.
    least_margin: float = -np.inf
    least_gain: float = -np.inf
    most_gain: float = 0.0
    # If asked for: `Design.powers` under each score's curvature. The squares are the Hessian's diagonal.
    powers: Any = 0.0

    def without_grams(self) -> "LossAt":
        return replace(self, grams=np.zeros((0, 0, 0)))


@dataclass(frozen=True, eq=False)
class LogLoss(Reduction[LossAt]):
    """At `point`, of shape (n_scores, columns.width). The values must be known to be finite."""

    codes: RowValues
    class_weights: Array
    # Not named `sample`: folds are at different points, and share nothing but the read.
    rows: Sample
    columns: StandardisedColumns
    point: Array
    curvature: Curvature = Curvature()
    # The step that led here, if separation is to be looked for.
    last_step: Array | None = None
    with_powers: bool = False

    panels = Panels.ROWS

    def fold(self, state: LossAt | None, block: Block) -> LossAt | None:
        codes = self.codes[block.rows]
        weights = row_weights(block.rows, self.codes, self.class_weights, self.rows)
        if not weights.any():
            return state
        design, kept = self.columns.design(block, weights), np.flatnonzero(weights)
        codes, weights, classes = codes[kept], weights[kept], len(self.class_weights)
        shape = self.curvature.structure.grams(classes), design.width, design.width
        grams = np.zeros(shape) if state is None else state.grams
        probabilities, norms = np.empty((len(kept), classes)), np.empty(len(kept)) if len(grams) else None
        losses, margins, count = [], [], score_count(classes)

        def link(part: slice, scores: Array) -> Array:
            if self.last_step is not None:
                gains, scores = scores[:, count:], np.ascontiguousarray(scores[:, :count])
                margins.append((margin_range(scores, codes[part])[0], *margin_range(gains, codes[part])))
            residuals = np.empty_like(scores)
            losses.append(log_loss(scores, codes[part], weights[part], probabilities[part], residuals))
            return residuals

        stacked = self.point if self.last_step is None else np.vstack([self.point, self.last_step])
        gradient = design.sweep(stacked, link, norms)
        if norms is not None:
            self._add_grams(grams, design, probabilities, weights, weights * norms, block.row_start + kept)
        found = LossAt(sum(losses), gradient, weights @ (probabilities * (1 - probabilities)), grams)
        if self.with_powers:
            found = replace(
                found, powers=design.powers(weights[:, None] * _variances(probabilities)[:, :count])
            )
        if margins:
            least, most = np.min(margins, axis=0), np.max(margins, axis=0)
            found = replace(found, least_margin=least[0], least_gain=least[1], most_gain=most[2])
        return found if state is None else _added(state, found, grams)

    def _add_grams(
        self, grams: Array, design: Design, probabilities: Array, weights: Array, norms: Array, rows: Array
    ) -> None:
        how, by_class = self.curvature, np.ascontiguousarray(probabilities.T)
        if how.structure is Structure.FULL:
            terms = (first * second for first, second in combinations(by_class, 2))
        else:
            terms = (own * (1 - own) for own in by_class)
        # Importance sampling: a row is drawn with chance `min(term / floors, 1)`, and dividing its term by
        # that chance gives `max(term, floors)`.
        draws = random_uniform(how.seed, rows) if np.isfinite(how.rate).all() else 1.0
        for gram, term, rate in zip(grams, terms, np.broadcast_to(how.rate, len(grams)), strict=True):
            floors = 1 / (rate * norms)
            # Products of smaller terms would be subnormal in float32, and slow.
            if len(drawn := np.flatnonzero(term > np.maximum(floors * draws, 1e-24))):
                scaled = weights[drawn] * np.maximum(term[drawn], floors[drawn])
                gram += design.gram(drawn, scaled, how.dtype)

    def merge(self, first: LossAt, second: LossAt) -> LossAt:
        return _added(first, second, first.grams + second.grams)

    def state_bytes(self, form: Form) -> int:
        grams = self.curvature.structure.grams(len(self.class_weights))
        return 8 * ((2 + 4 * self.with_powers) * self.point.size + grams * self.columns.width**2)

    def arithmetic_seconds(self, form: Form) -> float:
        """Without the Grams, whose rows are sampled to cost less than this."""
        values = form.shape[1] * (form.density or 1.0)
        return form.shape[0] * len(self.point) * (values * costs.DENSE_SCORE_SECONDS + costs.ROW_LOSS_SECONDS)

    def line_bytes(self, length: int, form: Form) -> float:
        # Dense rows are copied a few at a time, or at most once if they are drawn for a Gram.
        cell = (
            8 * bool(self.curvature.structure)
            if form.density is None
            else 32 * (1 + self.with_powers) * form.density
        )
        return cell * length + 32 * (1 + self.with_powers) * len(self.class_weights) + 64


def row_weights(rows: slice, codes: RowValues, class_weights: Array, sample: Sample) -> Array:
    given = sample.weights(rows)
    return class_weights[codes[rows]] * (1.0 if given is None else given)


def _variances(probabilities: Array) -> Array:
    """`p (1 - p)`, with the other classes' sum for `1 - p` where that would cancel."""
    likely = probabilities > 0.5
    others = np.where(likely, 0.0, probabilities).sum(axis=1, keepdims=True)
    return probabilities * np.where(likely, others, 1 - probabilities)


def _added(first: LossAt, second: LossAt, grams: Array) -> LossAt:
    return LossAt(
        first.loss + second.loss,
        first.gradient + second.gradient,
        first.variances + second.variances,
        grams,
        min(first.least_margin, second.least_margin),
        min(first.least_gain, second.least_gain),
        max(first.most_gain, second.most_gain),
        first.powers + second.powers,
    )
