"""What a plan assumes in place of the arguments that only `fit` is given."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold

from dml.base.folds import Folds, Split, is_consecutive, make_folds, with_bounds
from dml.base.long_folds import require_enough_of_each_class
from dml.base.parameters import check_number
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS, Groups

_USUAL_FOLDS = 5


def planned_folds(cv: Any, X: Matrix, stratified: bool = False, y: Any = None) -> Folds:
    """Stand-ins with as many samples, and parts in common, as the fit's folds. Their rows cannot be read.

    A splitter is not run: it may need `y` or groups, take long, or draw from the user's generator.
    `y` is as `_solve` takes it, if the plan was given one.
    """
    if isinstance(cv, list | tuple | PredefinedSplit):
        return make_folds(cv, X)
    if cv is None or isinstance(cv, Integral):
        check_number(_USUAL_FOLDS if cv is None else cv, "cv", least=2, integer=True)
        cv = (StratifiedKFold if stratified else KFold)(cv or _USUAL_FOLDS)
    if isinstance(y, Labels):
        require_enough_of_each_class(cv, y.classes, y.totals(X, ALL_ROWS)[0])
    try:
        count = cv.get_n_splits(np.empty((X.shape[0], 0)))
    except (AttributeError, TypeError, ValueError):
        # An iterator of splits, or a splitter whose number follows from the groups.
        count = _USUAL_FOLDS
    if getattr(cv, "n_splits", 0) > X.shape[0] and "KFold" in type(cv).__name__:
        raise ValueError(f"Cannot have n_splits={count} folds with only n_samples={X.shape[0]:,}")
    labels, every = np.zeros(0, np.uint8), range(count)
    if "Split" in type(cv).__name__:
        # ShuffleSplit's and TimeSeriesSplit's samples are taken to have no parts in common.
        pairs = [Split(Groups(labels, (fold,)), Groups(labels, (count + fold,))) for fold in every]
        return Folds(pairs, Groups(labels, (2 * count,)))
    pairs = [Split(Groups.chosen(labels, np.arange(count) != at), Groups(labels, (at,))) for at in every]
    folds = Folds(pairs, Groups.chosen(labels, np.ones(count, bool)))
    return with_bounds(folds, X.shape[0]) if is_consecutive(cv) else folds
