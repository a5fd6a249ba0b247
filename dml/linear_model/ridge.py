"""Least squares and ridge regression."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin

from dml.base.folds import Folds
from dml.base.parameters import check_choice, check_flag
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.linear_model._choice import lasso_routes, ridge_routes
from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.sparse_fit import DescentSettings
from dml.linear_model._shared.route import Models, Penalties, Route
from dml.linear_model._validation import Validation
from dml.linear_model.penalised import (
    OnePenalty,
    ValidatedPenalty,
    check_iteration,
    check_numbers,
)
from dml.numerics.arrays import Array, result_dtype
from dml.reductions.target_moments import target_moments

_MAX_ITER = 1000
_SCORINGS = None, "r2", "neg_mean_squared_error", "neg_root_mean_squared_error"


def _routes(model: Any, X: Matrix, y: Array, sample: Sample, alphas: Array, positive: bool) -> list[Route]:
    check_flag(positive, "positive")
    tol, max_iter = check_iteration(model.tol, _MAX_ITER if model.max_iter is None else model.max_iter)
    if positive:
        groups = ColumnGroups.singletons(X.shape[1])
        return lasso_routes(X, y, sample, model.fit_intercept, groups, DescentSettings(True, tol, max_iter))
    return ridge_routes(X, y, sample, model.fit_intercept, not alphas.all(), tol, max_iter)


def _ridge_penalties(alphas: Array, route: Route) -> Penalties:
    """From shape (n_models, 1) or (n_models, n_targets)."""
    return Penalties(np.zeros(len(alphas)), np.broadcast_to(alphas, (len(alphas), route.target_count)))


class LinearRegression(MultiOutputMixin, OnePenalty):
    """Least squares; of several solutions, the one of least norm.

    Tall data takes one pass and `O(n_features**2)` memory, and wide data two passes and `O(n_samples**2)`.
    Ill-conditioned data takes more, ending in a QR factorisation. If neither cross-product fits, conjugate
    gradients take one pass a step.

    Parameters
    ----------
    fit_intercept : bool
    tol : float
    max_iter : int or None
        For conjugate gradients, which stop when the gradient has fallen to `tol**2`. None means 1,000.
    positive : bool
        Keep the coefficients from going below zero.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
    intercept_ : float or float64 ndarray of shape (n_targets,)
    rank_ : int or None
        Of the centred `X`, on unit-length columns at its stored precision. None after an iteration.
    singular_ : ndarray of shape (min(n_samples, n_features),), or None
    n_iter_ : ndarray of shape (n_targets,)
    report_ : dml.Report
        `error_estimate` bounds the relative error of the coefficients on unit-length columns.
    """

    _flattens_one_target = False

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        tol: float = 1e-6,
        max_iter: int | None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.positive = positive

    def _routes(self, X: Matrix, y: Array, sample: Sample) -> list[Route]:
        return _routes(self, X, y, sample, np.zeros(1), self.positive)

    def _penalties(self, route: Route) -> Penalties:
        return _ridge_penalties(np.zeros((1, 1)), route)

    def _set_details(self, models: Models, route: Route) -> None:
        super()._set_details(models, route)
        rank, singular = models.spectrum() if models.spectrum else (None, None)
        self.rank_: int | None = rank
        dtype = np.promote_types(result_dtype(route.X.dtype), self.coef_.dtype)
        self.singular_ = None if singular is None else singular[: min(route.X.shape)].astype(dtype)


class Ridge(MultiOutputMixin, OnePenalty):
    """Minimise `|y - X b|**2 + alpha * |b|**2`. Passes and memory are those of `LinearRegression`.

    Parameters
    ----------
    alpha : float or array of shape (n_targets,)
    fit_intercept : bool
    max_iter : int or None
    tol : float
        For conjugate gradients, which stop when the coefficients are provably within `tol` of their length,
        or the gradient has fallen to `tol**2`. None means 1,000 steps.
    positive : bool
        Keep the coefficients from going below zero.

    Attributes
    ----------
    coef_, intercept_, report_ : as in `LinearRegression`
    n_iter_ : ndarray of shape (n_targets,)
        Ones for a direct solution.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        positive: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.positive = positive

    def _routes(self, X: Matrix, y: Array, sample: Sample) -> list[Route]:
        alphas, targets = check_numbers(self.alpha, "alpha"), y.size // len(y)
        if len(alphas) not in (1, targets):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {targets} target(s)")
        return _routes(self, X, y, sample, alphas, self.positive)

    def _penalties(self, route: Route) -> Penalties:
        return _ridge_penalties(np.array(self.alpha, float).reshape(1, -1), route)


class RidgeCV(MultiOutputMixin, ValidatedPenalty):
    """`Ridge` with the penalty that scores best in cross-validation.

    Search, scoring and refit take one pass over tall data, with `O(n_folds * n_features**2)` memory, and
    two over wide data, with `O(n_samples**2)`.

    Parameters
    ----------
    alphas : array of shape (n_alphas,)
    fit_intercept : bool
    scoring : None, "r2", "neg_mean_squared_error" or "neg_root_mean_squared_error"
        None means R². For other scores, use `GridSearchCV(Ridge(), ...)`.
    cv : int, splitter, iterable of splits or None
        None means 5 folds, where scikit-learn leaves one row out at a time.
    alpha_per_target : bool
    max_iter, tol : as in `Ridge`

    Attributes
    ----------
    alpha_, best_score_ : float, or ndarray of shape (n_targets,) with `alpha_per_target`
    scores_ : ndarray of shape (n_alphas, n_folds), or (n_alphas, n_folds, n_targets) with `alpha_per_target`
    coef_, intercept_, n_iter_, report_ : as in `Ridge`
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: str | None = None,
        cv: Any = None,
        alpha_per_target: bool = False,
        max_iter: int | None = None,
        tol: float = 1e-4,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.max_iter = max_iter
        self.tol = tol

    def _model_count(self) -> int:
        return len(check_numbers(self.alphas, "alphas"))

    def _routes(self, X: Matrix, y: Array, sample: Sample) -> list[Route]:
        check_flag(self.alpha_per_target, "alpha_per_target")
        check_choice(self.scoring, "scoring (GridSearchCV(Ridge(), ...) takes any other)", _SCORINGS)
        return _routes(self, X, y, sample, check_numbers(self.alphas, "alphas"), False)

    def _search(self, validation: Validation, route: Route, folds: Folds) -> Solver[Penalties]:
        alphas = check_numbers(self.alphas, "alphas")
        errors = yield from validation.squared_errors(lambda fold: [_ridge_penalties(alphas[:, None], fold)])
        scores = self._scores(errors[:, 0], route, folds).swapaxes(0, 1)
        self.scores_ = scores if self.alpha_per_target and route.y.ndim == 2 else scores.mean(axis=2)
        means = self.scores_.mean(axis=1)
        self.alpha_, self.best_score_ = alphas[means.argmax(axis=0)], means.max(axis=0)
        return _ridge_penalties(np.reshape(self.alpha_, (1, -1)), route)

    def _scores(self, errors: Array, route: Route, folds: Folds) -> Array:
        """From sums of squares of shape (n_folds, n_alphas, n_targets)."""
        moments = target_moments(route.X, route.y, [*(test for _, test in folds), route.sample])
        means = errors / moments.weights[:-1, None]
        if self.scoring not in (None, "r2"):
            return -means if self.scoring == "neg_mean_squared_error" else -np.sqrt(means)
        variances = moments.squares / moments.weights
        # Where a fold's R² is not defined, as for a single row, the variance of all the rows stands in.
        variances = np.where(variances[:-1] > 0, variances[:-1], variances[-1])
        return 1 - means / np.where(variances > 0, variances, 1.0)[:, None]
