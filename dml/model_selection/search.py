"""Choose an estimator's parameters by cross-validation."""

import time
from abc import abstractmethod
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dml.base.delegation import Delegating, inner_has
from dml.base.estimator import Fitted
from dml.base.folds import make_folds
from dml.base.foreign import Foreign, unwrapped
from dml.base.parameters import check_flag, check_number
from dml.base.planning import planned_folds
from dml.base.predictor import Regressor
from dml.engine.budget import Budget
from dml.engine.lockstep.early_refit import with_early_refits
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Plan
from dml.engine.requests.many_fits import on_samples, plan_together
from dml.engine.requests.reductions import RoundPlan
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.metrics.scoring import Scorer, follows_from_squares, named_scorings, resolved, score_of, targets_for
from dml.model_selection.evaluation import Evaluation, Trial, describe, fit_any, fresh
from dml.model_selection.results import tabulate
from dml.numerics.arrays import Array
from dml.pipeline.pipeline import Pipeline, adopt
from dml.pipeline.steps import with_samples


class Search(MetaEstimatorMixin, Delegating):
    """A subclass gives `_parameters`."""

    estimator: Any
    scoring: Any
    refit: Any
    cv: Any
    error_score: Any
    return_train_score: bool

    @abstractmethod
    def _parameters(self) -> Iterable[dict[str, Any]]:
        """Those of each candidate."""

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Search on `X` of shape (n_samples, n_features). `params` go to the estimator's `fit`.

        `sample_weight` weights fits and scores, and rows of weight zero are in no fold.
        """
        return self._fit(X, y, sample_weight, groups=groups, **params)

    def _open(self, X: Any) -> Matrix:
        return adopt(getattr(self, "best_estimator_", self.estimator))._open(X)

    def _targets(self, y: Any, X: Matrix) -> Any:
        return targets_for(adopt(self.estimator), y, X)

    def _candidates(self) -> tuple[list[dict[str, Any]], list[Any]]:
        parameters = list(self._parameters())
        if not parameters:
            raise ValueError("There are no candidates to search")
        configured = (clone(self.estimator).set_params(**clone(one, safe=False)) for one in parameters)
        return parameters, list(map(adopt, configured))

    def _fitting(self, X: Matrix, y: Any, sample: Sample, meter: Meter, **options: Any) -> Solver[Self]:
        return super()._fitting(X, y, sample, meter, counted_by=meter, **options)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        meter, groups = options.pop("counted_by", None) or Meter(), options.pop("groups", None)
        check_flag(self.return_train_score, "return_train_score")
        scorings, options = named_scorings(self.scoring), with_samples(options, X)
        if not callable(self.scoring):
            self._deciding_score(list(scorings))
        parameters, candidates = self._candidates()
        folds = make_folds(self.cv, X, y, sample, groups)
        evaluation = Evaluation(
            X, y, folds, scorings, meter, self.error_score, options, train_scores=self.return_train_score
        )

        def refitting(candidate: Any, rows: Sample) -> Solver[Any]:
            return (yield from fit_any(fresh(candidate), X, y, rows, meter, options))[0].whole

        searching = evaluation.trials(candidates, [describe(self.estimator, one) for one in parameters])
        refits = (refitting(candidate, folds.everything) for candidate in (candidates if self.refit else []))
        table, started = yield from with_early_refits(searching, refits, evaluation.limit // 2)
        self._choose(parameters, table)
        if not self.refit:
            return Fitted("search")
        clock = time.perf_counter()
        refit = started.get(self.best_index_) or refitting(candidates[self.best_index_], sample)
        del started
        best = yield from refit
        self.best_estimator_, self.refit_time_ = unwrapped(best), time.perf_counter() - clock
        self._adapter = best if isinstance(best, Foreign) else None
        return Fitted(f"search + {best.report_.solver}", best.report_.error_estimate)

    def _deciding_score(self, names: list[str]) -> str | None:
        """The name of the score that picks the best candidate, if one does."""
        if names == ["score"]:
            return "score"
        if self.refit is False or callable(self.refit):
            return None
        if self.refit not in names:
            raise ValueError(
                f"With several scores, refit must be one of {names}, a callable or False, not {self.refit!r}"
            )
        return self.refit

    def _choose(self, parameters: list[dict[str, Any]], table: list[list[Trial]]) -> None:
        for name in ("best_index_", "best_params_", "best_score_", "best_estimator_", "refit_time_"):
            self.__dict__.pop(name, None)
        self.cv_results_ = results = tabulate(parameters, table)
        names = list(table[0][0].scores["test"])
        self.n_splits_, self.multimetric_ = len(table[0]), names != ["score"]
        deciding = self._deciding_score(names)
        if callable(self.refit):
            best = self.refit(results)
            if not isinstance(best, Integral) or not 0 <= int(best) < len(table):
                raise ValueError(f"refit must return the position of a candidate, not {best!r}")
        elif deciding is None:
            return
        else:
            means = results[f"mean_test_{deciding}"]
            if np.isnan(means).all():
                errors = (trial.error for row in table for trial in row if trial.error is not None)
                raise next(errors, ValueError(_no_score(deciding, table)))
            best = np.nanargmax(means)
            self.best_score_ = float(means[best])
        self.best_index_, self.best_params_ = int(best), parameters[int(best)]

    def _plan(self, X: Matrix, y: Any) -> Plan:
        _, candidates = self._candidates()
        plans = [candidate._plan(X, y) for candidate in candidates]
        slowest = max(plans, key=lambda plan: plan.passes)
        scorings = named_scorings(self.scoring).values()
        on_moments = all(map(_scores_from_moments, candidates))
        tall = slowest.solver.rpartition(" + ")[2] in ("gram", "tsqr")
        scored = (
            on_moments
            and tall
            and all(follows_from_squares(resolved(one, candidates[0])) for one in scorings)
        )
        labels = self._targets(y, X) if y is not None and is_classifier(self) else None
        folds = planned_folds(self.cv, X, is_classifier(self), labels)
        limit = Budget.of(X.source).shared_limit
        # Held-out rows' moments go with the fit, if they give the scores.
        trials = [on_samples(plan, split if scored else split[:1]) for split in folds for plan in plans]
        found = plan_together(f"search + {slowest.solver}", trials, limit // 2)
        # If the trials fit together, so do the first requests of the refits.
        shares_start = on_moments or all(_starts_with_one_statistic(one, X, y) for one in candidates)
        early = shares_start and found.passes == slowest.passes
        passes = found.passes + (not scored) + (slowest.passes - early if self.refit else 0)
        together = (len(folds) + 1) * sum(plan.memory for plan in plans)
        return replace(found, passes=passes, memory=max(found.memory, min(together, limit)))

    def _last(self) -> Any:
        if not hasattr(self, "best_estimator_"):
            return adopt(self.estimator) if self.refit and hasattr(self.estimator, "fit") else None
        return getattr(self, "_adapter", None) or adopt(self.best_estimator_)

    def _inner(self, X: Matrix) -> tuple[Any, Matrix]:
        return self._last(), X

    def _names_out(self, names: Array) -> Array:
        return self._last()._names_out(names)

    def _own_scoring(self) -> Any:
        scorings = named_scorings(self.scoring)
        return resolved(scorings.get(self.refit, scorings.get("score")), self._last())

    @available_if(lambda self: bool(self.refit))
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The best estimator's score by `scoring`, in one pass."""
        matrix = self._open_like_fit(X)
        found = score_of(self._own_scoring(), self._last(), matrix, y, sample_weight)
        return found["score" if "score" in found else self.refit]

    @available_if(inner_has("inverse_transform"))
    def inverse_transform(self, X: Any) -> Any:
        """The best estimator's."""
        check_is_fitted(self)
        return self.best_estimator_.inverse_transform(X)

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_

    @property
    def scorer_(self) -> Any:
        # Not stored, so that a saved search holds no code.
        scorers = {name: Scorer(one) for name, one in named_scorings(self.scoring).items()}
        return scorers if self.multimetric_ and not callable(self.scoring) else scorers["score"]

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), deepcopy(get_tags(self.estimator))
        for name in (
            "estimator_type",
            "classifier_tags",
            "regressor_tags",
            "transformer_tags",
            "target_tags",
        ):
            setattr(tags, name, getattr(inner, name))
        tags.input_tags.sparse, tags.input_tags.allow_nan = (
            inner.input_tags.sparse,
            inner.input_tags.allow_nan,
        )
        return tags


def _no_score(name: str, table: list[list[Trial]]) -> str:
    fold = next(fold for fold, trial in enumerate(table[0]) if not np.isfinite(trial.scores["test"][name]))
    return f"No candidate has a score on every fold (see fold {fold}); use larger folds or another scoring"


def _starts_with_one_statistic(model: Any, X: Matrix, y: Any) -> bool:
    """Whether it is a pipeline whose first step, such as a scaler, is fitted by merging the folds' states."""
    if not isinstance(model, Pipeline):
        return False
    plan = next((step._plan(X, y) for name, step in model._adopted() if name), None)
    if not isinstance(plan, RoundPlan) or plan.passes != 1:
        return False
    return all(request.reduction.shared_sample() is not None for request in plan.requests)


def _scores_from_moments(model: Any) -> bool:
    last = model._last() if isinstance(model, Pipeline) else model
    return (
        isinstance(last, Regressor) and type(last)._fitting_with_errors is not Regressor._fitting_with_errors
    )


class GridSearchCV(Search):
    """Try every combination of parameters, with all folds and candidates sharing each pass.

    Memory permitting, the search takes the passes of its slowest fit and one to score, and the refit follows.
    For a linear regressor on tall data, all three take one pass with R², MSE or RMSE, and two otherwise.

    Parameters
    ----------
    estimator : a dml estimator, a Pipeline, or an estimator from another library
    param_grid : dict of lists, or a list of such dicts
    scoring, cv, error_score, return_train_score
        As in `cross_validate`.
    refit : bool, str or callable
        Fit the best candidate to all rows. With several scores, the name of the one that decides. A callable
        picks the position of the best from `cv_results_`.

    Attributes
    ----------
    cv_results_, best_estimator_, best_params_, best_score_, best_index_, n_splits_, refit_time_, scorer_
        As in scikit-learn.
    report_ : dml.Report
        Of the search and the refit together.
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        refit: Any = True,
        cv: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.refit = refit
        self.cv = cv
        self.error_score = error_score
        self.return_train_score = return_train_score

    def _parameters(self) -> Iterable[dict[str, Any]]:
        return ParameterGrid(self.param_grid)


class RandomizedSearchCV(Search):
    """`GridSearchCV` on `n_iter` candidates, drawn as scikit-learn draws them.

    `param_distributions` maps each name to a list or to a SciPy distribution.
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        refit: Any = True,
        cv: Any = None,
        random_state: Any = None,
        error_score: Any = np.nan,
        return_train_score: bool = False,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.n_iter = n_iter
        self.scoring = scoring
        self.refit = refit
        self.cv = cv
        self.random_state = random_state
        self.error_score = error_score
        self.return_train_score = return_train_score

    def _parameters(self) -> Iterable[dict[str, Any]]:
        check_number(self.n_iter, "n_iter", least=1, integer=True)
        return ParameterSampler(self.param_distributions, self.n_iter, random_state=self.random_state)
