import os
import sys
import types

import dask
import dask.array as da
import numpy as np
import pytest
import sklearn.decomposition
import sklearn.linear_model
import sklearn.pipeline
import sklearn.preprocessing
from sklearn import model_selection as theirs
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

import dml
from dml.decomposition import PCA
from dml.linear_model import LogisticRegression, Ridge
from dml.model_selection import cross_val_predict, cross_val_score, cross_validate
from dml.pipeline import make_pipeline
from dml.preprocessing import OneHotEncoder
from dml.reductions.scatter import Scatter
from tests.support import as_storage, counted, to_zarr
from tests.support.awkward import forcing

SHUFFLED = theirs.KFold(3, shuffle=True, random_state=0)
TheirRidge = sklearn.linear_model.Ridge


def assert_same_scores(found, expected, tolerance=1e-9):
    assert found.keys() == expected.keys()
    for key in expected.keys() - {"fit_time", "score_time"}:
        np.testing.assert_allclose(found[key], expected[key], rtol=tolerance, atol=tolerance, err_msg=key)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    "cv",
    [
        4,
        SHUFFLED,
        theirs.GroupKFold(3),
        theirs.TimeSeriesSplit(4, gap=3),
        theirs.RepeatedKFold(n_splits=4, n_repeats=2, random_state=0),
        theirs.ShuffleSplit(3, random_state=0),
        [(np.r_[:90, :30], np.r_[90:150, 100:110])],
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_any_splitter_gives_scikit_learns_scores_in_one_pass(regression, cv, tmp_path):
    X, y = regression
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (40, 8)))
    scoring = ["r2", "neg_mean_squared_error", "neg_root_mean_squared_error"]
    options = {"cv": cv, "groups": np.arange(150) % 7, "scoring": scoring, "return_train_score": True}
    found = cross_validate(Ridge(), stored, y, **options)
    # Given a number of folds, scikit-learn ignores the groups.
    options["cv"] = theirs.GroupKFold(cv) if cv == 4 else cv
    assert_same_scores(found, theirs.cross_validate(TheirRidge(), X, y, **options))
    assert set(reads.values()) == {1}


@pytest.mark.parametrize(
    ("kind", "chunks"), [("zarr2", (150, 3)), ("dask", (37, 5)), ("dask-csr", (64, 8)), ("csc", None)]
)
def test_scores_of_predictions_for_any_storage(regression, kind, chunks, tmp_path):
    X, y = regression
    scoring = ["r2", "neg_mean_absolute_error", "neg_median_absolute_error", "explained_variance"]
    options = {"cv": SHUFFLED, "scoring": scoring, "params": {"sample_weight": np.arange(150) % 3}}
    found = cross_validate(Ridge(), as_storage(kind, X, chunks, tmp_path), y, **options)
    assert_same_scores(found, theirs.cross_validate(TheirRidge(), X, y, **options))


@forcing(**{"kept-copy": "none"})
@pytest.mark.parametrize("cv", [theirs.LeaveOneOut(), theirs.KFold(37), theirs.TimeSeriesSplit(21)], ids=str)
def test_many_folds_share_their_merges(regression, cv, monkeypatch):
    (X, y), merges, merge = regression, [], Scatter.merge
    monkeypatch.setattr(Scatter, "merge", lambda *given: merges.append(1) or merge(*given))
    options = {"cv": cv, "scoring": "neg_mean_squared_error"}
    found = cross_val_score(Ridge(), X, y, **options)
    np.testing.assert_allclose(found, theirs.cross_val_score(TheirRidge(), X, y, **options), rtol=1e-8)
    assert len(found) < len(merges) <= 2 * len(found) * np.log2(len(found))


def test_wide_products_are_scored_from_tiles_in_one_pass(tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 4000)), rng.normal(size=60)
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (60, 500)))
    with dask.config.set({"dml.memory-limit": "12MB"}), forcing(**{"kept-copy": "none"}):
        alone = PCA(3).fit(stored).report_.passes
        reads.clear()
        found = cross_val_predict(make_pipeline(PCA(3), "passthrough"), stored, cv=3, method="transform")
    expected = theirs.cross_val_predict(_TransformAsPredict(), X, y, cv=3)
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert max(reads.values()) == alone + 1


class _TransformAsPredict(BaseEstimator):
    def fit(self, X, y):
        self.pca_ = sklearn.decomposition.PCA(3, svd_solver="full").fit(X)
        return self

    def predict(self, X):
        return self.pca_.transform(X)


@pytest.mark.parametrize("binary", [False, True])
def test_classification_scores_with_one_class_a_chunk(classes, binary, tmp_path):
    X, y = classes
    names = ["accuracy", "balanced_accuracy", "f1_macro", "neg_log_loss", "matthews_corrcoef"]
    names += ["f1", "roc_auc", "average_precision"] if binary else ["roc_auc_ovr", "recall_weighted"]
    scoring = dict(zip(names, names, strict=True)) | {"f2": make_scorer(fbeta_score, beta=2, average="micro")}
    y = (y == "top").astype(int) if binary else y
    stored = to_zarr(tmp_path / "x.zarr", X, (50, 8))
    found = cross_validate(LogisticRegression(tol=1e-10), stored, y, scoring=scoring, cv=3)
    peer = sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10)
    assert_same_scores(found, theirs.cross_validate(peer, X, y, scoring=scoring, cv=3), 1e-5)
    assert found["test_accuracy"].mean() > 0.6


def test_shuffled_folds_cross_chunks(regression):
    X, y = regression
    found = cross_validate(Ridge(), da.from_array(X, (50, 8)), y, cv=SHUFFLED, return_indices=True)
    for rows, (_, expected) in zip(found["indices"]["test"], SHUFFLED.split(X), strict=True):
        assert rows.tolist() == expected.tolist()
        assert set(rows // 50) == {0, 1, 2}


def test_an_unsupervised_estimator_is_scored_by_its_own_score(regression, tmp_path):
    X, _ = regression
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (40, 8)))
    expected = theirs.cross_val_score(sklearn.decomposition.PCA(3), X)
    np.testing.assert_allclose(cross_val_score(PCA(3), stored), expected)
    assert set(reads.values()) == {2}


@pytest.mark.parametrize(("limit", "given"), [("1GB", np.ndarray), ("1MB", dml.Matrix)])
def test_a_callable_gets_the_rows_in_memory_if_they_fit(limit, given, tmp_path):
    X = np.random.default_rng(0).normal(size=(8000, 10))
    y = X[:, 0] + np.sin(X[:, 1])

    def scorer(model, rows, truth):
        assert isinstance(rows, given)
        return {"error": dml.metrics.mean_absolute_error(truth, model.predict(rows))}

    with dask.config.set({"dml.memory-limit": limit}):
        found = cross_validate(Ridge(), to_zarr(tmp_path / "x.zarr", X, (1000, 10)), y, cv=2, scoring=scorer)
    expected = theirs.cross_val_score(TheirRidge(), X, y, cv=2, scoring="neg_mean_absolute_error")
    np.testing.assert_allclose(found["test_error"], -expected)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_out_of_fold_predictions(classes, method):
    X, y = classes
    found = cross_val_predict(
        LogisticRegression(tol=1e-10), da.from_array(X, (40, 3)), y, cv=3, method=method
    )
    peer = sklearn.linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-10)
    expected = theirs.cross_val_predict(peer, X, y, cv=3, method=method)
    assert found.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-4)


def test_a_class_that_a_fold_lacks_has_probability_zero(classes):
    X, y = classes
    tree = DecisionTreeClassifier(random_state=0)
    found = cross_val_predict(tree, X, y, cv=theirs.KFold(3), method="predict_proba")
    assert not found[np.arange(150), np.repeat([0, 1, 2], 50)].any()
    np.testing.assert_allclose(found.sum(axis=1), 1)
    with pytest.raises(ValueError, match=r"partition .* row 0 0 times"):
        cross_val_predict(tree, X, y, cv=theirs.TimeSeriesSplit())


def test_a_failing_fold_is_named_and_the_others_go_on(regression):
    _, y = regression
    X = (np.arange(150) % 3.0)[:, None]
    X[70] = 9
    model = make_pipeline(OneHotEncoder(), Ridge())
    with pytest.warns(FitFailedWarning, match=r"1 of 3 fits failed.*\nFold 1 of Pipeline failed: .*row 70"):
        found = cross_val_score(model, X, y, cv=3, scoring="neg_mean_absolute_error")
    assert np.isnan(found).tolist() == [False, True, False]
    with pytest.raises(ValueError, match="Fold 1 of Pipeline failed"):
        cross_val_score(model, X, y, cv=3, error_score="raise")


def test_bad_input_is_an_error_that_names_its_place(regression, classes):
    X, y = regression
    holed = X.copy()
    holed[101, 2] = np.nan
    with pytest.raises(ValueError, match=r"Fold 0 of Ridge failed: NaN at row 101, column 2 \(c\)"):
        cross_val_score(Ridge(), dml.open(holed, feature_names=list("abcdefgh")), y)
    with pytest.raises(ValueError, match="Class 'top' has only 2"):
        cross_val_score(LogisticRegression(), classes[0][:102], classes[1][:102])
    with pytest.raises(ValueError, match="not a valid scoring"):
        cross_val_score(Ridge(), X, y, scoring="r3")
    with pytest.raises(ValueError, match="is a metric"):
        cross_val_score(Ridge(), X, y, scoring=dml.metrics.r2_score)
    with pytest.raises(TypeError, match="weight"):
        cross_val_score(Ridge(), X, y, params={"weight": 1})


def where():
    """Its class is local, and so travels to workers by value."""

    class Where(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.process_, self.rows_ = os.getpid(), len(X)
            return self

        def predict(self, X):
            return np.zeros(len(X))

    return Where()


@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsRegressor(),
        KMeans(3, random_state=0),
        sklearn.pipeline.make_pipeline(sklearn.preprocessing.RobustScaler(), TheirRidge()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_another_librarys_estimator(regression, estimator, tmp_path):
    X, y = regression
    found = cross_val_score(estimator, to_zarr(tmp_path / "x.zarr", X, (40, 3)), y, cv=SHUFFLED)
    np.testing.assert_allclose(found, theirs.cross_val_score(estimator, X, y, cv=SHUFFLED))


def test_another_librarys_folds_run_on_the_workers(regression, client, tmp_path):
    X, y = regression
    for data in (X, to_zarr(tmp_path / "x.zarr", X, (40, 8))):
        fitted = cross_validate(where(), data, y, cv=6, return_estimator=True)["estimator"]
        assert {model.rows_ for model in fitted} == {125}
        assert {model.process_ for model in fitted} <= set(client.run(os.getpid).values())


def test_workers_pass_a_job_on_without_pickling_it_again(regression, client, tmp_path):
    home, notes = os.getpid(), tmp_path / "pickled on a worker"

    class Noting(type(where())):
        def __getstate__(self):
            if os.getpid() != home and not hasattr(self, "rows_"):
                notes.touch()
            return vars(self)

    cross_validate(Noting(), *regression, cv=12)
    assert not notes.exists()


def test_an_estimator_that_the_workers_cannot_import_is_an_error(regression, client, monkeypatch):
    module = types.ModuleType("only_on_the_client")
    module.Tree = type("Tree", (KNeighborsRegressor,), {"__module__": module.__name__})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with pytest.raises(ModuleNotFoundError, match="only_on_the_client"):
        cross_val_score(module.Tree(), *regression)


def test_a_fold_too_large_for_a_worker_is_refused_before_reading(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", np.ones((20_000, 20)), (2000, 20)))
    with (
        dask.config.set({"dml.memory-limit": "2MB"}),
        pytest.raises(MemoryError, match=r"Where is not a dml estimator.* 16,000 x 20 .* needs .* MB"),
    ):
        cross_val_score(where(), stored, np.ones(20_000))
    assert not reads
