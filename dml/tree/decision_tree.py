"""Decision trees for classes and for values."""

from typing import Any

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, flat, output
from dml.base.predictor import Predictor, ProbabilisticClassifier, Regressor
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.tree._grow.tree_outputs import TreeAverage, TreeLeaves
from dml.tree._kernels.nodes import Rules
from dml.tree._kernels.tree import Tree
from dml.tree.fitting import TreeMember, fit_trees, plan_trees


class DecisionTree(Predictor):
    """What the classifier and the regressor share."""

    random_state: Any
    ccp_alpha: float
    _lazy_targets = True

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        return (yield from fit_trees(X, y, sample, [TreeMember(self)]))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return plan_trees(X, y, self, 1, 1.0)

    def _adopt(self, tree: Tree, rules: Rules, y: Any) -> None:
        self.tree_, self.max_features_ = tree, rules.max_features
        self.n_features_in_, self.n_outputs_ = tree.n_features, 1
        if isinstance(y, Labels):
            self.classes_, self.n_classes_ = y.classes, len(y.classes)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the fall in impurity, of shape (n_features,)."""
        check_is_fitted(self)
        return self.tree_.importances()

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        check_is_fitted(self)
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self)
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Any:
        """Each row's leaf in `tree_`, of shape (n_samples,): lazy, unless `X` is in memory."""
        return output(self._open_like_fit(X).then(TreeLeaves((self.tree_,))), flat)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class DecisionTreeClassifier(DecisionTree, ProbabilisticClassifier):
    """A classification tree on columns binned to at most 255 values. `X` may hold NaN.

    Fitting reads `X` twice. Its codes, one byte a value, stay in memory if they fit, and otherwise go to
    `dml.scratch`, where each level of large nodes costs a pass over them. The tree is the same either way.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}
    max_depth, max_leaf_nodes : int or None
        Under a leaf limit, the splits that gain most come first.
    min_samples_split, min_samples_leaf : int or float
        A number of rows, or a share of them.
    min_weight_fraction_leaf, min_impurity_decrease, ccp_alpha : float
        As in scikit-learn.
    max_features : int, float, "sqrt", "log2" or None
        How many features each node draws. It draws more if those allow no split.
    random_state : int or None
        Fixes those draws, and the choice between equally good splits.
    class_weight : dict, "balanced" or None

    Attributes
    ----------
    tree_ : Tree
        Arrays with one entry for each node.
    classes_ : (n_classes,)
    feature_importances_ : (n_features,)
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
    ) -> None:
        self.criterion, self.max_depth, self.max_leaf_nodes = criterion, max_depth, max_leaf_nodes
        self.min_samples_split, self.min_samples_leaf = min_samples_split, min_samples_leaf
        self.min_weight_fraction_leaf, self.min_impurity_decrease = (
            min_weight_fraction_leaf,
            min_impurity_decrease,
        )
        self.max_features, self.random_state, self.ccp_alpha = max_features, random_state, ccp_alpha
        self.class_weight = class_weight

    def _probabilities(self, X: Matrix) -> Matrix:
        return X.then(TreeAverage((self.tree_,)))


class DecisionTreeRegressor(DecisionTree, Regressor):
    """A regression tree for one target, by squared error.

    Its passes, memory, parameters and attributes are those of `DecisionTreeClassifier`, without the classes.
    """

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | str | None = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
    ) -> None:
        self.criterion, self.max_depth, self.max_leaf_nodes = criterion, max_depth, max_leaf_nodes
        self.min_samples_split, self.min_samples_leaf = min_samples_split, min_samples_leaf
        self.min_weight_fraction_leaf, self.min_impurity_decrease = (
            min_weight_fraction_leaf,
            min_impurity_decrease,
        )
        self.max_features, self.random_state, self.ccp_alpha = max_features, random_state, ccp_alpha

    def _prediction(self, X: Matrix) -> Matrix:
        return X.then(TreeAverage((self.tree_,)))
