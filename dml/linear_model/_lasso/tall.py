"""The lasso, the elastic net and the group lasso on tall data, from the cross-product of `[X y]`.

    minimise |y - X b|**2 / 2 + l1 * sum(weight[g] * |b[g]|) + l2 * |b|**2 / 2

`X` (n x p) and the target `y` are weighted, and centred if there is an intercept. `b[g]` holds the
coefficients of group `g`, and `l1` and `l2` are the penalties. The method is coordinate descent with
covariance updates (Friedman, Hastie and Tibshirani, 2010), warm-started along the path: see `sparse_fit`.

It is the first choice when p is at most n or small, except for many sparse columns (see `_choice`). A whole
path takes one pass, and a second in float64 if float32 is too coarse for the columns in or near the model. It
holds about four p x p matrices, and two more for each fold that shares the pass.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model._lasso.penalty_range import PenaltyRange
from dml.linear_model._lasso.sparse_fit import DescentSettings, SparseProblem
from dml.linear_model._lasso.support import group_curvature
from dml.linear_model._shared.regression_moments import RegressionMoments
from dml.linear_model._shared.route import Models, MomentsRoute, Penalties, Route, solver_name
from dml.linear_model._shared.stored_precision import without_rounding
from dml.numerics.arrays import Array
from dml.solvers.precision import Precision


@dataclass(eq=False)
class SparseRoute(Route):
    """Each model starts from the one before it, so penalties should fall."""

    groups: ColumnGroups
    settings: DescentSettings

    @abstractmethod
    def penalty_range(self) -> PenaltyRange:
        """After `start`, and for a single target."""

    def range_from(self, products: Array, ceilings: Array) -> PenaltyRange:
        """From each column's product with the target (absolute unless `positive`), and its greatest."""
        largest, weights = (
            self.groups.dual_norms(products, True).max(),
            self.groups.weights[self.groups.labels],
        )
        return PenaltyRange.of(float(largest), products / weights, ceilings / weights, self.X.shape)


def descent_gram(moments: RegressionMoments, penalties: Penalties) -> Array:
    """`[X y]'[X y]`. With no penalty to hold it back, descent must not see the rounding of stored values."""
    if penalties.l1.any() or penalties.l2.any() or moments.precision is Precision.FLOAT32:
        return moments.whole
    blurred = moments.noise.may_explain(moments.coefficient_error() / moments.rounding)
    return without_rounding(moments.whole, moments.noise) if blurred else moments.whole


@dataclass(eq=False)
class TallLasso(SparseRoute, MomentsRoute):
    def precisions(self) -> list[Precision]:
        # Descent works on the Gram, so it would gain nothing from a factor.
        return super().precisions()[:-1]

    def penalty_range(self) -> PenaltyRange:
        assert self._moments is not None
        cross, lengths = self._moments.cross[:, 0], np.sqrt(np.maximum(np.diag(self._moments.whole), 0.0))
        products = cross if self.settings.positive else np.abs(cross)
        return self.range_from(products, lengths[:-1] * lengths[-1])

    def _from(self, moments: RegressionMoments, penalties: Penalties) -> tuple[Models, bool]:
        count, width = len(penalties.l1), moments.n_features
        coef, shape = np.zeros((self.target_count, count, width)), (count, self.target_count)
        sweeps, gaps, in_play, converged = np.zeros(shape, int), np.zeros(shape), np.zeros(width, bool), True
        l2, whole = penalties.l2, descent_gram(moments, penalties)
        for target, path in enumerate(coef):
            problem, start = SparseProblem(whole, target, self.groups, self.settings), None
            for model, l1 in enumerate(penalties.l1):
                start, sweeps[model, target], done = problem.solve(l1, l2[model, target], start, count == 1)
                path[model], converged = start, converged and done
            gaps[:, target] = problem.gaps(path, penalties.l1, l2[:, target])
            in_play |= path.any(axis=0) | self._nearly_in(moments, problem, path, penalties.l1, target)
        columns, curvature = np.flatnonzero(in_play), None
        if count == self.target_count == 1 and not self.groups.plain:
            weighted = penalties.l1[0] * self.groups.weights
            curvature = group_curvature(self.groups.labels[columns], coef[0, 0, columns], weighted)
        error = moments.coefficient_error(columns, penalties.l2.min(), curvature)
        name, coef = solver_name(moments.precision), coef.transpose(2, 1, 0)
        models = Models(np.arange(width), coef, moments.origin, name, error, sweeps, gaps, converged)
        return models, error <= moments.tolerance

    def _nearly_in(
        self, moments: RegressionMoments, problem: SparseProblem, path: Array, l1: Array, target: int
    ) -> Array:
        """The columns that only rounding may have kept out of some model."""
        sum_of_squares, width = moments.sum_of_squares, moments.n_features
        magnitude = np.sqrt(path**2 @ sum_of_squares[:width] + sum_of_squares[width + target])
        slack = moments.rounding * np.outer(
            magnitude, self.groups.dual_norms(np.sqrt(sum_of_squares[:width]), False)
        )
        dual_norms = self.groups.dual_norms(problem.correlations(path), self.settings.positive)
        return (dual_norms + slack > l1[:, None]).any(axis=0)[self.groups.labels]
