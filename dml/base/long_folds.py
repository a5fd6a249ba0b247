"""scikit-learn's usual splitters, for rows too many to list: they split dealt parts or groups instead."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    KFold,
    LeaveOneGroupOut,
    LeavePGroupsOut,
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
)
from sklearn.utils import check_random_state

from dml.base.alignment import NeededWhere, row_vector
from dml.base.dealing import Strata, is_dealt_when_shuffled
from dml.base.inputs import as_seed
from dml.base.targets import Labels, as_labels, coded
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import is_long, over_rows
from dml.engine.sample import AllRows, Sample, weights_of
from dml.numerics.arrays import Array
from dml.numerics.tally import Tally
from dml.storage.row_vectors import RowValues, mapped, taken

_OF_GROUPS = GroupKFold, StratifiedGroupKFold, GroupShuffleSplit, LeaveOneGroupOut, LeavePGroupsOut


class Units(NamedTuple):
    """Sets of rows that stay together. Row `i` is in unit `of_row[i]`, and `pairs` split the units."""

    of_row: RowValues
    number: int
    pairs: Iterable[Any]


def units_of(splitter: Any, X: Matrix, y: Any, sample: Sample, groups: Any) -> Units | None:
    """None if the splitter must be given all the rows, or may as well be."""
    kind = type(splitter)
    if kind in (KFold, StratifiedKFold) and groups is None:
        if not (is_dealt_when_shuffled(X) if splitter.shuffle else is_long(X)):
            return None
        return _dealt(splitter, X, None if kind is KFold else as_labels(y, X, lazy=True), sample)
    if kind in _OF_GROUPS and groups is not None and is_long(X):
        labels = as_labels(y, X, lazy=True) if kind is StratifiedGroupKFold else None
        return _grouped(splitter, X, labels, sample, groups)
    return None


def require_enough_of_each_class(splitter: Any, classes: Array, counts: Array) -> None:
    if isinstance(splitter, RepeatedStratifiedKFold):
        folds = splitter.get_n_splits() // splitter.n_repeats
    elif isinstance(splitter, StratifiedKFold | StratifiedGroupKFold):
        folds = splitter.n_splits
    else:
        return
    for code in np.flatnonzero((counts > 0) & (counts < folds))[:1]:
        raise ValueError(
            f"Class {classes.tolist()[code]!r} has only {counts[code]} of the n_samples={counts.sum():,} "
            f"rows, too few for {folds} stratified folds; use fewer folds, or merge or leave out that class"
        )


def _dealt(splitter: Any, X: Matrix, labels: Labels | None, sample: Sample) -> Units:
    strata, folds = Strata.of(X, labels, sample), splitter.n_splits
    if labels is not None:
        require_enough_of_each_class(splitter, labels.classes, strata.counts)
    _require_at_least(folds, int(strata.counts.sum()), "rows with a weight")
    # As in scikit-learn: line the classes up in the order in which they appear, and count off the folds.
    order, stops = np.argsort(strata.firsts), np.zeros_like(strata.counts)
    stops[order] = strata.counts[order].cumsum()
    up_to_start, up_to_stop = (
        -((np.arange(folds) - at[:, None]) // folds) for at in (stops - strata.counts, stops)
    )
    seed = as_seed(splitter.random_state) if splitter.shuffle else None
    return Units(strata.deal(up_to_stop - up_to_start, seed), folds, _each_left_out(np.arange(folds), folds))


def _grouped(splitter: Any, X: Matrix, labels: Labels | None, sample: Sample, groups: Any) -> Units:
    if not isinstance(sample, AllRows):
        groups = NeededWhere(groups, mapped(weights_of(sample, X.shape[0]), bool, np.greater, 0))
    values = row_vector(groups, "groups", X)
    if values.ndim != 1:
        raise ValueError(f"groups should be a 1d array, got an array of shape {values.shape} instead")
    named = coded(values, X, "groups")
    tally = over_rows(X, _tally, sample, named.codes, *([] if labels is None else [labels.codes]))
    # Some groups may have no row with a weight.
    seen, places = np.unique(tally.keys[0], return_inverse=True)
    unit_of_group = np.zeros(len(named.classes), np.min_scalar_type(len(seen)))
    unit_of_group[seen] = np.arange(len(seen))
    if labels is not None:
        counts = np.zeros((len(seen), len(labels.classes)), np.int64)
        counts[places, tally.keys[1]] = tally.totals
        require_enough_of_each_class(splitter, labels.classes, counts.sum(axis=0))
        pairs = _each_left_out(_by_classes(splitter, counts[:, counts.any(axis=0)]), splitter.n_splits)
    elif type(splitter) is GroupKFold and not getattr(splitter, "shuffle", False):
        pairs = _each_left_out(_by_sizes(tally.totals, splitter.n_splits), splitter.n_splits)
    else:
        # These take no notice of the groups' sizes.
        pairs = splitter.split(np.empty((len(seen), 0)), None, named.classes[seen])
    return Units(taken(unit_of_group, named.codes), len(seen), pairs)


def _tally(rows: slice, sample: Sample, *codes: RowValues) -> Tally:
    weights = sample.weights(rows)
    return Tally.of([each[rows] if weights is None else each[rows][weights > 0] for each in codes])


def _by_sizes(sizes: Array, folds: int) -> Array:
    """`GroupKFold`'s fold of each group: from the largest down, each joins the smallest fold."""
    _require_at_least(folds, len(sizes), "groups")
    chosen, filled = np.empty(len(sizes), np.intp), np.zeros(folds)
    for group in np.argsort(sizes, kind="stable")[::-1]:
        chosen[group] = filled.argmin()
        filled[chosen[group]] += sizes[group]
    return chosen


def _by_classes(splitter: Any, counts: Array) -> Array:
    """`StratifiedGroupKFold`'s: from the least even down, each joins the fold that best evens the classes."""
    folds, order, totals = splitter.n_splits, np.arange(len(counts)), counts.sum(axis=0)
    _require_at_least(folds, len(counts), "groups")
    if splitter.shuffle:
        check_random_state(splitter.random_state).shuffle(order)
    chosen, filled = np.empty(len(counts), np.intp), np.zeros((folds, counts.shape[1]))
    for group in order[np.argsort(-counts[order].std(axis=1), kind="stable")]:
        trials = filled + np.eye(folds)[:, :, None] * counts[group]
        spreads, sizes, best = (trials / totals).std(axis=1).mean(axis=1), filled.sum(axis=1), 0
        for fold in range(1, folds):
            if spreads[fold] < spreads[best] or (
                sizes[fold] < sizes[best] and np.isclose(spreads[fold], spreads[best])
            ):
                best = fold
        chosen[group], filled = best, trials[best]
    return chosen


def _each_left_out(fold_of_unit: Array, folds: int) -> Iterable[tuple[Array, Array]]:
    return ((fold_of_unit != fold, fold_of_unit == fold) for fold in range(folds))


def _require_at_least(folds: int, count: int, what: str) -> None:
    if folds > count:
        raise ValueError(f"Cannot have n_splits={folds} folds with only {count:,} {what}")
