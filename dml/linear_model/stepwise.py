"""Forward and backward stepwise regression."""

from typing import Any

from dml.base.estimator import Fitted
from dml.base.parameters import check_choice
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.linear_model._greedy.path import Rule
from dml.linear_model._greedy.plan import GreedyPlan
from dml.linear_model._greedy.problem import GreedyProblem
from dml.linear_model._greedy.subsets import backward_order, path_through
from dml.linear_model._greedy.tall import factored
from dml.linear_model.selecting import SelectingRegressor, reported
from dml.numerics.arrays import Array
from dml.solvers.precision import Precision

# The cross-product, its factor, and the copies that the elimination works on.
_BACKWARD_GRAMS = 8


class StepwiseRegression(SelectingRegressor):
    """Least squares on columns that are added, or eliminated, one at a time.

    A forward step adds the column that lowers the residual most after the refit; passes and memory are those
    of `OrthogonalMatchingPursuit`. A backward step drops the column whose loss raises it least; that needs
    more rows than columns, one pass and `O(n_features**2)` memory.

    Parameters
    ----------
    n_features_to_select : int or None
        How many columns to keep; with a `criterion` other than "auto", the most.
    direction : {"forward", "backward"}
    criterion : {"auto", "aic", "bic", "ebic"}
        As in `OrthogonalMatchingPursuit`.
    fit_intercept : bool

    Attributes
    ----------
    selected_ : int ndarray of shape (n_selected,)
        Forward, in order of entry. Backward, from the column that would be eliminated last, so that in both
        directions the model of size `k` has `selected_[:k]`.

    The other attributes are those of `OrthogonalMatchingPursuit`.
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        direction: str = "forward",
        criterion: str = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.direction = direction
        self.criterion = criterion
        self.fit_intercept = fit_intercept

    def _problem(self, X: Matrix, y: Array, sample: Sample) -> GreedyProblem:
        check_choice(self.direction, "direction", ("forward", "backward"))
        stop = self._stop(X, sample, self.n_features_to_select, "n_features_to_select", self.criterion)
        if self.direction == "backward":
            count = observations(X, sample)[0]
            if count < X.shape[1] + self.fit_intercept:
                raise ValueError(
                    f"Backward elimination starts from all {X.shape[1]:,} columns, which n_samples={count:,} "
                    "rows cannot fit; use direction='forward'"
                )
        return GreedyProblem(X, y, sample, self.fit_intercept, Rule.FORWARD, stop)

    def _solve(self, X: Matrix, y: Array, sample: Sample, **options: Any) -> Solver[Fitted]:
        problem = self._problem(X, y, sample)
        if self.direction == "forward":
            selections = yield from GreedyPlan.of([problem]).solve([problem])
            path, (solver, error) = selections[0].path, reported(selections)
        else:
            problem.side.plan(_BACKWARD_GRAMS, Precision.FLOAT64)
            factor, origin, dependence, solver, error = yield from factored(problem.side)
            path = path_through(factor, backward_order(factor, dependence)[: problem.stop.size], origin)
        self._warn_if_short(problem.stop, len(path))
        yield from self._set_paths([path], problem.stop, X, y, sample)
        return self._fitted(solver, error)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        problem = self._problem(X, self._planned_targets(X, None), ALL_ROWS)
        if self.direction == "forward":
            return GreedyPlan.of([problem]).summary
        return problem.side.plan(_BACKWARD_GRAMS, Precision.FLOAT64)
