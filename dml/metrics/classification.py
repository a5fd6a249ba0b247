"""Scores of labels and probabilities. Labels are held in memory: they have one entry for each row."""

from typing import Any

import numpy as np
from sklearn import metrics

from dml.base.alignment import RowOrder, align, read_vector
from dml.base.targets import Labels, as_labels, labels_of
from dml.engine.drive import drive
from dml.engine.solver import ask
from dml.io.opening import open as open_matrix
from dml.metrics._totals import LogLossTotal
from dml.metrics.regression import truth_for
from dml.numerics.arrays import Array
from dml.storage.names import as_names
from dml.transforms.columns import select_columns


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

    It has shape (n_samples,) for the greater of two classes, or (n_samples, n_classes). Its columns are the
    sorted classes, unless their names say otherwise.
    """
    probabilities = open_matrix(y_proba)
    y_true, weights, rows = truth_for(y_true, sample_weight, RowOrder.of(probabilities, "y_proba"))
    truth = as_labels(y_true, rows)
    classes = truth.classes if labels is None else np.unique(labels)
    if len(classes) != max(probabilities.shape[1], 2) or not np.isin(truth.classes, classes).all():
        raise ValueError(
            f"y_proba has {probabilities.shape[1]} columns, for labels {classes.tolist()}, and y_true has "
            f"{truth.classes.tolist()}; pass the label of every column as `labels`"
        )
    names, wanted = probabilities.feature_names, as_names(classes)
    if names is not None and sorted(names) == sorted(wanted):
        probabilities = select_columns(probabilities, [list(names).index(name) for name in wanted])
    elif labels is not None and not np.array_equal(labels, classes):
        raise ValueError(
            f"labels is {np.asarray(labels).tolist()}, which is not sorted, so the columns of y_proba could "
            "be in either order. Sort both, as predict_proba does."
        )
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
    predicted = align(y_score, "y_score")
    y_true, weights, rows = truth_for(y_true, sample_weight, predicted.rows)
    truth, scores = read_vector(y_true, "y_true", rows), predicted.complete("y_score")
    # Slicing a lazy `predict_proba` would lose its row names, so both of its columns may be given.
    is_binary = truth.size == len(truth) and scores.shape[1:] in ((1,), (2,))
    return metrics.roc_auc_score(
        truth,
        scores[:, -1] if is_binary else scores,
        average=average,
        sample_weight=weights,
        max_fpr=max_fpr,
        multi_class=multi_class,
        labels=labels,
    )


def _of_pairs(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any, **options: Any) -> Any:
    """`metric` of the distinct (true, predicted) pairs, each weighted by its rows."""
    aligned = align(y_pred, "y_pred")
    y_true, weights, rows = truth_for(y_true, sample_weight, aligned.rows)
    truth = _labels(read_vector(y_true, "y_true", rows), "y_true")
    predicted = _labels(aligned.complete("y_pred"), "y_pred")
    width = len(predicted.classes)
    pairs = truth.codes.astype(np.int64) * width + predicted.codes
    if len(truth.classes) * width <= len(pairs):
        seen = np.flatnonzero(np.bincount(pairs))
        totals = np.bincount(pairs, weights)[seen]
    else:
        seen, places = np.unique(pairs, return_inverse=True)
        totals = np.bincount(places, weights)
    return metric(
        truth.classes[seen // width], predicted.classes[seen % width], sample_weight=totals, **options
    )


def _labels(vector: Array, name: str) -> Labels:
    if vector.size != len(vector):
        raise ValueError(f"{name} should hold one label for each row, but has shape {vector.shape}")
    return labels_of(vector.ravel())
