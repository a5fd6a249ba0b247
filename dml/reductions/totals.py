"""Weighted totals that compare a view of predictions with the truth, so that no prediction is kept."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.view import Form
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.numerics.tally import Tally
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues


@dataclass(frozen=True, eq=False)
class PredictionTotals(Reduction[Any]):
    """`truth` and `weights` have one entry for each row of the view."""

    truth: RowValues
    weights: RowValues | None

    panels = Panels.ROWS

    @abstractmethod
    def total(self, values: Array, truth: Array, weights: Array) -> Array: ...

    def fold(self, state: Array | None, block: Block) -> Array:
        weights = np.ones(block.shape[0]) if self.weights is None else self.weights[block.rows]
        total = self.total(block.dense(), self.truth[block.rows], weights)
        return total if state is None else state + total

    def merge(self, first: Array, second: Array) -> Array:
        return first + second

    def line_bytes(self, length: int, form: Form) -> float:
        return 24 * length + 24 + (0 if isinstance(self.truth, np.ndarray) else 48)


class ErrorTotals(PredictionTotals):
    """Of shape (2, n_targets): the squared errors, and the absolute errors."""

    def fold(self, state: Array | None, block: Block) -> Array:
        block.require_finite()
        return super().fold(state, block)

    def total(self, values: Array, truth: Array, weights: Array) -> Array:
        errors = np.abs(np.subtract(values, truth.reshape(values.shape), dtype=FLOAT64))
        return np.stack([weights @ errors**2, weights @ errors])


class LabelPairs(PredictionTotals):
    """The `Tally` of true codes and the values of one column."""

    def fold(self, state: Any, block: Block) -> Any:
        block.require_finite()
        return super().fold(state, block)

    def total(self, values: Array, truth: Array, weights: Array) -> Any:
        if values.dtype.kind == "f" and (values % 1).any():
            raise ValueError("The predictions are continuous, where labels are needed")
        return Tally.of([truth, values[:, 0]], weights)

    def line_bytes(self, length: int, form: Form) -> float:
        return super().line_bytes(length, form) + 48


class ValueTotal(PredictionTotals):
    """The total of each column, whatever the truth."""

    def total(self, values: Array, truth: Array, weights: Array) -> Array:
        return weights @ values


@dataclass(frozen=True, eq=False)
class ClassTotals(PredictionTotals):
    """The truth is in codes below `classes`. The model's class `i` has the code `codes[i]`."""

    codes: Array
    classes: int


class Confusion(ClassTotals):
    """The weight of each (true, predicted) pair, from one column of the model's class positions."""

    def total(self, values: Array, truth: Array, weights: Array) -> Array:
        pairs = truth.astype(np.intp) * self.classes + self.codes[values[:, 0]]
        return np.bincount(pairs, weights, self.classes**2).reshape(self.classes, self.classes)

    def state_bytes(self, form: Form) -> int:
        return 8 * self.classes**2


class LogLossTotal(ClassTotals):
    """From probabilities, clipped to their type's precision. One column is the second class's."""

    def fold(self, state: Array | None, block: Block) -> Array:
        block.require_finite()
        return super().fold(state, block)

    def total(self, values: Array, truth: Array, weights: Array) -> Array:
        if values.min() < 0 or values.max() > 1 + 1e-6:
            raise ValueError(
                f"Probabilities must lie from 0 to 1, but reach {values.min()} to {values.max()}"
            )
        values = np.hstack([1 - values, values]) if values.shape[1] < len(self.codes) else values
        columns = np.full(self.classes, -1)
        columns[self.codes] = np.arange(len(self.codes))
        chosen = values[np.arange(len(values)), columns[truth]] * (columns[truth] >= 0)
        eps = np.finfo(result_dtype(values.dtype)).eps
        return -weights @ np.log(np.clip(chosen.astype(FLOAT64), eps, 1 - eps))
