"""Turn any `cv` argument into training and held-out samples. No fold is copied."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from dml.base.alignment import NeededWhere, read_vector
from dml.base.long_folds import require_enough_of_each_class, units_of
from dml.base.parameters import check_number
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import for_tasks, is_long
from dml.engine.sample import ALL_ROWS, AllRows, Groups, Sample, Weights, weights_of
from dml.numerics.arrays import Array
from dml.storage.row_vectors import RowValues, taken

# A split that cuts more parts than this starts a partition of its own: each part costs a state.
_MOST_NEW_PARTS = 3
_TRAIN, _TEST = 1, 2
# From a value for each row or unit that was split, to a vector that tasks can read by rows.
_ForRows: TypeAlias = Callable[[Array], RowValues]


class Split(NamedTuple):
    train: Sample
    test: Sample


@dataclass(frozen=True, eq=False)
class Folds:
    """`everything` is the sample that was split, as the merge of the folds' parts: refit on it."""

    splits: list[Split]
    everything: Sample

    def __iter__(self) -> Iterator[Split]:
        return iter(self.splits)

    def __len__(self) -> int:
        return len(self.splits)


def make_folds(
    cv: Any, rows: int | Matrix, y: Any = None, sample: Sample = ALL_ROWS, groups: Any = None
) -> Folds:
    """Split the rows of `sample`, whose weights carry over to every training and held-out sample.

    `y` is as `_solve` takes it: with `Labels`, an integer `cv` is stratified, and with `groups` it keeps
    each group in one fold. A splitter sees only the rows that have a weight.
    Index pairs and `PredefinedSplit` number all rows.
    """
    X, length = (rows, rows.shape[0]) if isinstance(rows, Matrix) else (None, rows)
    splitter = _splitter(cv, y, groups)
    folds = _split(splitter, X, length, y, sample, groups)
    return with_bounds(folds, length) if is_consecutive(splitter) and isinstance(sample, AllRows) else folds


def is_consecutive(splitter: Any) -> bool:
    return type(splitter) is KFold and not splitter.shuffle


def with_bounds(folds: Folds, length: int) -> Folds:
    """Consecutive folds that say where they lie, so that a plan knows that most tasks meet only one."""
    size, longer = divmod(length, len(folds))
    bounds = np.empty((len(folds), 2), np.int64)
    for fold, (_, test) in enumerate(folds):
        assert isinstance(test, Groups)
        bounds[test.members] = [edge * size + min(edge, longer) for edge in (fold, fold + 1)]

    def placed(sample: Any) -> Sample:
        return replace(sample, bounds=bounds)

    return Folds([Split(placed(train), placed(test)) for train, test in folds], placed(folds.everything))


def _split(splitter: Any, X: Matrix | None, length: int, y: Any, sample: Sample, groups: Any) -> Folds:
    long = X is not None and is_long(X)
    # Weights stay in one piece, lest they multiply the parts.
    scale = sample if len(sample.parts()) == 1 else Weights(weights_of(sample, length))
    if X is not None and (units := units_of(splitter, X, y, sample, groups)) is not None:
        return _folds(units.pairs, units.number, None, scale, lambda labels: taken(labels, units.of_row))
    weights = sample.weights(slice(0, length))
    present = None if weights is None or weights.all() else weights > 0
    if groups is not None:
        groups = read_vector(
            groups if present is None else NeededWhere(groups, present), "groups", length if X is None else X
        )
    if weights is None or ((weights == 0) | (weights == 1)).all():
        # Flags are already in the labels.
        scale = ALL_ROWS
    elif scale is not sample and not long:
        scale = Weights(weights)
    pairs = _index_pairs(splitter, length, y, groups, present)
    return _folds(pairs, length, present, scale, lambda labels: labels if X is None else for_tasks(labels, X))


def _folds(
    pairs: Iterable[Any], length: int, present: Array | None, scale: Sample, for_rows: _ForRows
) -> Folds:
    """From splits of `length` rows, or units of rows."""
    partitions = [_Partition(length, present, for_rows)]
    places: list[Split | tuple[_Partition, int]] = []
    for number, pair in enumerate(pairs):
        train, test = (_counts(side, length, present, number) for side in pair)
        for counts, role in ((train, "training"), (test, "held-out")):
            if not counts.any():
                raise ValueError(f"Fold {number} of cv has no {role} rows")
        if max(train.max(), test.max()) > 1:
            places.append(Split(Weights(for_rows(train)), Weights(for_rows(test))))
            continue
        roles = _TRAIN * train + _TEST * test
        if not partitions[-1].refine(roles):
            partitions.append(_Partition(length, present, for_rows))
            partitions[-1].refine(roles)
        places.append((partitions[-1], partitions[-1].splits - 1))
    if not places:
        raise ValueError("cv gave no splits. An iterator of splits can be used only once; pass a list")
    splits = [place if isinstance(place, Split) else place[0].folds.splits[place[1]] for place in places]
    return Folds(
        [Split(train * scale, test * scale) for train, test in splits], partitions[0].folds.everything * scale
    )


class _Partition:
    """The coarsest parts of the rows of which some splits' samples are all unions."""

    def __init__(self, length: int, present: Array | None, for_rows: _ForRows) -> None:
        self._for_rows = for_rows
        self._labels = np.zeros(length, np.uint8) if present is None else (~present).astype(np.uint8)
        self._count = 1 if present is None else 2
        # For each split and each part that it left: 4 times the part that it was cut from, plus its role.
        self._cuts: list[Array] = []

    @property
    def splits(self) -> int:
        return len(self._cuts)

    def refine(self, roles: Array) -> bool:
        """Add a split, unless it cuts across those already here."""
        keys = self._labels.astype(np.min_scalar_type(4 * self._count)) * 4 + roles
        seen = np.zeros(4 * self._count, bool)
        seen[keys] = True
        used = np.flatnonzero(seen)
        if self.splits and len(used) > self._count + _MOST_NEW_PARTS:
            return False
        self._labels = (np.cumsum(seen) - 1).astype(np.min_scalar_type(len(used)))[keys]
        self._cuts.append(used.astype(keys.dtype))
        self._count = len(used)
        return True

    @cached_property
    def folds(self) -> Folds:
        """Once all the splits are added."""
        labels, splits = self._for_rows(self._labels), []
        ancestors = np.arange(self._count)
        for cut in reversed(self._cuts):
            ancestors, roles = np.divmod(cut[ancestors], 4)
            splits.append(Split(Groups.chosen(labels, roles & _TRAIN), Groups.chosen(labels, roles & _TEST)))
        return Folds(splits[::-1], Groups.chosen(labels, ancestors == 0))


def _splitter(cv: Any, y: Any, groups: Any) -> Any:
    """`cv`, or the splitter that a number of folds stands for."""
    if not (cv is None or isinstance(cv, Integral)):
        return cv
    if cv is not None:
        check_number(cv, "cv", least=2, integer=True)
    # scikit-learn would ignore the groups, and score a model on donors that it was trained on.
    plain, stratified = (KFold, StratifiedKFold) if groups is None else (GroupKFold, StratifiedGroupKFold)
    return (stratified if isinstance(y, Labels) else plain)(5 if cv is None else cv)


def _index_pairs(cv: Any, length: int, y: Any, groups: Any, present: Array | None) -> Iterable[Any]:
    if isinstance(cv, PredefinedSplit):
        return cv.split()
    if isinstance(cv, Iterable) and not isinstance(cv, str) and not hasattr(cv, "split"):
        return cv
    kept, splitter = slice(None) if present is None else np.flatnonzero(present), check_cv(cv)
    target = None if y is None else (y.codes if isinstance(y, Labels) else y)[kept]
    if isinstance(y, Labels) and target is not None:
        require_enough_of_each_class(splitter, y.classes, np.bincount(target))
    groups = None if groups is None else groups[kept]
    count = length if isinstance(kept, slice) else len(kept)
    if type(splitter) is KFold and not splitter.shuffle and groups is None and splitter.n_splits <= count:
        pairs = _consecutive(count, splitter.n_splits)
    else:
        pairs = splitter.split(np.empty((count, 0)), target, groups)
    return pairs if isinstance(kept, slice) else ((kept[train], kept[test]) for train, test in pairs)


def _consecutive(count: int, folds: int) -> Iterator[tuple[Array, Array]]:
    """`KFold`'s splits as masks. Its first call scans the installed packages, for a tenth of a second."""
    size, longer = divmod(count, folds)
    for fold in range(folds):
        test, start = np.zeros(count, bool), fold * size + min(fold, longer)
        test[start : start + size + (fold < longer)] = True
        yield ~test, test


def _counts(rows: Any, length: int, present: Array | None, number: int) -> Array:
    """How many times each row is listed, in the smallest type."""
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (length,):
        return (rows if present is None else rows & present).astype(np.uint8)
    if rows.ndim != 1 or (
        rows.size and (rows.dtype.kind not in "iu" or rows.min() < -length or rows.max() >= length)
    ):
        raise ValueError(
            f"Fold {number} of cv must list row numbers below {length:,}, or give a mask of them"
        )
    counts = np.zeros(length, np.uint8)
    counts[rows.astype(np.intp, copy=False)] = 1
    if np.count_nonzero(counts) < len(rows):
        repeats = np.bincount(rows.astype(np.intp) % length, minlength=length)
        counts = repeats.astype(np.min_scalar_type(repeats.max()))
    return counts if present is None else counts * present
