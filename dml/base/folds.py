"""Turn any `cv` argument into training and held-out samples. No fold is copied."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    check_cv,
)

from dml.base.alignment import NeededWhere, read_vector
from dml.base.parameters import check_number
from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS, Groups, Sample, Weights
from dml.numerics.arrays import Array

# A split that cuts more parts than this starts a partition of its own: each part costs a state.
_MOST_NEW_PARTS = 3
_TRAIN, _TEST = 1, 2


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
    length = rows.shape[0] if isinstance(rows, Matrix) else rows
    weights = sample.weights(slice(0, length))
    present = None if weights is None or weights.all() else weights > 0
    if groups is not None:
        groups = read_vector(groups if present is None else NeededWhere(groups, present), "groups", rows)
    # Flags are already in the labels. Other weights stay in one piece, lest they multiply the parts.
    scale = ALL_ROWS if weights is None or ((weights == 0) | (weights == 1)).all() else sample
    scale = scale if len(scale.parts()) == 1 else Weights(np.asarray(weights))
    partitions = [_Partition(length, present)]
    places: list[Split | tuple[_Partition, int]] = []
    for number, pair in enumerate(_index_pairs(cv, length, y, groups, present)):
        train, test = (_counts(side, length, present, number) for side in pair)
        for counts, role in ((train, "training"), (test, "held-out")):
            if not counts.any():
                raise ValueError(f"Fold {number} of cv has no {role} rows")
        if max(train.max(), test.max()) > 1:
            places.append(Split(Weights(train), Weights(test)))
            continue
        roles = _TRAIN * train + _TEST * test
        if not partitions[-1].refine(roles):
            partitions.append(_Partition(length, present))
            partitions[-1].refine(roles)
        places.append((partitions[-1], partitions[-1].splits - 1))
    if not places:
        raise ValueError("cv gave no splits. An iterator of splits can be used only once; pass a list")
    splits = [place if isinstance(place, Split) else place[0].split(place[1]) for place in places]
    return Folds(
        [Split(train * scale, test * scale) for train, test in splits], partitions[0].everything() * scale
    )


class _Partition:
    """The coarsest parts of the rows of which some splits' samples are all unions."""

    def __init__(self, length: int, present: Array | None) -> None:
        self._labels = np.zeros(length, np.uint8) if present is None else (~present).astype(np.uint8)
        # One row for each part: whether it is in the sample, then its role in each split.
        self._roles = np.array([[1]] if present is None else [[1], [0]], np.uint8)

    @property
    def splits(self) -> int:
        return self._roles.shape[1] - 1

    def refine(self, roles: Array) -> bool:
        """Add a split, unless it cuts across those already here."""
        keys = self._labels.astype(np.min_scalar_type(4 * len(self._roles))) * 4 + roles
        seen = np.zeros(4 * len(self._roles), bool)
        seen[keys] = True
        used = np.flatnonzero(seen)
        if self.splits and len(used) > len(self._roles) + _MOST_NEW_PARTS:
            return False
        self._labels = (np.cumsum(seen) - 1).astype(np.min_scalar_type(len(used)))[keys]
        self._roles = np.column_stack([self._roles[used // 4], (used % 4).astype(np.uint8)])
        return True

    def split(self, number: int) -> Split:
        roles = self._roles[:, 1 + number]
        return Split(self._union(roles & _TRAIN), self._union(roles & _TEST))

    def everything(self) -> Sample:
        return self._union(self._roles[:, 0])

    def _union(self, chosen: Array) -> Sample:
        return Groups(self._labels, tuple(np.flatnonzero(chosen).tolist()))


def _index_pairs(cv: Any, length: int, y: Any, groups: Any, present: Array | None) -> Iterable[Any]:
    if isinstance(cv, PredefinedSplit):
        return cv.split()
    if isinstance(cv, Iterable) and not isinstance(cv, str) and not hasattr(cv, "split"):
        return cv
    if isinstance(cv, Integral):
        check_number(cv, "cv", least=2, integer=True)
    kept = slice(None) if present is None else np.flatnonzero(present)
    target = None if y is None else (y.codes if isinstance(y, Labels) else y)[kept]
    splitter = check_cv(cv, target, classifier=isinstance(y, Labels))
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        # scikit-learn would ignore the groups, and score a model on donors that it was trained on.
        splitter = (StratifiedGroupKFold if isinstance(y, Labels) else GroupKFold)(splitter.n_splits)
    if isinstance(y, Labels) and target is not None:
        _require_enough_of_each_class(splitter, y.classes, target)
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


def _require_enough_of_each_class(splitter: Any, classes: Array, codes: Array) -> None:
    if isinstance(splitter, RepeatedStratifiedKFold):
        folds = splitter.get_n_splits() // splitter.n_repeats
    elif isinstance(splitter, StratifiedKFold | StratifiedGroupKFold):
        folds = splitter.n_splits
    else:
        return
    counts = np.bincount(codes)
    for code in np.flatnonzero((counts > 0) & (counts < folds))[:1]:
        raise ValueError(
            f"Class {classes.tolist()[code]!r} has only {counts[code]} of the n_samples={len(codes):,} rows, "
            f"too few for {folds} stratified folds; use fewer folds, or merge or leave out that class"
        )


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
