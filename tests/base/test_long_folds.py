"""Folds that are never listed are those of scikit-learn or, if shuffled past its size, are as even."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection as splitters

import dml
from dml.base import dealing
from dml.base.folds import make_folds
from dml.base.targets import as_labels
from dml.engine.sample import ALL_ROWS, Weights, weights_of
from dml.model_selection import train_test_split
from tests.support.awkward import forcing
from tests.support.long_vectors import never_loaded
from tests.support.storage import to_zarr

ROWS = 503
rng = np.random.default_rng(0)
LABELS = rng.choice([7, 3, 5], ROWS, p=[0.1, 0.3, 0.6])
GROUPS = (rng.random(ROWS) ** 2 * 23).astype(int) * 10
WEIGHTS = rng.choice([0, 0.5, 2], ROWS) * (GROUPS != 30)
X = dml.open(da.from_array(np.arange(2.0 * ROWS).reshape(-1, 2), (100, 2)))
dealt = mock.patch.object(dealing, "MOST_ROWS_SHUFFLED", 100)


def weights_in_folds(cv, sample=ALL_ROWS, groups=None):
    with never_loaded():
        folds = make_folds(cv, X, as_labels(LABELS, X, lazy=True), sample, groups)
        return [[weights_of(side, ROWS)[:] for side in split] for split in folds]


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "cv",
    [
        splitters.KFold(4),
        splitters.StratifiedKFold(7),
        splitters.GroupKFold(4),
        splitters.GroupKFold(3, shuffle=True, random_state=0),
        splitters.StratifiedGroupKFold(4),
        splitters.StratifiedGroupKFold(3, shuffle=True, random_state=1),
        splitters.GroupShuffleSplit(3, random_state=0),
        splitters.LeaveOneGroupOut(),
        splitters.KFold(3, shuffle=True, random_state=0),
        splitters.TimeSeriesSplit(3),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_folds_are_scikit_learns(cv, weights):
    kept = np.arange(ROWS) if weights is None else np.flatnonzero(weights)
    groups = GROUPS if "Group" in type(cv).__name__ else None
    found = weights_in_folds(cv, ALL_ROWS if weights is None else Weights(weights), groups)
    expected = cv.split(kept, LABELS[kept], None if groups is None else groups[kept])
    for sides, positions in zip(found, expected, strict=True):
        for side, own in zip(sides, positions, strict=True):
            assert_array_equal(
                side, np.isin(np.arange(ROWS), kept[own]) * (1 if weights is None else weights)
            )


@pytest.mark.parametrize("kind", [splitters.KFold, splitters.StratifiedKFold])
def test_many_rows_are_shuffled_into_folds_of_scikit_learns_sizes(kind):
    def tests(seed):
        return np.array([test for _, test in weights_in_folds(kind(4, shuffle=True, random_state=seed))])

    with dealt:
        found = tests(0)
        assert_array_equal(found, tests(0))
        assert 0.6 < (found.argmax(axis=0) != tests(1).argmax(axis=0)).mean() < 0.9
    assert_array_equal(found.sum(axis=0), 1)
    strata = LABELS * (kind is splitters.StratifiedKFold)
    for test, (_, expected) in zip(found, kind(4).split(LABELS, LABELS), strict=True):
        assert_array_equal(np.sort(strata[test > 0]), np.sort(strata[expected]))
        assert abs(np.flatnonzero(test).mean() / ROWS - 0.5) < 0.05


def test_too_few_rows_or_groups_are_refused():
    with pytest.raises(ValueError, match="Class 7 has only"):
        weights_in_folds(100)
    with pytest.raises(ValueError, match="n_splits=30 folds with only 23 groups"):
        weights_in_folds(splitters.GroupKFold(30), groups=GROUPS)


@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False, "train_size": 0.3, "test_size": 50}, {"stratify": LABELS, "train_size": 0.41}],
)
def test_a_split_of_many_rows_stays_lazy_and_lines_up(options, tmp_path):
    numbers = np.arange(ROWS)
    stored = to_zarr(tmp_path / "y.zarr", numbers, (64,))
    with dealt, never_loaded():
        parts = train_test_split(
            X, stored, da.from_array(LABELS.astype(str), 77), numbers, random_state=0, **options
        )
    expected = splitters.train_test_split(numbers, random_state=0, **options)
    for side, theirs in enumerate(expected):
        view, lazy, text, rows = parts[side::2]
        assert len(rows) == len(theirs)
        assert_array_equal(view.to_dask().compute()[:, 0], 2 * rows)
        assert_array_equal(view[[5, 2]].to_dask().compute()[:, 0], 2 * rows[[5, 2]])
        assert_array_equal(lazy.compute(), rows)
        assert_array_equal(text.compute(), LABELS[rows].astype(str))
        if "shuffle" in options:
            assert_array_equal(rows, theirs)
        if "stratify" in options:
            assert np.abs(np.bincount(LABELS[rows]) - np.bincount(LABELS) * len(rows) / ROWS).max() <= 1
    assert not set(parts[6]) & set(parts[7])


def test_the_parts_of_a_split_keep_their_names_and_can_be_fitted(tmp_path):
    names, values = [f"row {row}" for row in range(ROWS)], rng.normal(size=(ROWS, 2))
    dml.write(dml.open(values, row_names=names), tmp_path / "X.zarr")
    y = dml.open(da.from_array((values @ [1, 2])[::-1], 90), row_names=names[::-1])
    with dealt, forcing(vectors="lazy"):
        X_train, X_test, y_train, y_test = train_test_split(tmp_path / "X.zarr", y, random_state=0)
        model = dml.linear_model.LinearRegression().fit(X_train, y_train)
        assert dml.metrics.r2_score(y_test, model.predict(X_test)) == pytest.approx(1)
    assert sorted([*X_train.row_names, *X_test.row_names]) == sorted(names)
