"""Logistic regression."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from dml.base.class_weights import class_weights
from dml.base.estimator import Fitted, flat_as, output
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_flag, check_number
from dml.base.predictor import ProbabilisticClassifier
from dml.base.targets import Labels
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, AllRows, Sample, Weights
from dml.engine.solver import Solver, ask
from dml.linear_model._logistic.fitting import fit_logistic, plan_logistic
from dml.linear_model._logistic.loss_kernels import score_count
from dml.linear_model._logistic.problem import Model, Problem, Solution
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.reductions.moments import ColumnMoments
from dml.storage.row_vectors import taken
from dml.transforms.best_column import IsPositive
from dml.transforms.linear_combination import LinearCombination
from dml.transforms.softmax import Softmax

# The score of a class with no training rows: its probability is exactly zero, yet it is finite.
_NEVER = -1000.0


class LogisticRegression(ProbabilisticClassifier):
    """Binary or multinomial logistic regression, in a few passes.

    Minimises `sum(w * log loss) + alpha * (l1_ratio * sum(|coef|) + (1 - l1_ratio) / 2 * sum(coef**2))`.

    Tall data takes about five passes and memory of order (n_features * n_classes)². Where that is too much,
    it takes some tens of passes and memory of order n_features * n_classes. Wide data takes two passes and
    memory of order n_samples², or about four passes with an L1 penalty.

    Parameters
    ----------
    penalty : {"auto", "l2", "l1", "elasticnet", None}, default="auto"
        The older way to choose the penalty. "auto" follows `l1_ratio`.
    alpha, C : float, optional
        The penalty's strength, or its inverse; give at most one. The default is 1. `alpha=0` and
        `C=numpy.inf` mean no penalty.
    l1_ratio : float, default=0.0
        0 is an L2 penalty, 1 an L1 penalty, and anything between an elastic net.
    tol : float, default=1e-4
        Stop when the objective is within about `tol**2` of its minimum, relatively.
    fit_intercept : bool, default=True
        The intercept is never penalised.
    class_weight : dict or "balanced", optional
    random_state : int, RandomState or None, default=0
        Draws the rows from which curvature is estimated. It changes the result only within `tol`.
    max_iter : int, default=1000
    warm_start : bool, default=False
        Start from the previous fit, unless the data is wide.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
    n_iter_ : ndarray of shape (1,)
    report_ : Report
        `error_estimate` is the objective's relative distance from its minimum.
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        alpha: float | None = None,
        C: float | None = None,
        l1_ratio: float = 0.0,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        class_weight: Any = None,
        random_state: Any = 0,
        max_iter: int = 1000,
        warm_start: bool = False,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.random_state = random_state
        self.max_iter = max_iter
        self.warm_start = warm_start

    _lazy_targets = True

    def _solve(self, X: Matrix, y: Labels, sample: Sample, **options: Any) -> Solver[Fitted]:
        problem, present = self._problem(X, y, sample)
        if len(present) == 1:
            yield from ask(X, ColumnMoments(sample))  # The values are still checked.
            solution = Solution(problem.null_model(X.shape[1]), "constant", 0, 0.0, True)
        else:
            solution = yield from fit_logistic(X, problem, self._previous(X, y, present))
        self._warn_of(solution)
        coef, intercept = _for_all_classes(solution.model, present, len(y.classes))
        self.classes_, self.coef_, self.intercept_ = y.classes, coef, intercept
        self.n_iter_ = np.array([solution.iterations], np.int32)
        return Fitted(solution.solver, None if solution.separable else float(solution.gap))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        two_classes = Labels(np.arange(2), np.broadcast_to(np.int32(0), X.shape[0]))
        labels = two_classes if y is None else self._targets(y, X)
        return plan_logistic(X, self._problem(X, labels, ALL_ROWS, is_known=y is not None)[0])

    def _problem(self, X: Matrix, y: Labels, sample: Sample, is_known: bool = True) -> tuple[Problem, Array]:
        """The problem over the classes that have some weight, and their positions in `y.classes`.

        If `y` is not known, it is taken to have two even classes.
        """
        l1, l2 = self._penalties()
        check_number(self.tol, "tol")
        check_number(self.max_iter, "max_iter", least=1, integer=True)
        check_flag(self.fit_intercept, "fit_intercept")
        check_flag(self.warm_start, "warm_start")
        if len(y.classes) < 2:
            raise ValueError(
                f"LogisticRegression needs at least 2 classes, but y has only one class: {y.classes[0]}"
            )
        halves = np.array([X.shape[0] + 1, X.shape[0]]) // 2
        counts, totals = y.totals(X, sample) if is_known else (halves, halves)
        factors = class_weights(self.class_weight if is_known else None, y.classes, totals)
        present, codes = np.flatnonzero(factors * totals), y.codes
        if not len(present):
            raise ValueError("No row has a weight above zero")
        sizes = counts if isinstance(sample, AllRows) else y.totals(X, ALL_ROWS)[0]
        if len(present) < len(y.classes):
            recoded = np.searchsorted(present[:-1], np.arange(len(y.classes))).astype(np.int32)
            codes, sizes = taken(recoded, y.codes), np.bincount(recoded, sizes)
            sample = sample * Weights(taken(factors > 0, y.codes))
        problem = Problem(
            codes,
            factors[present],
            sample,
            (factors * totals)[present],
            sizes,
            int(counts[present].sum()),
            l1,
            l2,
            bool(self.fit_intercept),
            self.tol,
            self.max_iter,
            as_seed(self.random_state),
            Budget.of(X.source).shared_limit,
            X.source,
        )
        return problem, present

    def _penalties(self) -> tuple[float, float]:
        check_choice(self.penalty, "penalty", ("auto", "l2", "l1", "elasticnet", None))
        check_number(self.l1_ratio, "l1_ratio", most=1)
        if self.alpha is not None and self.C is not None:
            raise ValueError(f"Set alpha or C = 1 / alpha, not both (alpha={self.alpha!r}, C={self.C!r})")
        strength = 1.0 if self.alpha is None else self.alpha
        check_number(strength, "alpha", most=np.finfo(FLOAT64).max)
        if self.C is not None:
            if np.inf != self.C:
                check_number(self.C, "C", strict=True)
            strength = 1 / self.C
        share = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "", self.l1_ratio)
        if self.l1_ratio not in (0, share):
            raise ValueError(f"penalty={self.penalty!r} contradicts l1_ratio={self.l1_ratio}; set only one")
        return (0.0, 0.0) if self.penalty is None else (strength * share, strength * (1 - share))

    def _previous(self, X: Matrix, y: Labels, present: Array) -> Model | None:
        shape = score_count(len(present)), X.shape[1]
        if self.warm_start and hasattr(self, "coef_") and self.coef_.shape == shape:
            return Model(self.coef_, self.intercept_) if np.array_equal(self.classes_, y.classes) else None
        return None

    def _warn_of(self, solution: Solution) -> None:
        if solution.separable:
            message = (
                "The classes are separable, wholly or in part, so without a penalty some coefficients grow "
                "without bound and their size means nothing. Set alpha above 0, or a finite C."
            )
        elif not solution.converged:
            message = (
                f"LogisticRegression did not converge in {solution.iterations} iterations: the objective is "
                f"about {solution.gap:.1g} above its minimum, relatively. Raise max_iter, tol or the penalty."
            )
        else:
            return
        warnings.warn(message, ConvergenceWarning, stacklevel=2)

    def _decision(self, X: Matrix) -> Matrix:
        # Stored columns that the model does not use are not read. In memory they are checked for NaN too.
        columns = np.flatnonzero(self.coef_.any(axis=0) | X.source.in_memory)
        weights = np.ascontiguousarray(self.coef_[:, columns].T, FLOAT64)
        return X.then(LinearCombination(columns, weights, self.intercept_))

    def _probabilities(self, X: Matrix) -> Matrix:
        return self._decision(X).then(Softmax(result_dtype(X.dtype)))

    def _class_scores(self, X: Matrix) -> Matrix:
        return (
            self._decision(X).then(Softmax(FLOAT64, log=True)) if len(self.coef_) == 1 else self._decision(X)
        )

    def _prediction(self, X: Matrix) -> Matrix:
        return self._decision(X).then(IsPositive()) if len(self.coef_) == 1 else super()._prediction(X)

    def decision_function(self, X: Any) -> Any:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two: lazy, unless `X` is in memory."""
        matrix = self._open_like_fit(X)
        return output(self._decision(matrix), flat_as(result_dtype(matrix.dtype)), lambda: self.classes_)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, finite even where that underflows."""
        matrix = self._open_like_fit(X)
        logarithms = self._decision(matrix).then(Softmax(result_dtype(matrix.dtype), log=True))
        return output(logarithms, columns=lambda: self.classes_)


def _for_all_classes(model: Model, present: Array, classes: int) -> tuple[Array, Array]:
    if len(present) == classes:
        return model
    coef, intercept = np.zeros((classes, model.coef.shape[1])), np.full(classes, _NEVER)
    shares = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(1)
    coef[present], intercept[present] = shares[:, None] * model.coef, shares * model.intercept
    return (np.diff(coef, axis=0), np.diff(intercept)) if classes == 2 else (coef, intercept)
