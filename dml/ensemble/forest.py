"""Random forests."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, output
from dml.base.inputs import as_seed
from dml.base.parameters import check_flag, check_number
from dml.base.predictor import Predictor, ProbabilisticClassifier, Regressor
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.rows.bootstrap import Bootstrap
from dml.engine.sample import AllRows, Groups, Present, Sample, weights_in
from dml.engine.solver import Solver
from dml.ensemble.bags import drawing_factors, share_of
from dml.ensemble.out_of_bag import Bagged
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues
from dml.tree._grow.row_state import summed
from dml.tree._grow.tree_outputs import OutOfBagAverage, TreeAverage, TreeLeaves
from dml.tree._grow.tree_rows import TreeRows, class_totals
from dml.tree._kernels.tree import Tree
from dml.tree.decision_tree import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from dml.tree.fitting import TreeMember, fit_trees, plan_trees, training_rows
from dml.tree.parameters import GROWTH_PARAMETERS

# Sample weights stand for class weights if the classes' means differ this many times.
_UNEVEN = 2


class _Forest(Bagged, Predictor):
    _kind: Callable[..., DecisionTree]
    max_samples: float | None
    random_state: Any
    _lazy_targets = True

    def _new_tree(self, **others: Any) -> DecisionTree:
        return self._kind(**{name: getattr(self, name) for name in GROWTH_PARAMETERS}, **others)

    def _rate(self, rows: int) -> float:
        """How often a bootstrap draws each row, on average. Checks the forest's own parameters."""
        check_number(self.n_estimators, "n_estimators", least=1, integer=True)
        check_flag(self.bootstrap, "bootstrap")
        if not callable(self.oob_score):
            check_flag(self.oob_score, "oob_score")
        if not self.bootstrap and (self.oob_score or self.max_samples is not None):
            raise ValueError(f"{'oob_score' if self.oob_score else 'max_samples'} needs bootstrap=True")
        return share_of(
            1.0 if self.max_samples is None else self.max_samples, "max_samples", rows, limited=False
        )

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        class_weight, seed = getattr(self, "class_weight", None), as_seed(self.random_state)
        each_bag = {"class_weight": "balanced"} if class_weight == "balanced_subsample" else {}
        rows = training_rows(X, y, sample, "balanced" if each_bag else class_weight)
        rate = float(self._rate(rows.count))
        trees = [self._new_tree(random_state=state, **each_bag) for state in self._member_states(seed)]
        factors = None
        if self.bootstrap and isinstance(y, Labels) and (class_weight or not isinstance(sample, AllRows)):
            factors, rows = _drawing_by_class(X, rows, len(y.classes))
        bags = self._draw_bags(X, y, _with_a_weight(rows), seed, rate, factors)
        members = [
            TreeMember(tree, bag if self.bootstrap else None) for tree, bag in zip(trees, bags, strict=True)
        ]
        fitted = yield from fit_trees(X, y, sample, members, rows)
        self.estimators_, self.n_outputs_ = trees, 1
        if isinstance(y, Labels):
            self.classes_, self.n_classes_ = y.classes, len(y.classes)
        yield from self._score_out_of_bag(X, y, sample, bags)
        return fitted

    def _out_of_bag(self, X: Matrix, bags: tuple[Bootstrap, ...]) -> Matrix:
        return X.then(OutOfBagAverage(self._trees, bags))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        share = -math.expm1(-self._rate(X.shape[0]))
        plan = plan_trees(X, y, self._new_tree(), self.n_estimators, share if self.bootstrap else 1.0)
        return self._with_scores(plan, X, None if y is None else self._targets(y, X))

    @property
    def _trees(self) -> tuple[Tree, ...]:
        return tuple(member.tree_ for member in self.estimators_)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the fall in impurity, averaged over the trees, of shape (n_features,)."""
        check_is_fitted(self)
        total = np.sum([tree.importances() for tree in self._trees], axis=0)
        return total / (total.sum() or 1.0)

    def apply(self, X: Any) -> Any:
        """Each row's leaf in each tree, of shape (n_samples, n_estimators): lazy, unless `X` is in memory."""
        return output(self._open_like_fit(X).then(TreeLeaves(self._trees)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _with_a_weight(rows: TreeRows) -> Sample:
    """The sample, less the classes of weight zero."""
    if rows.class_factors is None or rows.class_factors.all():
        return rows.sample
    return rows.sample * Groups(rows.y, tuple(np.flatnonzero(rows.class_factors).tolist()))


def _log_weights(rows: slice, y: RowValues, sample: Sample, classes: int) -> Array:
    weights = weights_in(rows, sample)
    return np.bincount(y[rows], np.log(np.where(weights > 0, weights, 1.0)), classes)


def _drawing_by_class(X: Matrix, rows: TreeRows, classes: int) -> tuple[Array | None, TreeRows]:
    """How often bootstraps draw each class, if not evenly, and the rows with what is left of its weight."""
    weights = np.ones(classes) if rows.class_factors is None else rows.class_factors
    sizes = class_totals(X, rows.y, Present(rows.sample), classes)
    # Geometric means, since a few heavy rows do not make a heavy class.
    means = np.exp(summed(X, _log_weights, rows.y, rows.sample, classes) / np.maximum(sizes, 1))
    if means[sizes > 0].max() < _UNEVEN * means[sizes > 0].min():
        means = np.ones(classes)
    factors = drawing_factors(weights * means, sizes * (weights > 0))
    factors[weights * sizes == 0] = 1
    return (None, rows) if (factors == 1).all() else (factors, replace(rows, class_factors=weights / factors))


class RandomForestClassifier(_Forest, ProbabilisticClassifier):
    """The mean of decision trees, each grown on a Poisson bootstrap of all the rows. `X` may hold NaN.

    `X` is read twice, to bin it for all the trees, and once more for out-of-bag scores. The codes, one byte a
    value, stay in memory if they fit, and otherwise go to `dml.scratch`. The forest does not depend on the
    memory limit, the chunking or the workers. It may take half of the limit; past that, fitting stops.

    Parameters
    ----------
    n_estimators : int
    bootstrap : bool
    max_samples : int, float or None
        The expected size of a bootstrap, in rows or as a share of them. Smaller is faster.
    oob_score : bool or callable
        Score each row by the trees that did not see it: by accuracy, or by `oob_score(y_true, y_pred)`.
    class_weight : dict, "balanced", "balanced_subsample" or None
        A class with more weight is drawn more often into each bootstrap.
    criterion, max_depth, min_samples_split, min_samples_leaf, min_weight_fraction_leaf, max_features, \\
max_leaf_nodes, min_impurity_decrease, ccp_alpha, random_state
        As in `dml.tree.DecisionTreeClassifier`.

    Attributes
    ----------
    estimators_ : list of DecisionTreeClassifier
    estimators_samples_ : list of arrays
        Absent if the classes' weights shaped the bootstraps.
    classes_ : (n_classes,)
    feature_importances_ : (n_features,)
    oob_score_ : float
    oob_decision_function_ : (n_samples, n_classes)
        NaN for a row that every tree saw. A Dask array if it is too large for the memory limit.
    """

    _kind = DecisionTreeClassifier

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        random_state: Any = None,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
    ) -> None:
        self.n_estimators, self.bootstrap, self.max_samples = n_estimators, bootstrap, max_samples
        self.criterion, self.max_depth, self.max_leaf_nodes = criterion, max_depth, max_leaf_nodes
        self.min_samples_split, self.min_samples_leaf = min_samples_split, min_samples_leaf
        self.min_weight_fraction_leaf, self.min_impurity_decrease = (
            min_weight_fraction_leaf,
            min_impurity_decrease,
        )
        self.max_features, self.random_state, self.ccp_alpha = max_features, random_state, ccp_alpha
        self.oob_score, self.class_weight = oob_score, class_weight

    def _probabilities(self, X: Matrix) -> Matrix:
        return X.then(TreeAverage(self._trees))


class RandomForestRegressor(_Forest, Regressor):
    """The mean of regression trees for one target.

    Its passes, memory and parameters are those of `RandomForestClassifier`, without the classes. Out of bag,
    `oob_score_` is R², and `oob_prediction_` has shape (n_samples,).
    """

    _kind = DecisionTreeRegressor

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        random_state: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
    ) -> None:
        self.n_estimators, self.bootstrap, self.max_samples = n_estimators, bootstrap, max_samples
        self.criterion, self.max_depth, self.max_leaf_nodes = criterion, max_depth, max_leaf_nodes
        self.min_samples_split, self.min_samples_leaf = min_samples_split, min_samples_leaf
        self.min_weight_fraction_leaf, self.min_impurity_decrease = (
            min_weight_fraction_leaf,
            min_impurity_decrease,
        )
        self.max_features, self.random_state, self.ccp_alpha = max_features, random_state, ccp_alpha
        self.oob_score = oob_score

    def _prediction(self, X: Matrix) -> Matrix:
        return X.then(TreeAverage(self._trees))
