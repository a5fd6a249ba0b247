"""Scores of predictions. Each argument may be in memory, a Dask array or a store, chunked any way."""

from dml.metrics.classification import (
    accuracy_score,
    balanced_accuracy_score,
    confusion_matrix,
    f1_score,
    log_loss,
)
from dml.metrics.regression import mean_absolute_error, mean_squared_error, r2_score, root_mean_squared_error
from dml.metrics.roc import roc_auc_score

__all__ = [
    "accuracy_score",
    "balanced_accuracy_score",
    "confusion_matrix",
    "f1_score",
    "log_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "r2_score",
    "roc_auc_score",
    "root_mean_squared_error",
]
