"""Bagging (Breiman, 1996) of any estimator, on Poisson bootstraps of all the rows.

The model is `f(x) = (f_1(x) + ... + f_B(x)) / B`, where `B` is `n_estimators` and `f_b` is a member's
prediction, probabilities or vote. Member `b` is fitted with row `i` counted `n_bi` times, where `n_bi` is
Poisson with the mean that `max_samples` sets, or 0 or 1 without `bootstrap`. The counts are a function of the
seed and the row's number, so no bag is stored.

dml's trees share one binning, and read X twice. Its other members are fitted in lockstep and share their
passes, as many at a time as fit in half of the memory limit. A member from another library is fitted on a
worker that holds its bag. Out-of-bag scores cost one more pass.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, flat, flat_as, output
from dml.base.foreign import Foreign, unwrapped
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_flag, check_number
from dml.base.predictor import PredictsInInputPrecision, ProbabilisticClassifier, Regressor
from dml.base.targets import Labels
from dml.base.transformer import numbered_names
from dml.engine.log import log_taken
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.requests.many_fits import on_samples
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver
from dml.ensemble._branches import side_by_side
from dml.ensemble._votes import Average, AverageOutOfBag
from dml.ensemble.bags import draw_columns, gathering_plan, refusing_large_bags, share_of
from dml.ensemble.members import Ensemble, answer, average, in_lockstep, lockstep_plan
from dml.ensemble.out_of_bag import Bagged
from dml.model_selection.evaluation import fit_any
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.transforms.columns import select_columns
from dml.tree._grow.tree_outputs import OutOfBagAverage, TreeAverage
from dml.tree.decision_tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from dml.tree.fitting import TreeMember, fit_trees, plan_trees


class _Bagging(Bagged, Ensemble):
    _default: Callable[[], DecisionTree]
    estimator: Any
    max_samples: float | None
    max_features: float
    bootstrap_features: bool
    random_state: Any

    def _templates(self) -> list[Any]:
        return [self._default() if self.estimator is None else self.estimator]

    def _method(self) -> str:
        """The method of the members whose results are averaged."""
        return "predict"

    def _sizes(self, rows: int, width: int) -> tuple[float, int]:
        """How often a bag draws each row, and how many columns a member gets. Checks the parameters."""
        check_number(self.n_estimators, "n_estimators", least=1, integer=True)
        for name in ("bootstrap", "bootstrap_features", *["oob_score"] * (not callable(self.oob_score))):
            check_flag(getattr(self, name), name)
        wanted = 1.0 if self.max_samples is None else self.max_samples
        rate = share_of(wanted, "max_samples", rows, limited=not self.bootstrap)
        if self.oob_score and rate == 1 and not self.bootstrap:
            raise ValueError("oob_score needs rows to be left out: set bootstrap=True, or lower max_samples")
        self._method()
        return rate, int(share_of(self.max_features, "max_features", width, limited=True) * width + 1e-9)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        width, rows = X.shape[1], observations(X, sample)[0]
        (rate, count), seed = self._sizes(rows, width), as_seed(self.random_state)
        states = self._member_states(seed)
        members = [self._seeded_member(state) for state in states]
        bags = self._draw_bags(X, y, sample, seed, rate)
        self._columns = [
            draw_columns(state, width, count, self.bootstrap_features)
            if count < width or self.bootstrap_features
            else None
            for state in states
        ]
        why = f"{len(members):,} of {type(unwrapped(members[0])).__name__}, each on {count:,} columns"
        if isinstance(members[0], DecisionTree):
            log_taken("Bagging", "one binning for all members", why)
            trees = [TreeMember(*parts) for parts in zip(members, bags, self._columns, strict=True)]
            solver = (yield from fit_trees(X, y, sample, trees)).solver
        else:
            log_taken("Bagging", "members in lockstep", why)
            # A bag of every row once becomes ALL_ROWS, so that the members' equal requests are answered once.
            samples = [sample * (bag if bag.replace or rate < 1 else ALL_ROWS) for bag in bags]
            fits = (
                fit_any(member, view, y, own, options["fit_meter"], {})
                for member, view, own in zip(members, self._views(X), samples, strict=True)
            )
            yield from in_lockstep((refusing_large_bags(fit, sample, self.bootstrap) for fit in fits), X)
            solver = members[0].report_.solver
        self._keep(members)
        if isinstance(y, Labels):
            self.classes_, self.n_classes_ = y.classes, len(y.classes)
        yield from self._score_out_of_bag(X, y, sample, bags)
        return Fitted(solver)

    def _plan(self, X: Matrix, y: Any) -> Plan:
        (rate, count), member = self._sizes(*X.shape), self._seeded_member(0)
        if isinstance(member, DecisionTree):
            share = -np.expm1(-rate) if self.bootstrap else rate
            plan = plan_trees(X, y, member, self.n_estimators, share)
        else:
            view, foreign = select_columns(X, np.arange(count)), isinstance(member, Foreign)
            bag = Bootstrap(0, 0, rate, self.bootstrap)
            one = (
                gathering_plan(member._request(view, None, bag, {}), self.bootstrap)
                if foreign
                else member._plan(view, y)
            )
            bags = (Bootstrap(0, number, rate, self.bootstrap) for number in range(self.n_estimators))
            plan = lockstep_plan(
                one.solver, [on_samples(one, [bag]) for bag in bags], [foreign] * self.n_estimators, X
            )
        return self._with_scores(plan, X, None if y is None else self._targets(y, X))

    def _views(self, X: Matrix) -> list[Matrix]:
        return [X if columns is None else select_columns(X, columns) for columns in self._columns]

    def _answers(self, X: Matrix, method: str) -> list[Matrix]:
        pairs = zip(self._members(), self._views(X), strict=True)
        return [answer(member, view, method, getattr(self, "classes_", None)) for member, view in pairs]

    def _plain_trees(self) -> tuple[Any, ...]:
        """The members' trees if they can be averaged as a forest's are, which is faster."""
        plain = isinstance(self.estimators_[0], DecisionTree) and self._columns[0] is None
        return tuple(tree.tree_ for tree in self.estimators_) if plain and self._method() != "vote" else ()

    def _mean(self, X: Matrix, dtype: np.dtype = FLOAT64) -> Matrix:
        if trees := self._plain_trees():
            return X.then(TreeAverage(trees))
        return average(X, self._answers(X, self._method()), np.ones(len(self.estimators_)), dtype)

    def _out_of_bag(self, X: Matrix, bags: tuple[Bootstrap, ...]) -> Matrix:
        if trees := self._plain_trees():
            return X.then(OutOfBagAverage(trees, bags))
        return side_by_side(X, self._answers(X, self._method())).then(AverageOutOfBag(bags))

    def predict_std(self, X: Any) -> Any:
        """The members' standard deviation: lazy, unless `X` is in memory.

        It has the shape of a regressor's `predict`, or of a classifier's `predict_proba`.
        """
        matrix = self._open_like_fit(X)
        std = Average(np.ones(len(self.estimators_)), result_dtype(matrix.dtype), std=True)
        view = side_by_side(matrix, self._answers(matrix, self._method())).then(std)
        return output(view, None if is_classifier(self) else flat)

    @property
    def estimator_(self) -> Any:
        """The estimator that the members are copies of."""
        check_is_fitted(self)
        return self._templates()[0]

    @property
    def estimators_features_(self) -> list[Array]:
        """Each member's columns."""
        every = np.arange(self.n_features_in_)
        return [every if columns is None else columns for columns in self._columns]

    @property
    def selection_frequencies_(self) -> dict[str, float]:
        """For linear members: the share that gave each column a coefficient, by name, highest first."""
        names = getattr(self, "feature_names_in_", None)
        names = numbered_names("x", self.n_features_in_) if names is None else names
        counts: Counter[str] = Counter()
        for member, columns in zip(self.estimators_, self.estimators_features_, strict=True):
            counts.update(list(dict.fromkeys(_selected_names(member, names[columns]))))
        return {name: count / len(self.estimators_) for name, count in counts.most_common()}


def _selected_names(model: Any, names: Array) -> Array:
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            names = names if step in (None, "passthrough") else step.get_feature_names_out(names)
        return _selected_names(model.steps[-1][1], names)
    if not hasattr(model, "coef_"):
        raise AttributeError(f"{type(model).__name__} has no coef_, so it has no selection frequencies")
    return names[np.atleast_2d(model.coef_).any(axis=0)]


def _members_have(name: str) -> Any:
    return available_if(lambda self: hasattr(unwrapped(self._templates()[0]), name))


class BaggingClassifier(_Bagging, ProbabilisticClassifier):
    """The vote of copies of one classifier, each fitted to a Poisson bootstrap of all the rows.

    dml's members share their passes while memory lasts, so fitting takes as many as one member does, and
    one more for out-of-bag scores. Trees share one binning. A member from another library is fitted on a
    worker, whose memory must hold its rows; if it cannot, the error says which `max_samples` would fit.

    Parameters
    ----------
    estimator : classifier or Pipeline, optional
        The default is `dml.tree.DecisionTreeClassifier()`.
    n_estimators : int
    max_samples : int, float or None
        The expected size of a bag, in rows or as a share of them. Smaller is faster.
    max_features : int or float
        The number or share of the columns that each member gets.
    bootstrap, bootstrap_features : bool
        Whether rows, and columns, may be drawn more than once.
    oob_score : bool or callable
        Score each row by the members that did not see it: by accuracy, or by `oob_score(y_true, y_pred)`.
    voting : {"auto", "soft", "hard"}
        Average the members' probabilities, or count their labels. "auto" is soft if they have probabilities.
    random_state : int, RandomState or None
        Also seeds the members.

    Attributes
    ----------
    estimators_, estimators_features_, estimators_samples_ : lists, with one entry for each member
    selection_frequencies_ : dict
        For linear members, the share that selected each column, by name.
    classes_ : (n_classes,)
    oob_score_ : float
    oob_decision_function_ : (n_samples, n_classes)
        NaN for a row that every member saw. A Dask array if it is too large for the memory limit.
    """

    _default = DecisionTreeClassifier

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: Any = False,
        voting: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator, self.n_estimators, self.voting = estimator, n_estimators, voting
        self.max_samples, self.bootstrap = max_samples, bootstrap
        self.max_features, self.bootstrap_features = max_features, bootstrap_features
        self.oob_score, self.random_state = oob_score, random_state

    def _method(self) -> str:
        check_choice(self.voting, "voting", ("auto", "soft", "hard"))
        member = self._templates()[0]
        if self.voting == "soft" and not hasattr(member, "predict_proba"):
            raise ValueError(f"{type(member).__name__} has no predict_proba, which soft voting needs")
        return "predict_proba" if self.voting != "hard" and hasattr(member, "predict_proba") else "vote"

    def _probabilities(self, X: Matrix) -> Matrix:
        return self._mean(X, result_dtype(X.dtype))

    @_members_have("decision_function")
    def _decision(self, X: Matrix) -> Matrix:
        return average(X, self._answers(X, "decision_function"), np.ones(len(self.estimators_)))

    @_members_have("decision_function")
    def decision_function(self, X: Any) -> Any:
        """The mean of the members' scores, of shape (n_samples, n_classes), or (n_samples,) for two."""
        matrix = self._open_like_fit(X)
        return output(self._decision(matrix), flat_as(result_dtype(matrix.dtype)))


class BaggingRegressor(PredictsInInputPrecision, _Bagging, Regressor):
    """The mean of copies of one regressor, by default `dml.tree.DecisionTreeRegressor()`, for one target.

    Its passes, memory and parameters are those of `BaggingClassifier`, without the classes. Out of bag,
    `oob_score_` is R², and `oob_prediction_` has shape (n_samples,).
    """

    _default = DecisionTreeRegressor

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: Any = False,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.n_estimators = estimator, n_estimators
        self.max_samples, self.bootstrap = max_samples, bootstrap
        self.max_features, self.bootstrap_features = max_features, bootstrap_features
        self.oob_score, self.random_state = oob_score, random_state

    def _prediction(self, X: Matrix) -> Matrix:
        return self._mean(X)
