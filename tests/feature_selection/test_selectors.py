from functools import partial

import numpy as np
import pytest
import sklearn.feature_selection as reference
import sklearn.linear_model

import dml
from dml.feature_selection import (
    SelectFromModel,
    SelectKBest,
    VarianceThreshold,
    f_classif,
    f_regression,
    mutual_info_classif,
)
from dml.linear_model import OrthogonalMatchingPursuit
from tests.support import as_storage, counted, to_zarr
from tests.support.parity import assert_same_output, dense, like

RANDOM = np.random.default_rng(0)
LABELS = np.sort(RANDOM.integers(0, 3, 90))
COUNTS = RANDOM.poisson(0.6 + np.outer(LABELS, np.arange(12) % 4) / 3).astype(float)
SMOOTH = COUNTS + RANDOM.random(COUNTS.shape)
TARGET = SMOOTH[:, 1] - 2 * SMOOTH[:, 10] + RANDOM.normal(size=90) / 10


@pytest.mark.parametrize("kind", ["zarr3", "dask-csr"])
@pytest.mark.parametrize("name", ["f_classif", "f_regression", "mutual_info_classif", "chi2"])
def test_k_best_equals_scikit_learn(kind, name, tmp_path):
    values, y = (COUNTS if "cs" in kind else SMOOTH), TARGET if name == "f_regression" else LABELS
    stored, function = as_storage(kind, values, (32, 5), tmp_path), getattr(reference, name)
    ours = SelectKBest(getattr(dml.feature_selection, name, function), k=4).fit(stored, y)
    theirs = reference.SelectKBest(function, k=4).fit(like(kind, values), y)
    np.testing.assert_allclose(ours.scores_, theirs.scores_, atol=1e-10)
    assert ours.pvalues_ == pytest.approx(theirs.pvalues_)
    assert ours.report_.passes == 1
    assert_same_output(ours, theirs, stored, like(kind, values))
    back = ours.inverse_transform(ours.transform(stored))
    np.testing.assert_array_equal(dense(back), values * theirs.get_support())


@pytest.mark.parametrize(
    ("function", "y"),
    [
        (f_classif, np.array(list("abc"))[LABELS]),
        (f_regression, TARGET),
        (partial(f_regression, center=False), TARGET),
        (partial(mutual_info_classif, random_state=0, discrete_features=[0, 7]), LABELS),
    ],
)
def test_weights_are_repeated_rows_and_zeros_do_not_leak(function, y):
    weights = np.random.default_rng(1).integers(0, 3, 90)
    poisoned = np.where(weights[:, None] > 0, COUNTS, np.nan)
    expected = function(COUNTS.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(function(poisoned, y, sample_weight=weights), expected, atol=1e-10)


def test_the_scale_of_fractional_weights_does_not_matter():
    weighted = f_regression(SMOOTH, TARGET, sample_weight=np.full(90, 7.5))
    np.testing.assert_allclose(weighted, reference.f_regression(SMOOTH, TARGET))


def test_from_model_keeps_what_a_pursuit_selected_in_any_units():
    selector = SelectFromModel(OrthogonalMatchingPursuit(n_nonzero_coefs=2))
    selector.fit((1e9 * SMOOTH).astype("f4"), TARGET)
    assert selector.get_support(indices=True).tolist() == sorted(selector.estimator_.selected_)


def test_degenerate_columns_and_large_means():
    values = np.c_[np.full(90, 0.1), SMOOTH[:, 3] + 1e9, SMOOTH[:, 3]]
    scores = f_classif(values, LABELS)[0]
    assert np.isnan(scores[0])
    assert scores[1] == pytest.approx(scores[2], rel=1e-5)
    scores, chances = f_regression(np.c_[values, TARGET], TARGET)
    assert (scores[0], chances[0], chances[3]) == (0, 1, 0)
    assert list(SelectKBest(k=2).fit(values, LABELS).get_support()) == [False, True, True]


def test_scikit_learn_s_own_functions_run_out_of_core_too():
    model = SelectKBest(partial(reference.f_regression, center=False), k=2).fit(SMOOTH, TARGET)
    np.testing.assert_array_equal(model.scores_, f_regression(SMOOTH, TARGET, center=False)[0])


@pytest.mark.parametrize("threshold", [0, 1])
def test_variance_threshold_equals_scikit_learn(threshold, tmp_path):
    values = np.c_[COUNTS, np.full(90, 0.1)]
    values[::5, 2] = np.nan
    stored = as_storage("zarr3", values, (32, 5), tmp_path)
    theirs = reference.VarianceThreshold(threshold).fit(values)
    assert_same_output(VarianceThreshold(threshold).fit(stored), theirs, stored, values)


@pytest.mark.parametrize(
    "options", [{}, {"threshold": "0.5*median"}, {"threshold": -np.inf, "max_features": lambda X: 3}]
)
@pytest.mark.parametrize("model", [sklearn.linear_model.Lasso(0.01), sklearn.linear_model.RidgeClassifier()])
def test_from_model_equals_scikit_learn(model, options):
    ours = SelectFromModel(model, **options).fit(SMOOTH, LABELS)
    theirs = reference.SelectFromModel(model, **options).fit(SMOOTH, LABELS)
    assert ours.threshold_ == pytest.approx(theirs.threshold_)
    assert_same_output(ours, theirs, SMOOTH, SMOOTH)


def test_transform_reads_only_the_chunks_of_selected_columns(tmp_path):
    array, reads = counted(to_zarr(tmp_path / "x.zarr", SMOOTH, (90, 3)))
    model = OrthogonalMatchingPursuit(n_nonzero_coefs=2)
    for selector in (
        SelectFromModel(model).fit(array, TARGET),
        SelectFromModel(model.fit(array, TARGET), prefit=True),
    ):
        reads.clear()
        np.testing.assert_array_equal(selector.transform(array).compute(), SMOOTH[:, [1, 10]])
        assert reads == {"c/0/0": 1, "c/0/3": 1}


def test_selecting_nothing_is_an_error():
    with pytest.raises(ValueError, match="selected no features"):
        SelectKBest(k=0).fit_transform(SMOOTH, LABELS)
