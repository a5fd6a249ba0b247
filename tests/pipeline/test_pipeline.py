import numpy as np
import pytest
import sklearn.decomposition
import sklearn.linear_model
import sklearn.pipeline
import sklearn.preprocessing
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import KFold, cross_validate
from sklearn.svm import SVC

import dml
from dml.decomposition import PCA
from dml.feature_selection import SelectKBest, f_regression
from dml.linear_model import OrthogonalMatchingPursuit, Ridge
from dml.pipeline import Pipeline, make_pipeline
from dml.preprocessing import StandardScaler
from tests.support import counted, to_zarr

rng = np.random.default_rng(0)
X = rng.normal(size=(100, 6)) * [5, 4, 3, 2, 1, 1] + 3
Y = X[:, 1] - X[:, 4] + 0.1 * rng.normal(size=100)
WEIGHTS = np.arange(100) % 3


def test_steps_see_views_and_agree_with_scikit_learn(tmp_path):
    stored, reads = counted(to_zarr(tmp_path / "x.zarr", X, (30, 4)))
    model = make_pipeline(StandardScaler(), PCA(4), Ridge()).fit(stored, Y, ridge__sample_weight=WEIGHTS)
    assert {model.report_.passes, dml.plan(model, stored, Y).passes} == {3}
    assert set(reads.values()) == {1}
    steps = sklearn.preprocessing.StandardScaler(), sklearn.decomposition.PCA(4), sklearn.linear_model.Ridge()
    peer = sklearn.pipeline.make_pipeline(*steps).fit(X, Y, ridge__sample_weight=WEIGHTS)
    np.testing.assert_allclose(model.predict(stored), peer.predict(X))
    np.testing.assert_allclose(model[:-1].transform(stored), peer[:-1].transform(X))
    assert model.score(stored, Y, WEIGHTS) == pytest.approx(peer.score(X, Y, WEIGHTS))


def test_a_weight_for_the_pipeline_repeats_rows_for_every_step():
    model = make_pipeline(StandardScaler(), PCA(3), Ridge())
    weighted = model.fit(X, Y, sample_weight=WEIGHTS).predict(X)
    np.testing.assert_allclose(weighted, model.fit(X.repeat(WEIGHTS, axis=0), Y.repeat(WEIGHTS)).predict(X))


def test_names_reach_the_last_step():
    model = make_pipeline(
        StandardScaler(), SelectKBest(f_regression, k=3), OrthogonalMatchingPursuit(n_nonzero_coefs=2)
    )
    model.fit(dml.open(X, feature_names=list("abcdef")), Y)
    assert list(model[-1].selected_names_) == ["b", "e"]
    assert list(model[:-1].get_feature_names_out()) == list(model[-1].feature_names_in_)


def test_steps_from_another_library_mix_with_dmls(tmp_path):
    stored, labels = to_zarr(tmp_path / "x.zarr", X, (30, 4)), np.where(Y > 0, "up", "down")
    model = make_pipeline(sklearn.preprocessing.RobustScaler(), PCA(4), SVC()).fit(stored, labels)
    steps = sklearn.preprocessing.RobustScaler(), sklearn.decomposition.PCA(4), SVC()
    peer = sklearn.pipeline.make_pipeline(*steps).fit(X, labels)
    np.testing.assert_allclose(model.decision_function(stored), peer.decision_function(X), atol=1e-9)
    assert model.predict(stored).compute().tolist() == peer.predict(X).tolist()
    assert model.score(stored, labels) == peer.score(X, labels)
    assert type(model[-1]) is SVC
    assert not hasattr(model, "predict_proba")


def test_skipped_and_nested_steps():
    model = Pipeline(
        [("none", None), ("inner", make_pipeline(StandardScaler(), PCA(6))), ("end", "passthrough")]
    )
    scores = model.fit_transform(X)
    np.testing.assert_allclose(scores, PCA(6).fit_transform(StandardScaler().fit_transform(X)))
    np.testing.assert_allclose(model["inner"].inverse_transform(scores), X)


def test_bad_steps_and_parameters_are_refused():
    with pytest.raises(TypeError, match="'ridge' does not transform"):
        make_pipeline(Ridge(), PCA()).fit(X, Y)
    with pytest.raises(ValueError, match="must differ"):
        Pipeline([("a", PCA()), ("a", Ridge())]).fit(X, Y)
    with pytest.raises(ValueError, match="does not take lasso__sample_weight"):
        make_pipeline(PCA(), Ridge()).fit(X, Y, lasso__sample_weight=WEIGHTS)


@pytest.mark.parametrize("kind", ["numpy", "zarr3"])
def test_a_target_encoder_does_not_leak_targets_to_the_next_step(kind, tmp_path):
    codes = np.column_stack([np.arange(100) % 70, np.arange(100) % 7]).astype(float)
    data = codes if kind == "numpy" else to_zarr(tmp_path / "x.zarr", codes, (30, 1))
    encoder = sklearn.preprocessing.TargetEncoder(cv=KFold(4))
    ours = make_pipeline(encoder, StandardScaler(), Ridge())
    peer = sklearn.pipeline.make_pipeline(
        encoder, sklearn.preprocessing.StandardScaler(), sklearn.linear_model.Ridge()
    )
    np.testing.assert_allclose(ours.fit(data, Y).predict(data), peer.fit(codes, Y).predict(codes))
    np.testing.assert_allclose(ours[:-1].fit_transform(data, Y), peer[:-1].fit_transform(codes, Y))
    nested = make_pipeline(ours[:-1], Ridge()).fit(data, Y)
    np.testing.assert_allclose(nested[-1].coef_, peer[-1].coef_)
    options = {"cv": KFold(2, shuffle=True, random_state=0), "return_train_score": True}
    found = dml.model_selection.cross_validate(ours, data, Y, **options)
    expected = cross_validate(peer, codes, Y, **options)
    for key in ("train_score", "test_score"):
        np.testing.assert_allclose(found[key], expected[key])


@pytest.mark.parametrize("last", [KMeans(2, random_state=0), GaussianMixture(random_state=0)])
def test_another_librarys_own_score_is_that_of_the_last_step(last, tmp_path):
    path = to_zarr(tmp_path / "x.zarr", X, (30, 6))
    model = make_pipeline(PCA(2), last).fit(path)
    assert model.score(path) == pytest.approx(model[-1].score(model[0].transform(X)))
    theirs = sklearn.pipeline.make_pipeline(sklearn.decomposition.PCA(2), last)
    expected = cross_validate(theirs, X, cv=2)["test_score"]
    np.testing.assert_allclose(dml.model_selection.cross_val_score(model, path, cv=2), expected)
    search = dml.model_selection.GridSearchCV(model, {"pca__n_components": [2]}, cv=2).fit(path)
    assert search.score(path) == pytest.approx(model.score(path))
