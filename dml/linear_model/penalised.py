"""The bases of regressors that minimise squared error plus a penalty."""

import warnings
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from dml.base.estimator import Fitted
from dml.base.folds import Folds, make_folds
from dml.base.parameters import check_flag, check_number
from dml.base.planning import planned_folds
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.linear_model._choice import Choice, choose
from dml.linear_model._shared.route import Models, Penalties, Route
from dml.linear_model._validation import Validation
from dml.linear_model.base import LinearRegressor
from dml.numerics.arrays import Array


class PenalisedRegressor(LinearRegressor):
    fit_intercept: bool
    n_iter_: Any
    # As in scikit-learn, `y` of shape (n_samples, 1) gives vectors, except in `LinearRegression`.
    _flattens_one_target = True

    @abstractmethod
    def _routes(self, X: Matrix, y: Array, sample: Sample) -> list[Route]:
        """Check the parameters, and list the ways to fit, from the fastest to the smallest in memory."""

    def _choose(self, X: Matrix, y: Array, sample: Sample, models: int = 1, folds: int = 0) -> Choice:
        check_flag(self.fit_intercept, "fit_intercept")
        return choose(self._routes(X, y, sample), models, folds)

    def _finish(self, route: Route, penalties: Penalties) -> Solver[Fitted]:
        """Fit one model, and set the attributes."""
        models = yield from route.fit(penalties)
        self._set_coefficients(*models.over_all_columns(route.X.shape[1]), route.X, route.y)
        if self._flattens_one_target and route.target_count == 1:
            self.coef_ = self.coef_.ravel()
        self._set_details(models, route)
        if not models.converged:
            warn_not_converged(type(self).__name__)
        return self._fitted(models.solver, models.error)

    def _set_details(self, models: Models, route: Route) -> None:
        """Set the attributes that go with `coef_` and `intercept_`."""
        self.n_iter_ = models.iterations[0]


class OnePenalty(PenalisedRegressor):
    @abstractmethod
    def _penalties(self, route: Route) -> Penalties: ...

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        route = self._choose(X, y, sample).route
        yield from route.start()
        return (yield from self._finish(route, self._penalties(route)))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return self._choose(X, self._planned_targets(X, y), ALL_ROWS).plan


class ValidatedPenalty(PenalisedRegressor):
    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to `X` of shape (n_samples, n_features) and `y`. `groups` label the rows for the splitter."""
        return self._fit(X, y, sample_weight, groups=groups)

    @abstractmethod
    def _model_count(self) -> int:
        """How many penalties are on a path."""

    @abstractmethod
    def _search(self, validation: Validation, route: Route, folds: Folds) -> Solver[Penalties]:
        """Set the attributes of the search, and return the penalty chosen."""

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        folds = make_folds(self.cv, X, y, sample, options.get("groups"))
        route = self._choose(X, y, folds.everything, self._model_count(), len(folds)).route
        validation = Validation(route, folds)
        yield from validation.start()
        best = yield from self._search(validation, route, folds)
        if not validation.converged:
            warn_not_converged(f"In some folds, {type(self).__name__}")
        return (yield from self._finish(route, best))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        targets = self._planned_targets(X, y)
        folds = planned_folds(self.cv, X)
        route, plan = self._choose(X, targets, ALL_ROWS, self._model_count(), len(folds))
        return route.with_batches(plan, folds)


def warn_not_converged(who: str) -> None:
    message = f"{who} did not converge; raise max_iter, tol or the penalty"
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


def check_numbers(values: Any, name: str, most: float = np.inf) -> Array:
    """One or more finite numbers from 0 to `most`, as a float64 vector."""
    listed = np.atleast_1d(np.asarray(values, dtype=object))
    if listed.ndim != 1 or not len(listed):
        raise ValueError(f"{name} must be a number or a flat list of numbers, not {values!r}")
    for value in listed:
        check_number(value, name, most=most)
        if value == np.inf:
            raise ValueError(f"{name} must be finite")
    return listed.astype(float)


def check_iteration(tol: Any, max_iter: Any) -> tuple[float, int]:
    check_number(tol, "tol")
    check_number(max_iter, "max_iter", least=1, integer=True)
    return float(tol), int(max_iter)
