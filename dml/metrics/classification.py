"""Scores of labels and probabilities. Labels are held in memory: they have one entry for each row."""

from typing import Any

import numpy as np
from sklearn import metrics

from dml.base.targets import Labels, as_labels, labels_of, read_vector
from dml.engine.drive import drive
from dml.engine.solver import ask
from dml.io.opening import open as open_matrix
from dml.metrics._totals import LogLossTotal
from dml.metrics.regression import row_weights
from dml.numerics.arrays import Array


def accuracy_score(y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None) -> float:
    """The share of rows labelled correctly, or their count. Shapes are (n_samples,)."""
    return _of_pairs(metrics.accuracy_score, y_true, y_pred, sample_weight, normalize=normalize)


def balanced_accuracy_score(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, adjusted: bool = False
) -> float:
    """The mean of each class's recall. Shapes are (n_samples,)."""
    return _of_pairs(metrics.balanced_accuracy_score, y_true, y_pred, sample_weight, adjusted=adjusted)


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """The harmonic mean of precision and recall. Shapes are (n_samples,)."""
    options = {"labels": labels, "pos_label": pos_label, "average": average, "zero_division": zero_division}
    return _of_pairs(metrics.f1_score, y_true, y_pred, sample_weight, **options)


def confusion_matrix(
    y_true: Any, y_pred: Any, *, labels: Any = None, sample_weight: Any = None, normalize: str | None = None
) -> Array:
    """Counts of shape (n_classes, n_classes), with a row for each true class. Shapes are (n_samples,)."""
    counts = _of_pairs(
        metrics.confusion_matrix, y_true, y_pred, sample_weight, labels=labels, normalize=normalize
    )
    return counts.astype(np.int64) if sample_weight is None and normalize is None else counts


def log_loss(
    y_true: Any, y_proba: Any, *, normalize: bool = True, sample_weight: Any = None, labels: Any = None
) -> float:
    """The mean negative log-likelihood. `y_proba` is read once, block by block.

    It has shape (n_samples, n_classes), with the classes sorted, or (n_samples,) for the greater of two.
    """
    probabilities = open_matrix(y_proba)
    truth = as_labels(y_true, probabilities)
    classes = truth.classes if labels is None else np.unique(labels)
    if len(classes) != max(probabilities.shape[1], 2) or not np.isin(truth.classes, classes).all():
        raise ValueError(
            f"y_proba has {probabilities.shape[1]} columns, for labels {classes.tolist()}, and y_true has "
            f"{truth.classes.tolist()}; pass the label of every column as `labels`"
        )
    weights = row_weights(sample_weight, len(truth.codes))
    codes = np.searchsorted(classes, truth.classes)[truth.codes]
    total = drive(
        ask(probabilities, LogLossTotal(codes, weights, np.arange(len(classes)), len(classes))), probabilities
    )
    return float(total / (len(codes) if weights is None else weights.sum()) if normalize else total)


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """The exact area under the ROC curve. `y_score` is read once, and sorted in memory.

    It has shape (n_samples,) for two classes, or holds probabilities of shape (n_samples, n_classes).
    """
    truth = read_vector(y_true, "y_true")
    return metrics.roc_auc_score(
        truth,
        read_vector(y_score, "y_score", len(truth)),
        average=average,
        sample_weight=row_weights(sample_weight, len(truth)),
        max_fpr=max_fpr,
        multi_class=multi_class,
        labels=labels,
    )


def _of_pairs(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any, **options: Any) -> Any:
    """`metric` of the distinct (true, predicted) pairs, each weighted by its rows."""
    truth = _labels(y_true, "y_true", None)
    predicted = _labels(y_pred, "y_pred", len(truth.codes))
    width = len(predicted.classes)
    pairs = truth.codes.astype(np.int64) * width + predicted.codes
    weights = row_weights(sample_weight, len(pairs))
    if len(truth.classes) * width <= len(pairs):
        seen = np.flatnonzero(np.bincount(pairs))
        totals = np.bincount(pairs, weights)[seen]
    else:
        seen, places = np.unique(pairs, return_inverse=True)
        totals = np.bincount(places, weights)
    return metric(
        truth.classes[seen // width], predicted.classes[seen % width], sample_weight=totals, **options
    )


def _labels(values: Any, name: str, length: int | None) -> Labels:
    vector = read_vector(values, name, length)
    if vector.size != len(vector):
        raise ValueError(f"{name} should hold one label for each row, but has shape {vector.shape}")
    return labels_of(vector.ravel())
