"""The base of regressors that predict `X @ coef_.T + intercept_`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.base.estimator import Fitted
from dml.base.predictor import PredictsInInputPrecision, Regressor
from dml.engine.matrix import Matrix
from dml.engine.report import Meter
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.linear_model._shared.held_out_moments import trusted_errors, with_held_out
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.transforms.linear_combination import LinearCombination


class LinearRegressor(PredictsInInputPrecision, Regressor):
    """`_solve` ends with `_set_coefficients`. For several targets, add scikit-learn's `MultiOutputMixin`."""

    coef_: Array
    intercept_: Any
    _lazy_targets = True

    def _set_coefficients(self, coef: Array, origin: Array, X: Matrix, y: Array) -> None:
        """`coef` has shape (n_features,) or (n_features, n_targets); `coef_` and `intercept_` follow `y`.

        The fit passes through `origin`: the means of `[X y]`, or zeros when there is no intercept.
        """
        width = X.shape[1]
        exact = np.reshape(coef, (width, -1)).T
        with np.errstate(over="ignore"):
            rounded = exact.astype(result_dtype(X.dtype))
        rounded = rounded if np.isfinite(rounded).all() else exact.copy()
        # The intercept is computed from the rounded coefficients and kept in float64, so that it cancels
        # their rounding error on columns with large means.
        intercept = origin[width:] - rounded @ origin[:width]
        self.coef_, self.intercept_ = (rounded[0], intercept[0]) if y.ndim == 1 else (rounded, intercept)

    def _fitted(self, solver: str, error: float | None) -> Fitted:
        """With the solver's `error` raised by the rounding of `coef_`. An infinite one is no bound."""
        if error is None or not np.isfinite(error):
            return Fitted(solver)
        return Fitted(solver, float(error) + float(np.finfo(self.coef_.dtype).eps) / 2)

    def _planned_targets(self, X: Matrix, y: Any) -> Array:
        return np.broadcast_to(0.0, X.shape[0]) if y is None else self._targets(y, X)

    def _fitting_with_errors(
        self, X: Matrix, y: Array, sample: Sample, meter: Meter, held_out: Sequence[Sample]
    ) -> Solver[Sequence[Array | None]]:
        _, moments = yield from with_held_out(self._fitting(X, y, sample, meter), X, y, held_out)
        coef, intercept = np.atleast_2d(self.coef_).T[:, None], np.reshape(self.intercept_, (1, -1))
        errors = [trusted_errors(each, coef, intercept) for each in moments] or [None] * len(held_out)
        return [None if each is None else each[0] for each in errors]

    def _prediction(self, X: Matrix) -> Matrix:
        coef = np.atleast_2d(self.coef_)
        # Stored columns that the model does not use are not read. In memory they are checked for NaN too.
        columns = np.flatnonzero(coef.any(axis=0) | X.source.in_memory)
        weights = np.ascontiguousarray(coef[:, columns].T, FLOAT64)
        return X.then(LinearCombination(columns, weights, np.atleast_1d(self.intercept_)))

    def _predicts_vector(self, prediction: Matrix) -> bool:
        return self.coef_.ndim == 1
