"""Linear models: least squares, penalised, greedy and logistic."""

from dml.linear_model.best_subset import BestSubsetRegression
from dml.linear_model.group_lasso import GroupLasso, GroupLassoCV
from dml.linear_model.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from dml.linear_model.logistic import LogisticRegression
from dml.linear_model.paths import enet_path, lasso_path
from dml.linear_model.pursuit import MatchingPursuit, OrthogonalMatchingPursuit
from dml.linear_model.pursuit_cv import OrthogonalMatchingPursuitCV
from dml.linear_model.ridge import LinearRegression, Ridge, RidgeCV
from dml.linear_model.stepwise import StepwiseRegression

__all__ = [
    "BestSubsetRegression",
    "ElasticNet",
    "ElasticNetCV",
    "GroupLasso",
    "GroupLassoCV",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LogisticRegression",
    "MatchingPursuit",
    "OrthogonalMatchingPursuit",
    "OrthogonalMatchingPursuitCV",
    "Ridge",
    "RidgeCV",
    "StepwiseRegression",
    "enet_path",
    "lasso_path",
]
