"""Estimators made of other estimators."""

from dml.ensemble.adaboost import AdaBoostClassifier, AdaBoostRegressor
from dml.ensemble.bagging import BaggingClassifier, BaggingRegressor
from dml.ensemble.forest import RandomForestClassifier, RandomForestRegressor
from dml.ensemble.stacking import StackingClassifier, StackingRegressor
from dml.ensemble.voting import VotingClassifier, VotingRegressor

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "VotingClassifier",
    "VotingRegressor",
]
