"""Score columns, and keep the best."""

from dml.feature_selection.correlation import correlation_scan
from dml.feature_selection.from_model import SelectFromModel
from dml.feature_selection.scores import f_classif, f_regression, mutual_info_classif
from dml.feature_selection.univariate import SelectKBest, VarianceThreshold

__all__ = [
    "SelectFromModel",
    "SelectKBest",
    "VarianceThreshold",
    "correlation_scan",
    "f_classif",
    "f_regression",
    "mutual_info_classif",
]
