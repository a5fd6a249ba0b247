"""Proximal Newton for logistic regression (Lee, Sun and Saunders, 2014), with a backtracking line search.

    minimise sum(w[i] * loss(y[i], B x[i] + c)) + l1 * sum(|B|) + l2 * sum(B**2) / 2

Row `i` has values `x[i]`, class `y[i]` and weight `w[i]`. `B` holds the coefficients, `c` the intercepts, and
`loss` is the negative log-likelihood. Losses and gradients are exact and in float64. The Hessian is estimated
from a sample of rows, reused while it serves, and corrected by BFGS updates, so its errors change only the
number of iterations. With only a diagonal Hessian the method is L-BFGS.

The Newton decrement says how far the minimum is only while the curvature stays as it is. With `far_values`, a
few rows may hold a column's curvature and lose it within one step. Each evaluation then measures the
Hessian's diagonal, a Hessian that no longer matches it is replaced, and the fit goes on until a step would
barely move those rows' scores.

Every logistic route ends here, on the matrix itself or on a smaller problem in memory (see `fitting`). An
iteration evaluates the loss once, which is one pass, and again each time it backtracks. Plans expect 5
iterations with the full Hessian and 25 without. `curvature` gives the memory.
"""

from typing import NamedTuple

import numpy as np

from dml.engine.log import log_rejected
from dml.engine.solver import Solver
from dml.linear_model._logistic.curvature import Costs, hessian_blocks, hessian_diagonal
from dml.linear_model._logistic.log_loss import Curvature, LogLoss, LossAt, Structure
from dml.linear_model._logistic.problem import Model, Problem, Solution, TrainingData
from dml.linear_model._logistic.quasi_newton import Quadratic
from dml.linear_model._shared.coordinates import StandardisedColumns
from dml.linear_model._shared.route_log import LOGISTIC
from dml.numerics.arrays import Array

# The objective's own rounding error, relative to it.
_NOISE = 1e-14
_MOST_HALVINGS = 25
# In units of `tol**2`: the gap at which the gradient may end a fit, and the most that `_widest_gap` may be.
_LOOSE, _CAUTIOUS = 100, 1000
# Both are root mean square changes of the scores. After `_DRIFT` in all, a Hessian is out of date. A step
# below `_NEAR` is taken to end near the minimum.
_DRIFT, _NEAR = 0.15, 0.75
# With far values: the change in the scores of the rows that hold a column's curvature which leaves it as it
# is, and the factor by which the diagonal may change before a Hessian is out of date.
_SMALL_REACH, _MOST_CHANGE = 0.03, 1.5


class _Iterate(NamedTuple):
    point: Array
    objective: float
    # Of the loss and the L2 penalty.
    gradient: Array
    evaluation: LossAt
    curvature: Curvature


def minimise(
    problem: Problem,
    rows: TrainingData,
    columns: StandardisedColumns,
    start: Model | None = None,
    ridge: float = 0.0,
) -> Solver[Solution]:
    """`ridge` is a further L2 penalty on the standardised coefficients."""
    return _Newton(problem, rows, columns, ridge).run(start)


class _Newton:
    def __init__(
        self, problem: Problem, rows: TrainingData, columns: StandardisedColumns, ridge: float
    ) -> None:
        self.problem, self.rows, self.columns = problem, rows, columns
        self.costs = Costs(problem, rows.form, rows.stored)
        free = np.zeros(int(columns.intercept))
        self.l1 = np.append(problem.l1 * columns.multipliers, free)
        self.l2 = np.append(problem.l2 * columns.multipliers**2 + ridge, free)
        self.model = Quadratic(self.costs.secants)
        self.structure = self.costs.structure(0)
        self.costs.log_choice(self.structure, 0)
        # Whether Grams need float64, and whether the last one had the precision that it needed.
        self.effort, self.precise, self.trusted = 1.0, problem.far_values, True
        # Since the last Hessian: iterations, and the distance covered.
        self.age, self.drift = 0, 0.0
        # With far values: the diagonal at the last Hessian, and how far the next step moves their scores.
        self.diagonal, self.reach = np.ones(1), 0.0
        self.decrements: list[float] = []
        # The share by which the last step should have been longer.
        self.shortfall = 0.0

    def run(self, start: Model | None) -> Solver[Solution]:
        problem = self.problem
        here = yield from self._first_iterate(start)
        gap, converged, separable, iteration = np.inf, False, False, 0
        point = here.point
        while iteration < problem.max_iter:
            iteration += 1
            here = self._update_model(here)
            step, decrement = self._step(here)
            self.decrements.append(decrement)
            self.reach = self._reach(here, step) if problem.far_values else 0.0
            gap = self._gap(here)
            separable |= _step_separates(here.evaluation)
            if converged := self._is_close(here, gap):
                # So short a step needs no pass to check it.
                point = here.point + step
                break
            there = yield from self._line_search(here, step, decrement, self._next_curvature(here, iteration))
            if there is None:
                converged = gap <= max(problem.tol**2, 1e3 * _NOISE) and self.reach <= _SMALL_REACH
                break
            here, point = there, there.point
            if here.evaluation.least_margin > 0 and here.objective < problem.tol * problem.totals.sum():
                break
        separable |= here.evaluation.least_margin > 0
        if converged and gap > problem.tol**2:
            # The gradient's test ended the fit, and it does not see flat directions.
            gap = max(gap, _LOOSE * problem.tol**2)
        gap = max(gap, self._widest_gap(here))
        name = "newton" if self.structure is Structure.FULL else "lbfgs"
        return Solution(
            Model.at(point, self.columns), name, iteration, max(gap, _NOISE), converged, separable
        )

    def _first_iterate(self, start: Model | None) -> Solver[_Iterate]:
        problem, columns = self.problem, self.columns
        null, weight = problem.null_model(len(columns.centre)).point(columns), problem.totals.sum()
        shares = (
            problem.totals / weight if problem.intercept else np.full(problem.classes, 1 / problem.classes)
        )
        variance = weight * (1 - shares @ shares)
        if start is not None:
            # A fitted model has less curvature than the null model.
            curvature = self.costs.curvature(self.structure, variance / 2, 1, False)
            iterate = yield from self._evaluate(self._balanced(start.point(columns)), curvature)
            if iterate.objective <= -problem.totals @ np.log(shares) * (1 + 1e-9):
                return iterate
        return (yield from self._evaluate(null, self.costs.curvature(self.structure, variance, 1, False)))

    def _evaluate(self, point: Array, curvature: Curvature, step: Array | None = None) -> Solver[_Iterate]:
        problem = self.problem
        last_step = step if problem.unpenalised else None
        data = problem.codes, problem.class_weights, problem.sample, self.columns
        loss = LogLoss(*data, point, curvature, last_step, problem.far_values)
        evaluation = yield from self.rows.evaluate(loss, self.costs.held_bytes(self.structure))
        objective = evaluation.loss + self._penalties(point).sum()
        return _Iterate(point, objective, evaluation.gradient + self.l2 * point, evaluation, curvature)

    def _update_model(self, here: _Iterate) -> _Iterate:
        """Bring the quadratic model up to date. Returns the visit without its Grams."""
        curvature = here.curvature
        if curvature.structure is Structure.DIAGONAL and self.structure is not Structure.DIAGONAL:
            return here
        self.structure = curvature.structure
        blocks = hessian_blocks(here.evaluation, self.structure, self.l1, self.l2)
        rounding = float(np.finfo(curvature.dtype).eps)
        forget = self.structure is Structure.FULL or self._has_changed(here, _MOST_CHANGE**2)
        self.model.rebase(blocks, max(8 * rounding, 1e-13), forget)
        self.diagonal = hessian_diagonal(here.evaluation, self.l2)
        self.age, self.drift = 0, 0.0
        self.trusted = curvature.dtype.itemsize == 8 or self.model.independence > 1e3 * rounding
        if not self.trusted:
            self.precise = True
            reason = f"its least relative pivot {self.model.independence:.2g} is near rounding"
            log_rejected(LOGISTIC, "float32 Hessian", reason)
        return here._replace(evaluation=here.evaluation.without_grams())

    def _has_changed(self, here: _Iterate, factor: float) -> bool:
        """Whether some column's measured curvature is no longer within `factor` of the last Hessian's."""
        if not self.problem.far_values:
            return False
        now = hessian_diagonal(here.evaluation, self.l2)
        return bool(((now > factor * self.diagonal) | (self.diagonal > factor * now)).any())

    def _reach(self, here: _Iterate, step: Array) -> float:
        """The most that one coefficient's step changes the scores of the rows that hold its curvature."""
        cubes, diagonal = here.evaluation.powers[1], hessian_diagonal(here.evaluation, self.l2)
        diagonal[diagonal <= 0] = np.inf
        # The model may be out of date, so the step that the measured curvature alone gives counts too.
        steps = np.maximum(np.abs(step), self._slopes(here) / diagonal)
        return float(((steps / diagonal)[:, : cubes.shape[1]] * cubes).max())

    def _slopes(self, here: _Iterate) -> Array:
        """How steeply the objective falls along each coefficient."""
        slopes = np.where(here.point != 0, np.abs(here.gradient + self.l1 * np.sign(here.point)), 0.0)
        return np.maximum(slopes, np.abs(here.gradient) - self.l1)

    def _step(self, here: _Iterate) -> tuple[Array, float]:
        """The step to the model's minimum, and the rate at which the objective falls along it."""
        gradient, point = here.gradient.ravel(), here.point.ravel()
        if self.problem.l1:
            step = self.model.sparse_step(gradient, point, np.tile(self.l1, len(here.point)))
        else:
            step = self.model.step(gradient)
        step = self._balanced(step.reshape(here.point.shape))
        if self.problem.l1 and len(step) > 1:
            step -= self._cheapest_shift(here.point + step)
        penalty = ((np.abs(here.point + step) - np.abs(here.point)) @ self.l1).sum()
        return step, max(-float(gradient @ step.ravel() + penalty), 0.0)

    def _balanced(self, point: Array) -> Array:
        """Of the points that give the same probabilities, the one whose classes sum to zero."""
        return point - (self.l1 == 0) * point.mean(axis=0) if len(point) > 1 else point

    def _cheapest_shift(self, point: Array) -> Array:
        """What to take from a column's coefficients in every class, which changes only their penalty."""
        classes, ratios = len(point), self.l1 / np.maximum(self.l2, 1e-100)
        # The minimum of such a piecewise quadratic is a median (Li and Osher, 2009).
        turns = point.mean(axis=0) + np.outer(np.linspace(-1, 1, classes + 1), ratios)
        shift = np.median(np.vstack([point, turns]), axis=0)
        before, after = (self._penalties(each) for each in (point, point - shift))
        return shift * (after < (1 - 1e-12) * before)

    def _penalties(self, point: Array) -> Array:
        """For each column."""
        return (np.abs(point) * self.l1 + point**2 * self.l2 / 2).sum(axis=0)

    def _gap(self, here: _Iterate) -> float:
        """How far the objective will be from its minimum after the step, relative to it."""
        if self.structure is not Structure.FULL:
            # BFGS learns the flattest directions last, so one small decrement may understate the gap.
            return sum(self.decrements[-3:]) / here.objective
        before, last = [0.0, *self.decrements][-2:]
        quadratic = before and not self.rows.cheap and not self.problem.far_values
        return last * (min(10 * last / before, 1.0) if quadratic else 1.0) / here.objective

    def _widest_gap(self, here: _Iterate) -> float:
        """A more cautious `_gap`, for a model that may not yet know the flattest directions."""
        if self.structure is Structure.FULL:
            return 0.0
        slopes = self._slopes(here)
        gap = self.model.widest_gap(slopes.ravel())
        if self.problem.l1:
            # This penalty adds no curvature, so the objective may be straight until a coefficient reaches
            # zero. As in a duality gap, each slope is taken to last that far, unless the L2 penalty ends it.
            distances = np.minimum(np.abs(here.point), slopes / np.maximum(self.l2, 1e-100))
            gap = max(gap, float((slopes * distances)[:, self.l1 > 0].sum()))
        return gap / here.objective

    def _is_close(self, here: _Iterate, gap: float) -> bool:
        tol = self.problem.tol
        if not self.trusted or self.reach > _SMALL_REACH:
            return False
        if self.decrements[-1] <= _NOISE**1.5 * here.objective:
            return True
        least = max(tol**2, _NOISE)
        if gap > _LOOSE * least or self._widest_gap(here) > _CAUTIOUS * least:
            return False
        if gap <= least:
            return True
        if self.structure is Structure.FULL or self.rows.cheap or self.problem.far_values:
            return False
        # Further passes gain little each, so also accept scikit-learn's test of the gradient.
        slopes = self._slopes(here)[:, : len(self.columns.centre)]
        return bool((slopes / self.columns.multipliers).max() <= tol / 2 * self.problem.totals.sum())

    def _next_curvature(self, here: _Iterate, iteration: int) -> Curvature:
        """Ask for a new Hessian if the old one is stale, and has served enough passes to repay its cost."""
        costs, structure = self.costs, max(self.costs.structure(iteration), self.structure)
        if structure is not self.structure:
            costs.log_choice(structure, iteration)
        self.age += 1
        variance = here.evaluation.variances.sum()
        stride = np.sqrt(self.decrements[-1] / max(variance / 2, 1e-300))
        self.drift += stride
        slow = len(self.decrements) > 1 and self.decrements[-1] > 0.1 * self.decrements[-2]
        price = costs.of_hessian(structure) / costs.of_pass
        outdated = self.reach > np.log(_MOST_CHANGE) or self._has_changed(here, _MOST_CHANGE)
        if structure is self.structure and self.trusted and not outdated:
            full = structure is Structure.FULL
            stale = self.drift > _DRIFT or (slow and full) or (price < 1 and self.rows.cheap)
            if not stale or self.age < price / (4 if full else 1.5):
                return Curvature()
            if slow and full and self.drift < _DRIFT:
                self.effort *= 2
        # Near the minimum a Hessian serves to the end, so it is worth more rows.
        last = structure is Structure.FULL and stride < _NEAR
        return costs.curvature(structure, variance, self.effort * (4 if last else 1), self.precise)

    def _length(self, here: _Iterate) -> float:
        """The first step length to try.

        Curvature falls as predictions grow more confident, so early Newton steps are too short.
        """
        # A longer step would undo an L1 penalty's zeros, and its correction would hide separation.
        plain = self.problem.l1 or self.problem.unpenalised
        if plain or here.curvature.structure is not Structure.FULL or not self.shortfall:
            return 1.0
        before, last = self.decrements[-2:]
        return 1 + min(self.shortfall * min(3 * last / max(before, 1e-300), 1.0), 1.0)

    def _line_search(
        self, here: _Iterate, step: Array, decrement: float, how: Curvature
    ) -> Solver[_Iterate | None]:
        """Backtrack until the objective falls, and teach the model the curvature that was met.

        Each try is a pass, and the first nearly always succeeds.
        """
        # The objective cannot fall below zero, whatever a poor Hessian promises.
        size = min(self._length(here), 4 * here.objective / max(decrement, 1e-300))
        too_long = None
        for attempt in range(_MOST_HALVINGS):
            there = yield from self._evaluate(here.point + size * step, how, step)
            change = there.objective - here.objective
            slope = size * np.sum((there.gradient + self.l1 * np.sign(there.point)) * step)
            secant = (there.point - here.point).ravel(), (there.gradient - here.gradient).ravel()
            if change <= _NOISE * here.objective - 1e-4 * size * decrement:
                left = np.clip(-slope / max(size * decrement, 1e-300), -1.0, 0.5)
                self.shortfall = max(size / (1 - left) - 1, 0.0)
                # A step that ends short of a wall shows nothing of it, and the next would hit it again.
                is_short = slope < -0.9 * size * decrement
                self.model.learn(*(too_long if too_long and is_short else secant))
                return there
            too_long = secant
            parabola = size * decrement / (2 * (change + size * decrement))
            # Far out the loss is nearly straight, and the minimum is near where the two tangents meet.
            intersection = (slope - change) / (slope + size * decrement)
            self.effort *= 2 if attempt == 0 and self.structure is Structure.FULL else 1
            if self.problem.far_values and attempt % 2 == 0:
                # A far row that crosses to the wrong side is a wall, and the parabola falls far short of it.
                size *= float(np.clip(np.nan_to_num(0.95 * intersection), 1e-9, 0.95))
            else:
                size *= float(np.clip(np.nan_to_num(min(parabola, 2 * intersection)), 1e-3, 0.5))
            del there
        return None


def _step_separates(evaluation: LossAt) -> bool:
    """Whether the last step widened some margins and narrowed none, which shows separable classes."""
    return evaluation.most_gain > 0.3 and evaluation.least_gain > -1e-6 * evaluation.most_gain
