"""Scores of labels and probabilities. Predictions are read once, beside their rows of `y_true`."""

from typing import Any

import numpy as np
from sklearn import metrics

from dml.base.alignment import RowOrder, in_own_order, row_vector
from dml.base.scores import as_one_label, labels_to_score
from dml.base.targets import as_labels
from dml.engine.drive import drive
from dml.engine.rows.long_vectors import over_rows
from dml.engine.solver import ask
from dml.io.opening import open as open_matrix
from dml.io.vectors import open_vector
from dml.metrics._inputs import long_numbers, long_rows, total_weight, truth_for
from dml.numerics.arrays import Array
from dml.numerics.tally import Tally
from dml.reductions.totals import LabelPairs, LogLossTotal
from dml.storage.naming.names import as_names
from dml.storage.row_vectors import RowValues, taken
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
    truth = as_labels(y_true, rows, lazy=True)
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
    codes = taken(np.searchsorted(classes, truth.classes), truth.codes)
    total = drive(
        ask(probabilities, LogLossTotal(codes, weights, np.arange(len(classes)), len(classes))), probabilities
    )
    return float(total / total_weight(probabilities, weights) if normalize else total)


def _of_pairs(metric: Any, y_true: Any, y_pred: Any, sample_weight: Any, **options: Any) -> Any:
    """`metric` of the distinct (true, predicted) pairs, each weighted by its rows."""
    vector = open_vector(y_pred, "y_pred")
    if (numbers := long_numbers(vector)) is not None and numbers.shape[1] == 1:
        y_true, weights, rows = truth_for(y_true, sample_weight, RowOrder.of(numbers, "y_pred"))
        truth = labels_to_score(y_true, "y_true", rows)
        pairs = drive(ask(numbers, LabelPairs(truth.codes, weights)), numbers)
        return metric(truth.classes[pairs.keys[0]], pairs.keys[1], sample_weight=pairs.totals, **options)
    values: RowValues
    if (X := long_rows(vector)) is None:
        aligned = in_own_order(vector, "y_pred")
        rows, values = aligned.rows, aligned.complete("y_pred")
    else:
        rows, values = RowOrder.of(X, "y_pred"), row_vector(vector, "y_pred", X)
    y_true, weights, rows = truth_for(y_true, sample_weight, rows)
    truth, predicted = labels_to_score(y_true, "y_true", rows), as_one_label(values, "y_pred", X)
    vectors = truth.codes, predicted.codes, weights
    pairs = _pairs(slice(None), *vectors) if X is None else over_rows(X, _pairs, *vectors)
    return metric(
        truth.classes[pairs.keys[0]], predicted.classes[pairs.keys[1]], sample_weight=pairs.totals, **options
    )


def _pairs(rows: slice, truth: RowValues, predicted: RowValues, weights: RowValues | None) -> Tally:
    return Tally.of([truth[rows], predicted[rows]], None if weights is None else weights[rows])
