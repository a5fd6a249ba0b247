"""Estimators made of other estimators."""

from dml.ensemble.adaboost import AdaBoostClassifier, AdaBoostRegressor
from dml.ensemble.forest import RandomForestClassifier, RandomForestRegressor

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
