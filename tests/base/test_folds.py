import numpy as np
import pytest
from sklearn import model_selection as splitters

from dml.base.folds import make_folds
from dml.base.targets import Labels
from dml.engine.sample import Weights
from dml.engine.signature import signature

ROWS = 120
CODES = np.repeat([0, 1, 2], 40)
LABELS = Labels(np.array(["a", "b", "c"]), CODES)
GROUPS = np.arange(ROWS) % 11


def weights(sample):
    return sample.weights(slice(0, ROWS))


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("splitter", "parts"),
    [
        (splitters.KFold(5, shuffle=True, random_state=0), 5),
        (splitters.StratifiedKFold(4), 4),
        (splitters.GroupKFold(3), 3),
        (splitters.TimeSeriesSplit(5), 6),
        (splitters.TimeSeriesSplit(3, gap=2), 7),
        (splitters.RepeatedKFold(n_splits=5, n_repeats=3, random_state=0), 15),
        (splitters.ShuffleSplit(4, test_size=0.4, random_state=0), 8),
        (splitters.LeaveOneOut(), ROWS),
    ],
    ids=str,
)
def test_samples_are_the_splitters_rows_in_few_parts(splitter, parts):
    folds = make_folds(splitter, ROWS, LABELS, groups=GROUPS)
    for split, pair in zip(folds, splitter.split(CODES, CODES, GROUPS), strict=True):
        for sample, rows in zip(split, pair, strict=True):
            assert np.array_equal(weights(sample), np.bincount(rows, minlength=ROWS))
    samples = [folds.everything, *(sample for split in folds for sample in split)]
    assert len({signature(part) for sample in samples for part in smallest_parts(sample)}) == parts
    assert weights(folds.everything).tolist() == [1] * ROWS


def smallest_parts(sample):
    parts = sample.parts()
    return parts if len(parts) == 1 else [small for part in parts for small in smallest_parts(part)]


@pytest.mark.parametrize("count", [2, 7, 110])
def test_plain_folds_are_those_of_kfold(count):
    present = GROUPS != 10
    kept = np.flatnonzero(present)
    folds = make_folds(count, ROWS, sample=Weights(present))
    for split, pair in zip(folds, splitters.KFold(count).split(kept), strict=True):
        for sample, rows in zip(split, pair, strict=True):
            assert np.array_equal(np.flatnonzero(weights(sample)), kept[rows])


def test_an_integer_is_stratified_for_labels_only():
    assert set(CODES[weights(make_folds(3, ROWS, LABELS).splits[0].test) > 0]) == {0, 1, 2}
    assert set(CODES[weights(make_folds(3, ROWS, CODES).splits[0].test) > 0]) == {0}


def test_only_the_rows_of_the_sample_are_split_and_they_keep_their_weights():
    outer = np.arange(ROWS) % 3.0
    kept = np.flatnonzero(outer)
    folds = make_folds(4, ROWS, sample=Weights(outer))
    for split, pair in zip(folds, splitters.KFold(4).split(kept), strict=True):
        for sample, rows in zip(split, pair, strict=True):
            assert np.array_equal(weights(sample), outer * np.bincount(kept[rows], minlength=ROWS))
    assert np.array_equal(weights(folds.everything), outer)


def test_index_pairs_may_repeat_rows_or_be_masks():
    (split,) = folds = make_folds([([0, 0, 1, -1], CODES == 1)], ROWS)
    assert weights(split.train)[[0, 1, 2, -1]].tolist() == [2, 1, 0, 1]
    assert np.array_equal(weights(split.test), CODES == 1)
    assert weights(folds.everything).all()


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (41, "Class 'a' has only 40 .* too few for 41"),
        (1, "cv must be an integer at least 2"),
        ([], "no splits"),
        ([([0], [ROWS])], "Fold 0 .* below 120"),
        ([([0], [1]), ([0], [])], "Fold 1 .* no held-out rows"),
        ("five", "Expected"),
    ],
)
def test_bad_splits_are_refused(cv, message):
    with pytest.raises(ValueError, match=message):
        make_folds(cv, ROWS, LABELS)


@pytest.mark.parametrize("rows", [10, 103])
def test_consecutive_folds_know_their_rows(rows):
    for _, test in make_folds(4, rows):
        assert np.flatnonzero(test.weights(slice(0, rows))).tolist() == list(test.span())
