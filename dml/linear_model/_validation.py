"""Held-out squared errors for many penalties, with the folds sharing each pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dml.engine.reduction import Panels, Reduction
from dml.engine.rows.kept_rows import CollectRows, rows_of
from dml.engine.rows.long_vectors import is_long
from dml.engine.sample import Sample, weights_in
from dml.engine.solver import Solver, ask, together
from dml.engine.view import Form
from dml.linear_model._ridge.wide import WideRidge
from dml.linear_model._shared.held_out_moments import trusted_errors, with_held_out
from dml.linear_model._shared.regression_moments import RegressionMoments
from dml.linear_model._shared.route import Models, Penalties, Route
from dml.numerics.arrays import Array
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues
from dml.transforms.linear_combination import LinearCombination

Result = TypeVar("Result")

# Given a started route, the penalties to try on it: one or more paths.
Grid = Callable[[Route], Sequence[Penalties]]


class Validation:
    """`route` is on all the rows. After `start`, it is ready to give the grid and to make the final fit."""

    def __init__(self, route: Route, splits: Iterable[tuple[Sample, Sample]]) -> None:
        self._route = route
        self._folds = [_ValidationFold(route, *split) for split in splits]
        self._in_lockstep = route.fit_count > 1 and not isinstance(route, WideRidge)

    @property
    def converged(self) -> bool:
        return all(fold.converged for fold in self._folds)

    def start(self) -> Solver[Any]:
        return together([self._route.start(), *(fold.start() for fold in self._folds if self._in_lockstep)])

    def squared_errors(self, grid: Grid) -> Solver[Array]:
        """Weighted sums of shape (n_folds, n_paths, n_models, n_targets)."""
        if self._in_lockstep:
            return np.array((yield from together(fold.squared_errors(grid) for fold in self._folds)))
        errors = []
        for fold in self._folds:
            errors.append((yield from fold.squared_errors(grid)))
        return np.array(errors)


@dataclass(frozen=True, eq=False)
class _SquaredErrors(Reduction[Array]):
    """Of shape (n_models, n_targets), from a view with a column for each."""

    y: RowValues
    held_out: Sample

    panels = Panels.ROWS

    def of(self, predicted: Array, rows: slice) -> Array:
        """`predicted` has those of `rows` that have a weight."""
        weights = weights_in(rows, self.held_out)
        truth = self.y[rows][weights > 0].reshape(len(predicted), 1, -1)
        errors = predicted.reshape(len(predicted), -1, truth.shape[2]) - truth
        return np.einsum("i,ijk,ijk->jk", weights[weights > 0], errors, errors)

    def fold(self, state: Array | None, block: Block) -> Array | None:
        if not (kept := weights_in(block.rows, self.held_out) > 0).any():
            return state
        found = self.of(block.dense()[kept], block.rows)
        return found if state is None else state + found

    def merge(self, first: Array, second: Array) -> Array:
        return first + second

    def line_bytes(self, length: int, form: Form) -> float:
        return 16 * length + 48


class _ValidationFold:
    def __init__(self, whole: Route, train: Sample, test: Sample) -> None:
        self._whole, self._train, self._test = whole, train, test
        self._route = whole.on(train)
        self._moments: list[RegressionMoments] = []
        self.converged = True

    def start(self) -> Solver[None]:
        return self._reading_held_out(self._route.start())

    def squared_errors(self, grid: Grid) -> Solver[list[Array]]:
        errors = []
        for penalties in grid(self._route):
            if isinstance(self._whole, WideRidge):
                errors.append((yield from self._whole.held_out_errors(self._train, self._test, penalties)))
                continue
            models = yield from self._reading_held_out(self._route.fit(penalties))
            self.converged &= models.converged
            found = (
                trusted_errors(self._moments[0], models.coef, models.intercepts) if self._moments else None
            )
            errors.append((yield from self._predicted_errors(models)) if found is None else found)
        self._route, self._moments = self._whole, []  # Make room for the next fold.
        return errors

    def _reading_held_out(self, solver: Solver[Result]) -> Solver[Result]:
        X, y, held = self._route.X, self._route.y, self._whole.held_between_folds()
        result, moments = yield from with_held_out(solver, X, y, [self._test], held)
        self._moments = moments or self._moments
        return result

    def _predicted_errors(self, models: Models) -> Solver[Array]:
        X, used = self._route.X, np.flatnonzero(models.coef.any(axis=(1, 2)))
        coef = models.coef[used].reshape(len(used), models.intercepts.size)
        # No check for NaN here: the fit to all the rows has read and checked these values.
        view = X.then(LinearCombination(models.columns[used], coef, models.intercepts.ravel(), checked=False))
        errors = _SquaredErrors(self._route.y, self._test)
        if is_long(X) and X.shape[0] > X.shape[1]:
            return (yield from ask(view, errors, held_bytes=coef.nbytes))
        # Predictions can be summed over column tiles, where whole rows might not fit.
        rows = rows_of(self._test, X.shape[0])
        return errors.of(
            (yield from ask(view, CollectRows(rows=rows), held_bytes=coef.nbytes)), slice(0, X.shape[0])
        )
