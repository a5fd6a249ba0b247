"""Take greedy steps in memory: on the columns themselves, or on their cross-products."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from dml.linear_model._greedy.dependence import Dependence
from dml.linear_model._greedy.path import NEGLIGIBLE, GreedyPath, GreedyStep, Rule, Stop
from dml.linear_model._shared.column_scores import (
    DEPENDENT,
    TIE,
    ColumnQuery,
    centred,
    centred_targets,
    first_best,
)
from dml.numerics.arrays import FLOAT32, FLOAT64, Array

_STRIP_CELLS = 65_536
# Float32 correlations this close to the best are taken again in float64.
_FLOAT32_MARGIN = 1e-6
# If this many winners in a row add only rounding, no other column does better than chance.
_MOST_BARRED = 64


class _GrowingRows:
    """Rows that are set one at a time, when it is not known how many there will be."""

    def __init__(self, width: int) -> None:
        self.values = np.empty((0, width))

    def put(self, position: int, row: Array) -> None:
        if position == len(self.values):
            grown = np.empty((position + max(position // 2, 8), len(row)))
            grown[:position] = self.values
            self.values = grown
        self.values[position] = row


class GreedySelector(ABC):
    def __init__(self, path: GreedyPath, dependence: Dependence) -> None:
        self.path, self._dependence = path, dependence
        # The columns that won but would add only rounding, each with the number of steps before that.
        self.barred: dict[int, int] = {}

    @abstractmethod
    def best(self) -> int | None:
        """The column to enter next, if there is any."""

    @abstractmethod
    def enter(self, column: int) -> bool:
        """Take a step, or bar the column. False if it adds nothing at all."""

    def ended(self, stop: Stop) -> bool:
        return stop.reached(self.path) or list(self.barred.values()).count(len(self.path)) >= _MOST_BARRED

    def _bars(self, step: GreedyStep) -> bool:
        if barred := self._dependence.is_rounding(self.path.steps, step):
            self.barred[step.column] = len(self.path)
        return barred

    def advance(self, stop: Stop, until: float = math.inf) -> None:
        """Take steps until the path ends, or has `until` of them."""
        while len(self.path) < until and not self.ended(stop):
            column = self.best()
            if column is None or not stop.admits(self.path, column) or not self.enter(column):
                return


def _inverse_roots(outside: Array) -> Array:
    """What turns correlations into forward selection's scores: zero for columns that lie in the model."""
    return (outside >= DEPENDENT) / np.sqrt(np.maximum(outside, DEPENDENT))


class QRSelector(GreedySelector):
    """Selects among candidate columns in memory, by Gram-Schmidt, which does not square the condition."""

    def __init__(
        self, rule: Rule, y: Array, dependence: Dependence, weights: Array | None = None, centre: bool = False
    ) -> None:
        target = centred_targets(y, weights, centre)
        super().__init__(GreedyPath(rule, float(target.means[0]), float(target.squares[0])), dependence)
        # The stored values of the columns that entered.
        self.stored: dict[int, Array] = {}
        self._weights, self._centre = weights, centre
        self._target = self._residual = target.values[0]
        self._directions = _GrowingRows(len(y))
        # The candidates at unit length, and the share of each outside the first `_projected` directions.
        self._unit: Array | None = None
        self._outside, self._projected = np.ones(0), 0
        self.drop_candidates()

    def set_candidates(self, columns: Array, values: Array, rough: bool = False) -> None:
        """`values` has a row for each of the increasing `columns`. With `rough`, float32 screens them."""
        self._columns, self._values, self._unit = columns, values, None
        self._dtype = FLOAT32 if rough and self.path.rule is not Rule.FORWARD else FLOAT64

    def drop_candidates(self) -> None:
        """Free the candidates' memory before the next scan brings others."""
        self.set_candidates(np.zeros(0, np.intp), np.zeros((0, len(self._target))))

    def best(self) -> int | None:
        if not len(self._columns):
            return None
        unit = self._unit_columns()
        residual = self._residual / math.sqrt(self.path.last_rss)
        scores = np.abs(unit @ residual.astype(unit.dtype, copy=False))
        if self.path.rule is Rule.FORWARD:
            fresh = unit @ self._directions.values[self._projected : len(self.path)].T
            self._outside -= np.einsum("ij,ij->i", fresh, fresh)
            self._projected = len(self.path)
            scores *= _inverse_roots(self._outside)
        if self.barred:
            scores[np.isin(self._columns, list(self.barred))] = -1.0
            if scores.max() < 0:
                return None
        if unit.dtype == FLOAT32:
            close = np.flatnonzero(scores >= scores.max() - _FLOAT32_MARGIN)
            if len(close) > 1:
                exact = np.abs(self._normalised(self._values[close], FLOAT64) @ residual)
                return int(self._columns[close[first_best(exact)]])
        return int(self._columns[first_best(scores)])

    def enter(self, column: int, even_if_useless: bool = False) -> bool:
        stored = self._values[np.searchsorted(self._columns, column)]
        (direction,), (mean,), (square,) = centred(stored[None], self._weights, self._centre)
        count = len(self.path)
        basis = self._directions.values[: 0 if self.path.rule is Rule.MATCHING else count]
        overlaps = np.zeros(len(basis) + 1)
        for _ in range(2):
            part = basis @ direction
            direction -= part @ basis
            overlaps[:-1] += part
        left = direction @ direction
        if left <= DEPENDENT * square:
            return False
        overlaps[-1] = math.sqrt(left)
        direction /= overlaps[-1]
        gain = float(direction @ self._residual)
        if abs(gain) <= NEGLIGIBLE * math.sqrt(self.path.total) and not even_if_useless:
            return False
        residual = self._residual - gain * direction
        step = GreedyStep(column, mean, overlaps, gain, float(residual @ residual))
        if not self._bars(step):
            self._residual, self.stored[column] = residual, stored.copy()
            self._directions.put(count, direction)
            self.path.add(step)
        return True

    def go_back(self, count: int) -> None:
        """Undo all but the first `count` steps."""
        self.path, self._unit = self.path.first(count), None
        self.stored = {column: self.stored[column] for column in self.path.entered}
        self.barred = {column: before for column, before in self.barred.items() if before <= count}
        self._residual = self._residual_after(count)

    def query(self, start: int, stop: int) -> ColumnQuery:
        """A query for the best of all columns at each of those steps. The last may not be taken yet."""
        steps, forward = self.path.steps, self.path.rule is Rule.FORWARD
        vectors, floor = np.empty((stop - start, len(self._target))), np.zeros(stop - start)
        residual = self._residual_after(start)
        for row, position in enumerate(range(start, stop)):
            length = math.sqrt(residual @ residual) or 1.0
            vectors[row] = residual / length
            if position < len(steps):
                _, _, overlaps, gain, _ = steps[position]
                share = 1.0 if forward else overlaps[-1] / np.linalg.norm(overlaps)
                floor[row] = abs(gain) * share / length * (1 - 1e-6)
                residual -= gain * self._directions.values[position]
        if self._centre:
            # Rounding leaves a trace of the mean in the residual, which matters once the residual is small.
            roots = np.ones(len(residual)) if self._weights is None else np.sqrt(self._weights)
            for vector in vectors:
                vector -= roots * (vector @ roots / (roots @ roots))
        basis = self._directions.values[: stop - 1] if forward else None
        barred = np.array(list(self.barred), np.intp)
        return ColumnQuery(vectors, self._weights, self._centre, floor=floor, ignored=barred, basis=basis)

    def _residual_after(self, count: int) -> Array:
        gains = np.array([step.gain for step in self.path.steps[:count]])
        return self._target - gains @ self._directions.values[:count]

    def _unit_columns(self) -> Array:
        if self._unit is None:
            self._unit = self._normalised(self._values, self._dtype)
            self._outside, self._projected = np.ones(len(self._columns)), 0
        return self._unit

    def _normalised(self, values: Array, dtype: np.dtype) -> Array:
        unit, height = np.empty(values.shape, dtype), max(_STRIP_CELLS // values.shape[1], 1)
        for top in range(0, len(values), height):
            strip, _, squares = centred(values[top : top + height], self._weights, self._centre)
            strip *= 1 / np.sqrt(np.where(squares > 0, squares, np.inf))[:, None]
            unit[top : top + height] = strip
        return unit


class CholeskySelector(GreedySelector):
    """Selects among all columns by updating a Cholesky factor. A column needs its Gram row to enter."""

    def __init__(
        self,
        path: GreedyPath,
        dependence: Dependence,
        cross: Array,
        squares: Array,
        means: Array,
        rounding: float,
    ) -> None:
        """`path` is empty. `rounding` is the error of a product of unit-length columns."""
        super().__init__(path, dependence)
        self.rows: Mapping[int, Array] | Array = {}
        # The column that could not enter for want of its row.
        self.missing_row: int | None = None
        # The steps before the first whose choice rounding may have changed.
        self.sure_steps = math.inf
        self._lengths, self._means, self._rounding = np.sqrt(squares), means, rounding
        self._inverse = 1 / np.where(squares > 0, self._lengths, np.inf)
        self._correlations, self._outside = cross * self._inverse, np.ones(len(cross))
        self._eligible, self._size = (squares > 0).astype(FLOAT64), path.total
        self._factor = _GrowingRows(len(cross))

    def scores(self) -> Array:
        scores = np.abs(self._correlations) * self._eligible
        return scores * _inverse_roots(self._outside) if self.path.rule is Rule.FORWARD else scores

    def best(self) -> int | None:
        scores = self.scores()
        column = int(first_best(scores))
        if self.sure_steps == math.inf and self._in_doubt(column, scores[column]):
            self.sure_steps = len(self.path)
        return column if scores[column] > NEGLIGIBLE * math.sqrt(self.path.total) else None

    def enter(self, column: int) -> bool:
        count, outside = len(self.path), self._outside[column]
        self.missing_row = column if isinstance(self.rows, Mapping) and column not in self.rows else None
        if self.missing_row is not None:
            return False
        if outside < DEPENDENT:
            self.sure_steps = min(self.sure_steps, count)
            return False
        root = math.sqrt(outside)
        row, gain = (
            self.rows[column] * self._inverse * self._inverse[column],
            self._correlations[column] / root,
        )
        matching, factor = self.path.rule is Rule.MATCHING, self._factor.values[:count]
        overlaps = np.ones(1) if matching else np.append(factor[:, column], root)
        rss = max(self.path.last_rss - gain**2, 0.0)
        step = GreedyStep(column, self._means[column], overlaps * self._lengths[column], gain, rss)
        self._eligible[column] = matching
        if self._bars(step):
            self.sure_steps = min(self.sure_steps, count)
            return True
        if not matching:
            row = (row - overlaps[:-1] @ factor) / root
            self._factor.put(count, row)
            self._outside -= row * row
        self._correlations -= gain * row
        self._size += gain**2 / outside
        self.path.add(step)
        return True

    def _in_doubt(self, column: int, score: float) -> bool:
        error = self._rounding * math.sqrt(self._size)
        if score + error <= NEGLIGIBLE * math.sqrt(self.path.total):
            return False
        upper = (np.abs(self._correlations) + error) * self._eligible
        if self.path.rule is Rule.FORWARD:
            upper /= np.sqrt(np.maximum(self._outside - self._rounding * (len(self.path) + 1), DEPENDENT))
        lower, upper[column] = 2 * score - upper[column], 0.0
        return lower <= upper.max() and upper.max() - lower > TIE * score and bool(self._eligible.any())
