"""The area under the ROC curve."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from sklearn import metrics

from dml.base.alignment import RowOrder, in_own_order, read_vector, row_vector
from dml.base.scores import as_one_label
from dml.base.targets import Labels
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.rows.long_vectors import shared_scratch
from dml.engine.solver import Solver, ask
from dml.io.vectors import open_vector
from dml.metrics._inputs import long_numbers, truth_for
from dml.metrics._ranking import Contest, SortedRuns, areas
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues
from dml.storage.scratch.folder import ScratchFolder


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
    """The exact area under the ROC curve. `y_score` is read once.

    It has shape (n_samples,) for two classes, or holds probabilities of shape (n_samples, n_classes). Scores
    that are long against the memory limit are sorted in scratch space, at up to 24 bytes each.
    """
    options = {"average": average, "max_fpr": max_fpr, "multi_class": multi_class, "labels": labels}
    vector = open_vector(y_score, "y_score")
    if (scores := long_numbers(vector)) is not None and (folder := shared_scratch(scores)) is not None:
        given, weights, rows = truth_for(y_true, sample_weight, RowOrder.of(scores, "y_score"))
        truth = row_vector(given, "y_true", rows)
        if truth.size == len(truth):
            codes = as_one_label(truth, "y_true", scores)
            return drive(sorted_area(scores, codes, weights, folder, ask, np.asarray, **options), scores)
    predicted = in_own_order(vector, "y_score")
    y_true, weights, rows = truth_for(y_true, sample_weight, predicted.rows)
    truth, values = read_vector(y_true, "y_true", rows), predicted.complete("y_score")
    # Slicing a lazy `predict_proba` would lose its row names, so both of its columns may be given.
    is_binary = truth.size == len(truth) and values.shape[1:] in ((1,), (2,))
    return metrics.roc_auc_score(
        truth, values[:, -1] if is_binary else values, sample_weight=weights, **options
    )


def sorted_area(
    view: Matrix,
    truth: Labels,
    weights: RowValues | None,
    folder: ScratchFolder,
    reduce: Callable[[Matrix, Reduction], Solver[Any]],
    scores_of: Callable[[Array], Array],
    **options: Any,
) -> Solver[Any]:
    """`roc_auc_score` of `scores_of` the values of `view`, in the rows that `reduce` reads."""
    count, width = len(truth.classes), view.shape[1]
    # On one row of each class, scikit-learn checks the options and warns of a missing class.
    even = np.full((count, width), 1 / width) if width > 2 else np.zeros(count)
    metrics.roc_auc_score(
        truth.classes, even, sample_weight=None if weights is None else np.ones(count), **options
    )

    def areas_of(contests: list[Contest], scores: Callable[[Array], Array]) -> Solver[Any]:
        runs = SortedRuns(truth.codes, weights, tuple(contests), folder, scores)
        return np.array((yield from areas(view, runs, reduce(view, runs), options.get("max_fpr")))).T

    if width <= 2:
        return float((yield from areas_of([Contest(((-1, 1),))], scores_of))[0, 0])
    names = truth.classes if options.get("labels") is None else np.asarray(options["labels"])
    columns, average = np.searchsorted(names, truth.classes).tolist(), options["average"]
    if options["multi_class"] == "ovo":
        pairs = [pair for a, b in combinations(range(count), 2) for pair in ((a, b), (b, a))]
        shares, negative, positive = yield from areas_of(
            [Contest(((columns[a], a),), b) for a, b in pairs], _probabilities
        )
        return float(np.average(shares, weights=negative + positive if average == "weighted" else None))
    sides = [(column, columns.index(column) if column in columns else -1) for column in range(width)]
    contests = [Contest(tuple(sides))] if average == "micro" else [Contest((side,)) for side in sides]
    shares, _, positive = yield from areas_of(contests, _probabilities)
    if average == "weighted":
        return float(np.average(shares[positive > 0], weights=positive[positive > 0]))
    return shares if average is None else float(shares.mean())


def _probabilities(values: Array) -> Array:
    if not np.allclose(1, values.sum(axis=1)):
        raise ValueError("With several classes, y_score must hold probabilities: each row must sum up to 1")
    return values
