"""Linear models: least squares, penalised, greedy and logistic."""

from dml.linear_model.best_subset import BestSubsetRegression
from dml.linear_model.logistic import LogisticRegression
from dml.linear_model.pursuit import MatchingPursuit, OrthogonalMatchingPursuit
from dml.linear_model.pursuit_cv import OrthogonalMatchingPursuitCV
from dml.linear_model.stepwise import StepwiseRegression

__all__ = [
    "BestSubsetRegression",
    "LogisticRegression",
    "MatchingPursuit",
    "OrthogonalMatchingPursuit",
    "OrthogonalMatchingPursuitCV",
    "StepwiseRegression",
]
