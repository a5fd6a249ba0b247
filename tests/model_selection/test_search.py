import tracemalloc

import dask
import numpy as np
import pytest
import scipy.stats
import sklearn.decomposition
import sklearn.linear_model
import sklearn.pipeline
import sklearn.preprocessing
from sklearn import model_selection as theirs
from sklearn.exceptions import FitFailedWarning
from sklearn.tree import DecisionTreeClassifier

import dml
from dml.decomposition import PCA
from dml.feature_selection import SelectKBest, f_regression
from dml.linear_model import LogisticRegression, Ridge
from dml.model_selection import GridSearchCV, RandomizedSearchCV, cross_val_score
from dml.pipeline import make_pipeline
from dml.preprocessing import StandardScaler
from tests.support import counted, to_zarr

ALPHAS = {"alpha": [0.1, 10, 1000]}
SHUFFLED = theirs.KFold(3, shuffle=True, random_state=0)
TheirRidge = sklearn.linear_model.Ridge


def assert_same_search(found, expected):
    assert list(found.cv_results_) == list(expected.cv_results_)
    for key, column in expected.cv_results_.items():
        if key.startswith("param"):
            assert list(map(str, found.cv_results_[key])) == list(map(str, column))
        elif "time" not in key:
            np.testing.assert_allclose(found.cv_results_[key], column, rtol=1e-6, atol=1e-9, err_msg=key)
    assert (found.best_index_, found.n_splits_) == (expected.best_index_, expected.n_splits_)
    assert found.best_score_ == pytest.approx(expected.best_score_)


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({}, 1),
        (
            {"scoring": "neg_mean_squared_error", "cv": theirs.TimeSeriesSplit(), "return_train_score": True},
            1,
        ),
        ({"scoring": "neg_mean_absolute_error", "cv": SHUFFLED}, 2),
        ({"scoring": "neg_mean_absolute_error", "cv": theirs.TimeSeriesSplit()}, 2),
        (
            {
                "scoring": ["r2", "neg_max_error"],
                "refit": "neg_max_error",
                "cv": theirs.ShuffleSplit(4, random_state=0),
            },
            2,
        ),
    ],
)
def test_ridge_is_searched_scored_and_refitted_in_few_passes(regression, options, passes, tmp_path):
    X, y = regression
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (40, 8)))
    search = GridSearchCV(Ridge(), ALPHAS, **options)
    assert dml.plan(search, stored, y).passes == passes
    search.fit(stored, y)
    assert {search.report_.passes, *reads.values()} == {passes}
    expected = theirs.GridSearchCV(TheirRidge(), ALPHAS, **options).fit(X, y)
    assert_same_search(search, expected)
    np.testing.assert_allclose(search.predict(stored), expected.predict(X))
    assert search.score(stored, y) == pytest.approx(expected.score(X, y))


def test_weights_apply_to_fits_and_scores(regression):
    X, y = regression
    weights = 0.5 + np.arange(150) % 4
    found = GridSearchCV(Ridge(), ALPHAS).fit(X, y, sample_weight=weights)
    assert_same_search(found, theirs.GridSearchCV(TheirRidge(), ALPHAS).fit(X, y, sample_weight=weights))


def test_a_random_search_draws_scikit_learns_candidates_and_can_be_saved(regression, tmp_path):
    X, y = regression
    space = {"alpha": scipy.stats.loguniform(0.1, 1000), "fit_intercept": [True, False]}
    found = RandomizedSearchCV(Ridge(), space, n_iter=4, random_state=3).fit(X, y)
    assert_same_search(
        found, theirs.RandomizedSearchCV(TheirRidge(), space, n_iter=4, random_state=3).fit(X, y)
    )
    dml.save(found, tmp_path / "search.zarr")
    loaded = dml.load(tmp_path / "search.zarr")
    assert loaded.scorer_(loaded.best_estimator_, X, y) == found.score(X, y)
    assert loaded.fit(X, y).best_params_ == found.best_params_


def test_nested_searches_share_their_passes(regression, tmp_path):
    X, y = regression
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (40, 8)))
    found = cross_val_score(GridSearchCV(Ridge(), ALPHAS, cv=SHUFFLED), stored, y, cv=3)
    expected = theirs.cross_val_score(theirs.GridSearchCV(TheirRidge(), ALPHAS, cv=SHUFFLED), X, y, cv=3)
    np.testing.assert_allclose(found, expected)
    assert set(reads.values()) == {2}


def test_a_shared_step_is_fitted_once_a_fold(regression, monkeypatch):
    X, y = regression
    fits = []
    for kind in (StandardScaler, PCA):
        solve = kind._solve
        monkeypatch.setattr(
            kind, "_solve", lambda *given, solve=solve: fits.append(type(given[0])) or solve(*given)
        )
    grid = {"pca__n_components": [2, 7], "ridge__alpha": [0.1, 10, 1000]}
    steps = StandardScaler(), PCA(), Ridge()
    options = {"cv": SHUFFLED, "scoring": "neg_mean_absolute_error", "refit": False}
    found = GridSearchCV(sklearn.pipeline.make_pipeline(*steps), grid, **options).fit(X, y)
    assert (fits.count(StandardScaler), fits.count(PCA), found.report_.passes) == (3, 6, 4)
    peers = sklearn.preprocessing.StandardScaler(), sklearn.decomposition.PCA(), TheirRidge()
    assert_same_search(
        found, theirs.GridSearchCV(sklearn.pipeline.make_pipeline(*peers), grid, **options).fit(X, y)
    )
    assert not hasattr(found, "predict")


def test_selecting_from_noise_scores_at_chance():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 3000)), rng.normal(size=120)
    model = make_pipeline(SelectKBest(f_regression, k=20), Ridge())
    assert GridSearchCV(model, {"selectkbest__k": [5, 20]}).fit(X, y).best_score_ < 0
    # The same columns, chosen on all rows, would have looked useful.
    assert cross_val_score(Ridge(), model[0].fit_transform(X, y), y).mean() > 0.3
    assert (
        0.35 < cross_val_score(make_pipeline(SelectKBest(k=20), LogisticRegression()), X, y > 0).mean() < 0.65
    )


def test_logistic_folds_take_the_passes_of_the_slowest_and_one_more(classes, tmp_path):
    X, y = classes
    stored = to_zarr(tmp_path / "x.zarr", X, (50, 8))
    search = GridSearchCV(LogisticRegression(), {"C": [0.01, 10]}, cv=3, refit=False).fit(stored, y)
    folds = [np.bincount(train, minlength=150) for train, _ in theirs.StratifiedKFold(3).split(X, y)]
    alone = [
        LogisticRegression(C=C).fit(stored, y, rows).report_.passes for C in (0.01, 10) for rows in folds
    ]
    assert search.report_.passes <= max(alone) + 1


def test_states_that_do_not_fit_together_are_batched_within_the_limit(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(900, 300)), rng.normal(size=900)
    stored = to_zarr(tmp_path / "x.zarr", X, (450, 300))
    search = GridSearchCV(Ridge(), {"alpha": [1, 1e4]}, cv=6)
    roomy = search.fit(stored, y).cv_results_["mean_test_score"]
    assert search.report_.passes == 1
    with dask.config.set({"dml.memory-limit": 16_000_000}):
        tracemalloc.start()
        search.fit(stored, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 16_000_000
    assert search.report_.passes > 1
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], roomy)


def test_a_failing_candidate_is_named_and_ranked_last(regression):
    X, y = regression
    with pytest.warns(FitFailedWarning, match="Fold 0 of Ridge with alpha=-1 failed: alpha must"):
        search = GridSearchCV(Ridge(), {"alpha": [-1, 1]}).fit(X, y)
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="refit must be one of"):
        GridSearchCV(Ridge(), ALPHAS, scoring=["r2", "neg_max_error"]).fit(X, y)


def test_searching_another_librarys_estimator(classes, tmp_path):
    X, y = classes
    arguments = DecisionTreeClassifier(random_state=0), [{"max_depth": [1, 3]}, {"min_samples_leaf": [9]}]
    stored = to_zarr(tmp_path / "x.zarr", X, (50, 3))
    found, expected = GridSearchCV(*arguments).fit(stored, y), theirs.GridSearchCV(*arguments).fit(X, y)
    assert_same_search(found, expected)
    assert type(found.best_estimator_) is DecisionTreeClassifier
    assert found.predict(stored).compute().tolist() == expected.predict(X).tolist()


def test_the_search_scores_by_the_scoring_that_decides(regression):
    scoring = {"score": "r2", "error": "neg_mean_absolute_error"}
    search = GridSearchCV(Ridge(), {"alpha": [1]}, scoring=scoring, refit="error").fit(*regression)
    X, y = regression
    assert search.score(X, y) == pytest.approx(-np.abs(search.predict(X) - y).mean())
