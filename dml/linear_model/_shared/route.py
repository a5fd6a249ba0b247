"""What every way of fitting a penalised linear model has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dml.base.folds import Folds
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.requests.many_fits import on_samples, plan_together
from dml.engine.requests.reductions import RoundPlan, plan_rounds
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.linear_model._shared.column_scores import Centred, centred
from dml.linear_model._shared.regression_moments import RegressionMoments, RegressionSide, from_moments
from dml.linear_model._shared.route_log import LINEAR, log_too_coarse
from dml.numerics.arrays import Array
from dml.solvers.precision import Precision, precisions_to_try


class Penalties(NamedTuple):
    """For each model, the terms of `|y - X b|**2 / 2 + l1 * |b|_1 + l2 * |b|**2 / 2`, with weighted rows.

    `l1` has shape (n_models,), and `l2` (n_models, n_targets).
    """

    l1: Array
    l2: Array

    def at(self, models: Any) -> "Penalties":
        return Penalties(self.l1[models], self.l2[models])


@dataclass(frozen=True, eq=False)
class Models:
    """One linear model for each penalty. Columns that none of them uses may be left out."""

    columns: Array
    # Of shape (len(columns), n_models, n_targets).
    coef: Array
    # The point that the models pass through: in `columns`, then in the targets.
    origin: Array
    solver: str
    error: float | None = None
    # For an iteration: the steps and the duality gap of each model and target.
    steps: Array | int = 1
    duality_gaps: Array | float = 0.0
    converged: bool = True
    # For least squares: a function that gives the rank and the singular values.
    spectrum: Callable[[], tuple[int, Array]] | None = None

    @property
    def iterations(self) -> Array:
        return np.full(self.coef.shape[1:], self.steps)

    @property
    def gaps(self) -> Array:
        return np.full(self.coef.shape[1:], self.duality_gaps)

    @property
    def intercepts(self) -> Array:
        """Of shape (n_models, n_targets)."""
        count = len(self.columns)
        return self.origin[count:] - np.einsum("i,ijk->jk", self.origin[:count], self.coef)

    def over_all_columns(self, width: int) -> tuple[Array, Array]:
        """`coef` and `origin` over all `width` columns."""
        count = len(self.columns)
        if count == width:
            return self.coef, self.origin
        coef, origin = np.zeros((width, *self.coef.shape[1:])), np.zeros(width)
        coef[self.columns], origin[self.columns] = self.coef, self.origin[:count]
        return coef, np.concatenate([origin, self.origin[count:]])


@dataclass(eq=False)
class Route(ABC):
    """A way to fit one sample. It keeps what it has read, so a later `fit` may cost no pass."""

    # For the log, where a route that does not fit has no plan to name it.
    name: ClassVar[str]

    X: Matrix
    # An array or a `RowVector`.
    y: Any
    sample: Sample
    centre: bool
    # How many fits advance in lockstep, and so share the memory: the folds and the final fit, or one.
    fit_count: int = field(default=1, kw_only=True)

    @abstractmethod
    def plan(self, models: int) -> Plan:
        """For all `fit_count` fits, of `models` penalties each. Raises `MemoryLimitError` if too large."""

    @abstractmethod
    def start(self) -> Solver[None]:
        """The reading that does not depend on the penalties."""

    @abstractmethod
    def fit(self, penalties: Penalties) -> Solver[Models]:
        """It calls `start` if need be."""

    def validation_passes(self, passes: int, folds: int) -> int:
        """For that many folds, their predictions and the final fit, if one path takes `passes`."""
        return (passes + 1) * (1 if self.fit_count > 1 else folds) + passes - (self.fit_count > 1)

    def validation_memory(self) -> int:
        """What a fold's pass takes, if that may be more than `plan` says; or a refusal."""
        return 0

    def with_batches(self, plan: Plan, folds: Folds) -> Plan:
        """The plan of validating on `folds`, with every pass, where their states may not fit in one."""
        return plan

    def held_between_folds(self) -> int:
        """The bytes that this route keeps, once started, while folds read one after another."""
        return 0

    def on(self, sample: Sample) -> Self:
        return replace(self, sample=sample)

    @cached_property
    def weights(self) -> Array | None:
        weights = self.sample.weights(slice(0, self.X.shape[0]))
        if weights is not None and not weights.any():
            raise ValueError("No row has a weight above zero")
        return weights

    @property
    def weight(self) -> float:
        return self._weight

    @cached_property
    def _weight(self) -> float:
        return observations(self.X, self.sample)[1]

    @property
    def target_count(self) -> int:
        return self.y.size // len(self.y)

    @cached_property
    def targets(self) -> Centred:
        """One row for each target, in memory."""
        return centred(np.asarray(self.y).reshape(len(self.y), -1).T, self.weights, self.centre)


@dataclass(eq=False)
class MomentsRoute(Route):
    """From the cross-product of `[X y]`: one pass, and another each time rounding is too coarse."""

    name = "gram"
    # Whether a solved fit keeps a factor as large as its cross-product.
    keeps_factor = False

    _moments: RegressionMoments | None = field(default=None, init=False)

    @cached_property
    def side(self) -> RegressionSide:
        return RegressionSide.of(self.X, self.y, self.sample, self.centre)

    @property
    def weight(self) -> float:
        return super().weight if self._moments is None else self._moments.weight

    def precisions(self) -> list[Precision]:
        return precisions_to_try(self.side)

    @abstractmethod
    def _from(self, moments: RegressionMoments, penalties: Penalties) -> tuple[Models, bool]:
        """The models, and whether they are accurate."""

    def plan(self, models: int) -> Plan:
        precision = self.precisions()[0]
        # Each fold holds the moments of its training rows, and of its held-out rows.
        grams = (
            2 * self.fit_count
            + (8 if precision is Precision.TSQR else 2)
            + (not self.centre) * self.fit_count
            + self.keeps_factor * (self.fit_count - 1)
        )
        return self.side.plan(grams, precision, solver_name(precision))

    def validation_passes(self, passes: int, folds: int) -> int:
        return passes + (0 if self.fit_count > 1 else folds)

    def validation_memory(self) -> int:
        return self._fold_plan(1).memory

    def _fold_plan(self, folds: int) -> RoundPlan:
        request = replace(self.precisions()[0].request(self.side), held_bytes=self.held_between_folds())
        return plan_rounds(self.name, request, rounds=folds)

    def with_batches(self, plan: Plan, folds: Folds) -> Plan:
        if self.fit_count > 1:
            samples = [folds.everything, *(sample for split in folds for sample in split)]
            found = plan_together(plan.solver, [on_samples(self._fold_plan(1), samples)])
        else:
            fold = self._fold_plan(len(folds))
            found = plan_together(plan.solver, [on_samples(fold, folds.splits[0])])
            found = replace(found, passes=found.passes + fold.round_passes)
        return replace(found, memory=max(found.memory, plan.memory))

    def held_between_folds(self) -> int:
        return 0 if self.fit_count > 1 else 8 * (self.side.size + self.target_count) ** 2

    def start(self) -> Solver[None]:
        if self._moments is None:
            self._moments, _ = yield from from_moments(
                self.side, lambda found: (found, True), self.precisions()
            )

    def fit(self, penalties: Penalties) -> Solver[Models]:
        def solve(moments: RegressionMoments) -> tuple[Models, bool]:
            self._moments = moments
            return self._from(moments, penalties)

        yield from self.start()
        assert self._moments is not None
        models, accurate = solve(self._moments)
        finer = [precision for precision in self.precisions() if precision in self._moments.precision.finer]
        if finer and not accurate:
            assert models.error is not None
            log_too_coarse(LINEAR, self._moments.precision, models.error, self._moments.tolerance)
            self._moments = None
            models, _ = yield from from_moments(self.side, solve, finer)
        return models


def solver_name(precision: Precision) -> str:
    return "tsqr" if precision is Precision.TSQR else "gram"
