"""The lasso, the elastic net and the group lasso by a working-set method.

    minimise |y - X b|**2 / 2 + l1 * sum(weight[g] * |b[g]|) + l2 * |b|**2 / 2

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept. `b[g]` holds the
coefficients of group `g`, and `l1` and `l2` are the penalties. Each round solves the next stretch of the path
on k columns. One scan then tests the optimality (KKT) conditions of all those models on all p columns. Models
are accepted up to the first that fails, and the worst violators join the set.

It is chosen for wide data, for many sparse columns, and when the p x p Gram does not fit (see `_choice`).
There is one scan to start, and a round takes one pass or a few (see `working_sets`). It holds about three k x
k matrices, and the set's n x k values if they fit.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dml.engine.budget import Budget
from dml.engine.lockstep.admission import within_memory
from dml.engine.report import Plan
from dml.engine.solver import Solver, together
from dml.linear_model._lasso.penalty_range import PenaltyRange
from dml.linear_model._lasso.sparse_fit import SparseFit, SparseProblem
from dml.linear_model._lasso.tall import SparseRoute
from dml.linear_model._lasso.working_sets import Scan, WorkingSet, working_set
from dml.linear_model._shared.route import Models, Penalties
from dml.numerics.arrays import Array

SOLVER = "working_set"
# A round costs passes however few columns it adds, so it may always add this many.
_LEAST_GROWTH = 512
# The most models that one scan checks. Those after the first that fails are solved again.
_MOST_AT_ONCE = 64
_EXPECTED_ROUNDS = 3
# The Grams of a working set that a solver holds at its peak.
_GRAMS_HELD = 3
# A working set may always grow to this size.
_FEWEST_COLUMNS = 64
# A residual's rounding error, as a share of the target's length.
_RESIDUAL_ERROR = 1e-12


class _Model(NamedTuple):
    columns: Array
    values: Array
    means: Array
    sweeps: int
    gap: float
    converged: bool


@dataclass(eq=False)
class WideLasso(SparseRoute):
    name = SOLVER

    # For each target: its working set, and the scan made with no coefficients.
    _started: list[tuple[WorkingSet, Scan]] = field(default_factory=list, init=False)

    def plan(self, models: int) -> Plan:
        rounds = _EXPECTED_ROUNDS + models // 16
        passes, memory = self._new_set().needs(rounds, min(models, self._at_once))
        width = min(2 * _LEAST_GROWTH, self._most_columns, self.X.shape[1])
        held = WorkingSet.bytes_of(self.X, self.fit_count * self.target_count, width) * (
            self.target_count > 1
        )
        memory += min(held, max(Budget.of(self.X.source).shared_limit - memory, 0))
        return Plan(SOLVER, passes, max(memory, _GRAMS_HELD * 8 * width**2))

    def start(self) -> Solver[None]:
        if not self._started:
            sets = [self._new_set() for _ in range(self.target_count)]
            pairs = zip(sets, self.targets.values, strict=True)
            scans = yield from together(held.scan(target[None]) for held, target in pairs)
            self._started = list(zip(sets, scans, strict=True))

    def penalty_range(self) -> PenaltyRange:
        ((_, scan),) = self._started
        assert scan.penalty_range is not None
        return scan.penalty_range

    def fit(self, penalties: Penalties) -> Solver[Models]:
        yield from self.start()
        l2 = penalties.l2
        paths = yield from within_memory(
            (
                self._path(target, Penalties(penalties.l1, l2[:, target]))
                for target in range(self.target_count)
            ),
            Budget.of(self.X.source).shared_limit // 2,
        )
        columns = np.unique(np.concatenate([model.columns for path in paths for model in path]))
        coef, means = np.zeros((len(columns), *l2.shape)), np.zeros(len(columns))
        for target, path in enumerate(paths):
            for number, model in enumerate(path):
                places = np.searchsorted(columns, model.columns)
                coef[places, number, target], means[places] = model.values, model.means
        sweeps, gaps, converged = np.array(
            [[(model.sweeps, model.gap, model.converged) for model in path] for path in paths]
        ).T
        origin = np.concatenate([means, self.targets.means])
        return Models(columns, coef, origin, SOLVER, None, sweeps.astype(int), gaps, bool(converged.all()))

    def _path(self, target: int, penalties: Penalties) -> Solver[list[_Model]]:
        held, scan = self._started[target]
        # Dual norms are divided by their limits, so one that stands for no penalty must not be quite zero.
        limits = np.maximum(penalties.l1 * (1 + self.settings.tol), 1e-60 * scan.worst[0] or 1.0)
        error = _RESIDUAL_ERROR * self.targets.squares[target] ** 0.5
        held, done, sweeps = replace(held), list[_Model](), 0
        nothing = needed = tried = np.zeros(0, np.intp)
        latest = _Model(nothing, np.zeros(0), np.zeros(0), 0, 0.0, True)
        while len(done) < len(limits):
            # Violators stay until their model is settled, so the search cannot cycle.
            tried = np.union1d(tried, scan.violators)
            yield from held.move_to(self._next_columns(scan.ranking, needed, tried))
            found, residuals = yield from self._solve_on_set(
                held, target, penalties.at(slice(len(done), None)), latest
            )
            scan = yield from held.scan(residuals, limits[len(done) : len(done) + len(found)], error)
            del residuals
            found[0] = found[0]._replace(sweeps=found[0].sweeps + sweeps)
            accepted = next((number for number, worst in enumerate(scan.worst) if worst > 1), len(found))
            done += found[:accepted]
            latest = found[min(accepted, len(found) - 1)]
            sweeps, tried = latest.sweeps * (accepted < len(found)), nothing if accepted else tried
            needed = np.concatenate([model.columns for model in (latest, *found[accepted:])])
        return done

    def _next_columns(self, ranking: Array, needed: Array, tried: Array) -> Array:
        """Whole groups: those in use, and about as many again of those with the largest dual norms."""
        labels, budget = self.groups.labels, Budget.of(self.X.source)
        chosen = np.zeros(len(self.groups.weights), bool)
        chosen[labels[needed]] = chosen[tried] = True
        size = int(self.groups.sizes[chosen].sum())
        budget.require(_GRAMS_HELD * 8 * size**2, f"Solving for {size:,} non-zero coefficients")
        others = ranking[~chosen[ranking]]
        room = min(max(_LEAST_GROWTH, size), self._most_columns - size)
        chosen[others[np.cumsum(self.groups.sizes[others]) <= room]] = True
        return np.flatnonzero(chosen[labels])

    def _solve_on_set(
        self, held: WorkingSet, target: int, penalties: Penalties, start: _Model
    ) -> Solver[tuple[list[_Model], Array]]:
        """Follow the path until the set seems too small. Returns the models and their weighted residuals."""
        columns, y = held.columns, self.targets.values[target]
        whole, means = yield from held.cross_product(penalties)
        problem = SparseProblem(whole, target, self.groups.among(columns), self.settings)
        coef, fits = np.zeros(len(columns)), list[SparseFit]()
        coef[np.searchsorted(columns, start.columns)] = start.values
        for l1, l2 in zip(*penalties.at(slice(self._at_once)), strict=True):
            fits.append(problem.solve(l1, l2, coef, polish=len(penalties.l1) == 1))
            coef = fits[-1].coef
            # Once half of the spare columns are in use, later models are likely to need others.
            half_used = 2 * np.count_nonzero(coef) > len(columns) + len(start.columns)
            if half_used and len(columns) < self.X.shape[1]:
                break
        path = np.array([fit.coef for fit in fits])
        gaps = problem.gaps(path, *penalties.at(slice(len(fits))))
        models = []
        for fit, gap in zip(fits, gaps, strict=True):
            kept = np.flatnonzero(fit.coef)
            models.append(_Model(columns[kept], fit.coef[kept], means[kept], fit.sweeps, gap, fit.converged))
        del whole, problem
        return models, y - (yield from held.fitted(path))

    def _new_set(self) -> WorkingSet:
        return working_set(self, self.fit_count * self.target_count, self._at_once)

    @cached_property
    def _at_once(self) -> int:
        """How many models a scan checks."""
        share = Budget.of(self.X.source).shared_limit // (self.fit_count * self.target_count)
        return int(np.clip(share // (160 * max(self.X.shape)), 1, _MOST_AT_ONCE))

    @cached_property
    def _most_columns(self) -> int:
        limit = Budget.of(self.X.source).shared_limit
        most = int((limit / (2 * _GRAMS_HELD * 8)) ** 0.5)
        if self.target_count == 1:
            return most
        # A set that is too large to hold takes a pass for its Gram, and there is one set for each target.
        held = limit // (2 * WorkingSet.bytes_of(self.X, self.fit_count * self.target_count, 1) + 1)
        return min(most, max(held, _FEWEST_COLUMNS))
